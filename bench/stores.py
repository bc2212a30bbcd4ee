"""The tables of the commands that read a large store."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measuring import HERE, PACKAGE, Comparison, Finished, Row, run, times


def on_cached(store: Path, *command: object) -> Finished:
    """Runs a command with the store in the page cache, so that the disk is not what is measured."""
    with store.open("rb") as file:
        while file.read(2**20):
            pass
    return run(*command)


def filled(runs: Comparison, receipts: int) -> Path:
    path = runs.folder / f"receipts-{receipts}.db"
    if not path.exists():
        # One more operation warms up.
        options = ("--operations", receipts - 1, "--durability", "normal", "--keep", path)
        runs.bench(f"sqlite://{runs.folder}", "action", 512, *options)
    return path


def audit(runs: Comparison) -> Iterator[Row]:
    small, large, policy = (
        filled(runs, 100_000),
        filled(runs, 1_000_000),
        HERE / "policies/bench.yaml",
    )
    audit = (runs.ctrlrun, "audit", "--policy", policy, "--json")
    chain_walk = ("receipts", "--verify-chain", "--store-url", f"sqlite://{small}")
    found = runs.costs(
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
    for done, receipts, ratio in [
        (few, "100,000", times(package.seconds / few.seconds) + " as fast"),
        (many, "1,000,000", times(many.seconds / few.seconds) + " as long"),
    ]:
        memory = f"{done.mebibytes:.0f} MiB"
        yield ("`ctrlrun audit --policy`", receipts, f"{done.seconds:.2f}", ratio, memory)

    # The worst case for memory: every row and every effect is a difference. The report is
    # text, since the JSON would swell this process, and so each later child.
    paid = runs.folder / "paid.csv"
    with paid.open("w") as file:
        file.write("id,amount\n")
        file.writelines(f"{number:032x},1.00\n" for number in range(1_000_000))
    columns = ("--key", "refund:{id}", "--amount-column", "amount", "--amount-units", "major")
    done = run(*audit[:-1], small, "--against", paid, *columns, ends_with=1)
    against = "The same `--against` 1,000,000 rows, none of which match"
    yield (against, "100,000", f"{done.seconds:.2f}", "", f"{done.mebibytes:.0f} MiB")


def lookups(runs: Comparison) -> Iterator[Row]:
    def commands(store: Path) -> dict[str, Callable[[], Finished]]:
        def command(*words: str) -> Callable[[], Finished]:
            return partial(run, runs.ctrlrun, *words, "--store-url", f"sqlite://{store}")

        last = json.loads(command("receipts", "--last", "1", "--json")().output)
        names = {"an action": "action_id", "a receipt": "receipt_id", "a key": "effect_key"}
        return {"`receipts --last 1`": command("receipts", "--last", "1")} | {
            f"`inspect` of {what}": command("inspect", last[field]) for what, field in names.items()
        }

    small, large = (commands(filled(runs, receipts)) for receipts in (100_000, 1_000_000))
    yield ("Command", "100,000 receipts, ms", "1,000,000 receipts, ms", "As long")
    for name in small:
        few, many = runs.typical_seconds(small[name], large[name])
        yield (name, f"{few * 1e3:.1f}", f"{many * 1e3:.1f}", times(many / few))
