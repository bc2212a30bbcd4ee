"""Measures ctrlrun beside the Python package and bare SQL, and prints Markdown tables.

Run it with a Python that has the package. docs/performance.md gives the method.
"""

import argparse
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import catches
import grading
import stores
from measuring import HERE, PACKAGE, Comparison, Row, mebibytes

import kernel

PARTS: dict[str, Callable[[Comparison], Iterable[Row]]] = {
    "throughput": kernel.throughput,
    "processes": kernel.processes,
    "network": kernel.network,
    "latency": kernel.latency,
    "scaling": kernel.scaling,
    "overload": kernel.overload,
    "audit": stores.audit,
    "lookups": stores.lookups,
    "verify": grading.verify,
    "growth": grading.growth,
    "check": grading.check,
    "explore": grading.explore,
    "gate": grading.gate,
    "hook": grading.hook,
    "catches": catches.catches,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    add("--ctrlrun", type=Path, default=HERE.parent / "target/release/ctrlrun", help="our binary")
    add("--postgres", metavar="URL", help="a database in which scratch schemas may be made")
    add(
        "--no-sqlite",
        action="store_true",
        help="leave out the SQLite rows that have a Postgres twin",
    )
    add("--seconds", type=float, default=3, help="the length of one timed run (3)")
    add("--repeats", type=int, default=3, help="runs to take a median of (3)")
    add("--folder", type=Path, help="keep the large audit stores here, and use them again")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    if arguments.repeats < 1 or not arguments.seconds > 0:
        parser.error("--repeats and --seconds must be above zero")
    if not arguments.ctrlrun.is_file():
        parser.error(f"there is no {arguments.ctrlrun}; run `cargo build --release`")
    if not PACKAGE.is_file() or PACKAGE.samefile(arguments.ctrlrun):
        parser.error("run it in a virtual environment that has the Python package")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    urls = {"SQLite": "" if arguments.no_sqlite else "sqlite", "Postgres": arguments.postgres}
    if not arguments.postgres:
        print("Without --postgres, the Postgres rows are left out.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="ctrlrun-compare-") as temporary:
        folder = (arguments.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        urls = {name: url for name, url in urls.items() if url}
        ctrlrun = arguments.ctrlrun.resolve()
        comparison = Comparison(ctrlrun, urls, arguments.seconds, arguments.repeats, folder)
        for part in arguments.parts or PARTS:
            print(f"## {part}\n")
            for number, row in enumerate(PARTS[part](comparison)):
                rule = "\n" + "|---" * len(row) + "|" if number == 0 else ""
                print(f"| {' | '.join(row)} |{rule}", flush=True)
            print()
    floor = mebibytes(resource.getrusage(resource.RUSAGE_SELF))
    print(f"A child starts as a copy of this script, so no memory figure is below {floor:.0f} MiB.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
