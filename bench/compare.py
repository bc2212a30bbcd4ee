"""Measures ctrlrun beside the Python package and bare SQL, and prints Markdown tables.

Run it with a Python that has the package. docs/performance.md gives the method.
"""

import argparse
import json
import os
import re
import resource
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
PACKAGE = Path(sys.executable).with_name("ctrlrun")
GUARANTEES = ",".join(f"G{number}" for number in range(1, 25))

Key = TypeVar("Key")
Row = Sequence[str]


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    mebibytes: float


def run(*command: object, ends_with: int = 0, **variables: object) -> Finished:
    """Runs a command that must end as expected. Its memory is the peak of its largest process."""
    words = [str(word) for word in command]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        child = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, env=environment)
        try:
            _, status, usage = os.wait4(child.pid, 0)
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            raise
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != ends_with:
            # Not the later words: one may be a URL with a password.
            sys.exit(f"{shlex.join(words[:2])} ended with {child.returncode}")
        output.seek(0)
        return Finished(output.read(), seconds, mebibytes(usage))


def on_cached(store: Path, *command: object) -> Finished:
    """Runs a command with the store in the page cache, so that the disk is not what is measured."""
    with store.open("rb") as file:
        while file.read(2**20):
            pass
    return run(*command)


def answers(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def mebibytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def judged(figure: float, target: float, unit: str = "x", at_most: bool = False) -> str:
    met = figure <= target if at_most else figure >= target
    bound = f"{'≤' if at_most else '≥'} {target:g}{unit}"
    return f"{figure:.{0 if figure >= 20 else 2}f}{unit} ({bound}{'' if met else ', **missed**'})"


@dataclass(frozen=True)
class Comparison:
    ctrlrun: Path
    stores: Mapping[str, str]
    seconds: float
    repeats: int
    folder: Path

    def in_turns(self, trials: Mapping[Key, Callable[[], Any]]) -> dict[Key, list[Any]]:
        """Runs the trials round and round, so that a slow minute falls on all of them."""
        rounds = [{key: trial() for key, trial in trials.items()} for _ in range(self.repeats)]
        return {key: [results[key] for results in rounds] for key in trials}

    def medians(self, trials: Mapping[Key, Callable[[], float]]) -> dict[Key, float]:
        return {key: statistics.median(found) for key, found in self.in_turns(trials).items()}

    def costs(self, trials: Mapping[Key, Callable[[], Finished]]) -> dict[Key, Finished]:
        """The median time and the largest memory of each trial."""
        return {
            key: Finished(
                runs[0].output,
                statistics.median(one.seconds for one in runs),
                max(one.mebibytes for one in runs),
            )
            for key, runs in self.in_turns(trials).items()
        }

    def bench(self, url: str, workload: str, clients: int, *options: object) -> Finished:
        flags = ("--store-url", url, "--workload", workload, "--clients", clients, "--json")
        return run(self.ctrlrun, "bench", *flags, *options)

    def ours(self, url: str, workload: str, clients: int, *options: object) -> Callable[[], float]:
        def trial() -> float:
            done = self.bench(url, workload, clients, "--seconds", self.seconds, *options)
            return float(json.loads(done.output)["ops_per_second"])

        return trial

    def baseline(self, url: str, kind: str, workload: str, clients: int) -> Callable[[], float]:
        command = (sys.executable, HERE / "baselines.py", kind, workload, clients, self.seconds)
        return lambda: float(run(*command, BENCH_STORE_URL=url).output)

    def throughput(self) -> Iterator[Row]:
        targets = {
            ("SQLite", "reserve"): (7, 1),
            ("SQLite", "action"): (25, 4),
            ("Postgres", "reserve"): (15, 1),
            ("Postgres", "action"): (25, 3),
        }
        yield (
            *("Store", "Workload", "Package, 1 client", "Package, best", "Ours, 1 client"),
            *(
                "Ours, 8 processes",
                "Ours, 64 clients",
                "Bare SQL",
                "1 against 1",
                "64 against best",
            ),
        )
        for (store, workload), (many, single) in targets.items():
            if not (url := self.stores.get(store)):
                continue
            package = {f"p{n}": self.baseline(url, "package", workload, n) for n in (1, 2, 8)}
            others = {
                "one": self.ours(url, workload, 1),
                "apart": self.ours(url, workload, 8, "--processes", 8),
                "many": self.ours(url, workload, 64),
                "sql": self.baseline(url, "sql", workload, 1),
            }
            rate = self.medians(package | others)
            best = max(rate[key] for key in package)
            rates = (rate["p1"], best, *(rate[key] for key in others))
            ratios = (judged(rate["one"] / rate["p1"], single), judged(rate["many"] / best, many))
            yield (store, workload, *(f"{figure:,.0f}" for figure in rates), *ratios)

    def latency(self) -> Iterator[Row]:
        yield ("Store", "Workload, 64 clients", "A second", "p50 ms", "p99 ms", "p99.9 ms")
        for store, url in self.stores.items():
            for workload in ("reserve", "action", "contended", "budget", "approval"):
                found = json.loads(self.bench(url, workload, 64, "--seconds", self.seconds).output)
                latencies = (f"{millis:.1f}" for millis in found["latency_ms"].values())
                yield (store, workload, f"{found['ops_per_second']:,}", *latencies)

    def scaling(self) -> Iterator[Row]:
        growths = [
            ("reserve", "effects", "effects", 0, 1_000_000),
            ("action", "effects", "effects", 0, 1_000_000),
            ("budget", "delegations", "delegations to other agents", 1000, 100_000),
            ("budget", "tasks", "delegations to the caller, one a task", 1000, 100_000),
            ("budget", "ledger", "charges in the window", 1000, 100_000),
        ]
        yield ("Store", "Workload", "The store holds", "A second", "Throughput kept")
        for store, url in self.stores.items():
            for workload, flag, what, few, many in growths:
                option = f"--prefill-{flag}"
                rate = self.medians(
                    {n: self.ours(url, workload, 64, option, n) for n in (few, many)}
                )
                sizes, rates = f"{few:,} → {many:,} {what}", f"{rate[few]:,.0f} → {rate[many]:,.0f}"
                yield (store, workload, sizes, rates, judged(rate[many] / rate[few], 0.5))

    def overload(self) -> Iterator[Row]:
        short, long = 3 * self.seconds, 9 * self.seconds
        yield ("Store, 10,000 clients", f"MiB in {short:g} s", f"MiB in {long:g} s", "Growth")
        for store, url in self.stores.items():
            early, late = (
                self.bench(url, "action", 10_000, "--seconds", seconds).mebibytes
                for seconds in (short, long)
            )
            yield (store, f"{early:.0f}", f"{late:.0f}", judged(late / early, 1.25, at_most=True))

    def filled(self, receipts: int) -> Path:
        path = self.folder / f"receipts-{receipts}.db"
        if not path.exists():
            # One more operation warms up.
            options = ("--operations", receipts - 1, "--durability", "normal", "--keep", path)
            self.bench(f"sqlite://{self.folder}", "action", 512, *options)
        return path

    def audit(self) -> Iterator[Row]:
        small, large, policy = (
            self.filled(100_000),
            self.filled(1_000_000),
            HERE / "policies/bench.yaml",
        )
        audit = (self.ctrlrun, "audit", "--policy", policy, "--json")
        chain_walk = ("receipts", "--verify-chain", "--store-url", f"sqlite://{small}")
        found = self.costs(
            {
                "package": lambda: on_cached(small, PACKAGE, *chain_walk),
                "small": lambda: on_cached(small, *audit, small),
                "large": lambda: on_cached(large, *audit, large),
            }
        )
        package, few, many = found.values()
        if json.loads(few.output)["policies"][0]["receipts"] != 100_000:
            sys.exit(f"{policy} is not the policy that `ctrlrun bench` uses")
        yield ("Command", "Receipts", "Seconds", "Time", "Memory")
        walk = "Package, `receipts --verify-chain`"
        yield (walk, "100,000", f"{package.seconds:.1f}", "", f"{package.mebibytes:,.0f} MiB")
        for done, receipts, ratio, limit in [
            (few, "100,000", judged(package.seconds / few.seconds, 10) + " as fast", 64),
            (
                many,
                "1,000,000",
                judged(many.seconds / few.seconds, 12, at_most=True) + " as long",
                256,
            ),
        ]:
            memory = judged(done.mebibytes, limit, " MiB", at_most=True)
            yield ("`ctrlrun audit --policy`", receipts, f"{done.seconds:.2f}", ratio, memory)

        # The worst case for memory: every row and every effect is a difference. The report is
        # text, since the JSON would swell this process, and so each later child.
        paid = self.folder / "paid.csv"
        with paid.open("w") as file:
            file.write("id,amount\n")
            file.writelines(f"{number:032x},1.00\n" for number in range(1_000_000))
        columns = ("--key", "refund:{id}", "--amount-column", "amount", "--amount-units", "major")
        done = run(*audit[:-1], small, "--against", paid, *columns, ends_with=1)
        memory = judged(done.mebibytes, 256, " MiB", at_most=True)
        against = "The same `--against` 1,000,000 rows, none of which match"
        yield (against, "100,000", f"{done.seconds:.2f}", "", memory)

    def verifier(self, command: Path, policy: Path, url: str) -> Callable[[], Finished]:
        flags = ("--only", GUARANTEES, "--store-url", url, "--json")
        return lambda: run(command, "verify", *flags, CTRLRUN_CONFIG=policy)

    def verify(self) -> Iterator[Row]:
        yield ("Policy", "Store", "Package, s", "Ours, s", "Our scenarios", "As fast")
        cases = [("full", "SQLite", 4), ("catalogue-200", "SQLite", 10), ("full", "Postgres", 2)]
        for name, store, target in cases:
            if not (url := self.stores.get(store)):
                continue
            policy = HERE / f"policies/{name}.yaml"
            trials = {tool: self.verifier(tool, policy, url) for tool in (PACKAGE, self.ctrlrun)}
            package, ours = self.costs(trials).values()
            rows = json.loads(ours.output)["guarantees"]
            passed = sum(one["status"] == "pass" for row in rows for one in row["scenarios"])
            times = (f"{package.seconds:.1f}", f"{ours.seconds:.2f}")
            ratio = judged(package.seconds / ours.seconds, target)
            yield (f"`{name}.yaml`", store, *times, str(passed), ratio)

    def growth(self) -> Iterator[Row]:
        small, large = HERE / "policies/catalogue-200.yaml", self.folder / "catalogue-2000.yaml"
        start, actions = small.read_text().split("\nactions:\n")
        # Each copy gets its own action names and effect keys.
        names = re.compile(r'^(  (?=\w)|    effect: ")', re.MULTILINE)
        copies = "".join(names.sub(rf"\g<1>c{copy}", actions) for copy in range(10))
        large.write_text(f"{start}\nactions:\n{copies}")
        trials = {
            policy: self.verifier(self.ctrlrun, policy, "sqlite") for policy in (small, large)
        }
        few, many = self.costs(trials).values()
        yield ("`verify`", "200 actions", "2,000 actions", "Growth")
        for name, before, after in [
            ("Seconds", few.seconds, many.seconds),
            ("MiB", few.mebibytes, many.mebibytes),
        ]:
            yield (name, f"{before:.3g}", f"{after:.3g}", judged(after / before, 10, at_most=True))

    def explore(self) -> Iterator[Row]:
        def trial(url: str, *flags: object) -> Callable[[], Finished]:
            policy = HERE / "policies/full.yaml"
            return lambda: run(self.ctrlrun, "verify", policy, "--store-url", url, *flags)

        # `--explore` also plays the named scenarios, and adds the long ones to them.
        explored = (number for number in range(1, 25) if number not in (13, 20, 21))
        alone = ("--only", ",".join(f"G{number}/explored/*" for number in explored))
        yield ("Store", "`verify`", "Seconds", "As long", "MiB")
        for store, url in self.stores.items():
            plain, few, whole = self.costs(
                {
                    "plain": trial(url),
                    "few": trial(url, *alone, "--explore", 1000),
                    "whole": trial(url, "--explore", 1000),
                }
            ).values()
            many = trial(url, *alone, "--explore", 4000)()
            yield (store, "A plain run", f"{plain.seconds:.1f}", "", f"{plain.mebibytes:.0f}")
            for name, done in [("1,000 histories", few), ("All of `--explore 1000`", whole)]:
                ratio = judged(done.seconds / plain.seconds, 10, at_most=True)
                yield (store, name, f"{done.seconds:.1f}", ratio, f"{done.mebibytes:.0f}")
            growth = judged(many.mebibytes / few.mebibytes, 1.25, at_most=True)
            memory = f"{many.mebibytes:.0f}, {growth} that of 1,000"
            yield (store, "4,000 histories", f"{many.seconds:.1f}", "", memory)

    def gate(self) -> Iterator[Row]:
        example = HERE.parent / "gates/stdlib"

        def start_workers() -> Finished:
            began, workers = time.perf_counter(), []
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                try:
                    for _ in range(2):
                        with socket.create_server(("127.0.0.1", 0)) as free:
                            address = free.getsockname()
                        given = {"PORT": str(address[1]), "DATABASE": f"{folder}/store.db"}
                        command = ["python3", str(example / "mended.py")]
                        workers.append(subprocess.Popen(command, env=os.environ | given))
                        while workers[-1].poll() is None and not answers(address):
                            time.sleep(0.001)
                    return Finished("", time.perf_counter() - began, 0)
                finally:
                    for worker in workers:
                        worker.kill()
                        worker.wait()

        grade = (self.ctrlrun, "verify", "--gate", example / "mended.yaml")
        start, graded = self.costs({"start": start_workers, "grade": lambda: run(*grade)}).values()
        yield ("Starting two workers, s", "`verify --gate`, s", "As long")
        ratio = judged(graded.seconds / start.seconds, 20, at_most=True)
        yield (f"{start.seconds:.3f}", f"{graded.seconds:.2f}", ratio)

    def hook(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory(dir=self.folder) as ledgers:
            gated = ("--run", "bench", "--dir", ledgers)
            for _ in range(100):
                run(self.ctrlrun, "turn", "allow", *gated, "--budget", 100)
            pairs = [
                (run(self.ctrlrun, "--version"), run(self.ctrlrun, "turn", "hook", *gated))
                for _ in range(100 * self.repeats)
            ]
        version, hook = (
            statistics.median(done.seconds for done in runs) for runs in zip(*pairs, strict=True)
        )
        yield ("`--version`, ms", "`turn hook` in turn 100, ms", "As long")
        yield (f"{version * 1e3:.2f}", f"{hook * 1e3:.2f}", judged(hook / version, 2, at_most=True))


PARTS: dict[str, Callable[[Comparison], Iterable[Row]]] = {
    "throughput": Comparison.throughput,
    "latency": Comparison.latency,
    "scaling": Comparison.scaling,
    "overload": Comparison.overload,
    "audit": Comparison.audit,
    "verify": Comparison.verify,
    "growth": Comparison.growth,
    "explore": Comparison.explore,
    "gate": Comparison.gate,
    "hook": Comparison.hook,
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
    stores = {"SQLite": "" if arguments.no_sqlite else "sqlite", "Postgres": arguments.postgres}
    if not arguments.postgres:
        print("Without --postgres, the Postgres rows are left out.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="ctrlrun-compare-") as temporary:
        folder = (arguments.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        stores = {name: url for name, url in stores.items() if url}
        ctrlrun = arguments.ctrlrun.resolve()
        comparison = Comparison(ctrlrun, stores, arguments.seconds, arguments.repeats, folder)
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
