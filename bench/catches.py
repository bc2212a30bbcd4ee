"""The table of how many of the faults in `fixtures/faults/python` the grader catches."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from grading import EXPLORED
from measuring import HERE, Comparison, Row, run

FAULTS = HERE.parent / "fixtures/faults/python"
HISTORIES = 60


def catches(runs: Comparison) -> Iterator[Row]:
    def failed(fault: str, *flags: str) -> set[str]:
        command = [str(runs.ctrlrun), "verify", "--example", "--python", sys.executable, *flags]
        done = subprocess.run(
            [*command, "--json", "--drain=0", "--jobs=1"],
            env=os.environ | {"PYTHONPATH": str(FAULTS), "CTRLRUN_FAULT": fault},
            stdout=subprocess.PIPE,
        )
        rows = json.loads(done.stdout)["guarantees"]
        return {it["id"] for row in rows for it in row["scenarios"] if it["status"] == "fail"}

    @cache
    def failed_anyway(*flags: str) -> set[str]:
        return failed("", *flags)

    def by_histories(fault: str, guarantee: str) -> bool:
        flags = (f"--only={guarantee}/explored/*", f"--explore={HISTORIES}")
        new = failed(fault, *flags) - failed_anyway(*flags)
        return any(row.startswith(f"{guarantee}/") for row in new)

    listed = json.loads(run(sys.executable, FAULTS / "sitecustomize.py").output)
    first = {it["name"]: it["fails"][0].split("/")[0] for it in listed if "sqlite" in it["stores"]}
    aimed = {name: guarantee for name, guarantee in first.items() if guarantee in EXPLORED}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        caught = sum(pool.map(by_histories, aimed, aimed.values()))
    yield ("Faults", "Run", "Caught")
    yield (str(len(aimed)), f"{HISTORIES} histories, and no named scenario", str(caught))
