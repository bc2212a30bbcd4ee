"""The tables of `verify`, `policy check` and the turn gate."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import generated
from measuring import HERE, PACKAGE, Comparison, Finished, Row, run, times

GUARANTEES = ",".join(f"G{number}" for number in range(1, 25))
EXPLORED = [f"G{number}" for number in range(1, 25) if number not in (13, 20, 21)]


def answers(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def verifier(command: Path, policy: Path, url: str, *options: object) -> Callable[[], Finished]:
    flags = ("--only", GUARANTEES, "--store-url", url, "--json", *options)
    # Our grader finds faults in the package.
    return partial(
        run, command, "verify", *flags, ends_with=int(bool(options)), CTRLRUN_CONFIG=policy
    )


def verify(runs: Comparison) -> Iterator[Row]:
    yield ("Policy", "Store", "We grade", "Package, s", "Ours, s", "Our scenarios", "As fast")
    kernels = {"Our kernel": (), "The package": ("--python", sys.executable)}
    for name, store, kernel in [
        ("full", "SQLite", "Our kernel"),
        ("catalogue-200", "SQLite", "Our kernel"),
        ("full", "Postgres", "Our kernel"),
        ("full", "SQLite", "The package"),
    ]:
        if not (url := runs.stores.get(store)):
            continue
        policy = HERE / f"policies/{name}.yaml"
        trials = {
            "package": verifier(PACKAGE, policy, url),
            "ours": verifier(runs.ctrlrun, policy, url, *kernels[kernel]),
        }
        package, ours = runs.costs(trials).values()
        rows = json.loads(ours.output)["guarantees"]
        graded = sum(one["status"] in ("pass", "fail") for row in rows for one in row["scenarios"])
        seconds = (f"{package.seconds:.1f}", f"{ours.seconds:.2f}")
        ratio = times(package.seconds / ours.seconds)
        yield (f"`{name}.yaml`", store, kernel, *seconds, str(graded), ratio)


def saved(runs: Comparison, name: str, policy: str) -> Path:
    path = runs.folder / f"{name}.yaml"
    path.write_text(policy)
    return path


def growth(runs: Comparison) -> Iterator[Row]:
    yield ("`verify` of a policy with", "Seconds", "As long", "MiB")
    for what, policy, sizes in [
        ("actions", generated.catalogue, (200, 2000)),
        ("actions with a grant each", generated.grant_for_each_action, (100, 400)),
        ("values in an `_in` list", generated.long_list, (2500, 10_000)),
    ]:
        files = {size: saved(runs, f"{policy.__name__}-{size}", policy(size)) for size in sizes}
        trials = {size: verifier(runs.ctrlrun, file, "sqlite") for size, file in files.items()}
        few, many = runs.costs(trials).values()
        yield (
            f"{sizes[0]:,} → {sizes[1]:,} {what}",
            f"{few.seconds:.2f} → {many.seconds:.2f}",
            times(many.seconds / few.seconds),
            f"{few.mebibytes:.0f} → {many.mebibytes:.0f}",
        )


def check(runs: Comparison) -> Iterator[Row]:
    policy = saved(runs, "wildcards", generated.wildcard_grants(actions=2000, grants=200))
    done = run(runs.ctrlrun, "policy", "check", policy)
    yield ("`policy check` of", "Seconds", "Memory")
    memory = f"{done.mebibytes:.0f} MiB"
    yield ("2,000 actions under 200 wildcard grants", f"{done.seconds:.1f}", memory)


def explore(runs: Comparison) -> Iterator[Row]:
    def trial(url: str, *flags: object) -> Callable[[], Finished]:
        policy = HERE / "policies/full.yaml"
        return lambda: run(runs.ctrlrun, "verify", policy, "--store-url", url, *flags)

    # `--explore` also plays the named scenarios, and adds the long ones to them.
    alone = ("--only", ",".join(f"{guarantee}/explored/*" for guarantee in EXPLORED))
    yield ("Store", "`verify`", "Seconds", "As long", "MiB")
    for store, url in runs.stores.items():
        plain, few, whole = runs.costs(
            {
                "plain": trial(url),
                "few": trial(url, *alone, "--explore", 1000),
                "whole": trial(url, "--explore", 1000),
            }
        ).values()
        many = trial(url, *alone, "--explore", 4000)()
        yield (store, "A plain run", f"{plain.seconds:.1f}", "", f"{plain.mebibytes:.0f}")
        for name, done in [("1,000 histories", few), ("All of `--explore 1000`", whole)]:
            ratio = times(done.seconds / plain.seconds)
            yield (store, name, f"{done.seconds:.1f}", ratio, f"{done.mebibytes:.0f}")
        growth = times(many.mebibytes / few.mebibytes)
        memory = f"{many.mebibytes:.0f}, {growth} that of 1,000"
        yield (store, "4,000 histories", f"{many.seconds:.1f}", "", memory)


def gate(runs: Comparison) -> Iterator[Row]:
    example = HERE.parent / "gates/stdlib"

    def start_workers() -> Finished:
        began, workers = time.perf_counter(), []
        with tempfile.TemporaryDirectory(dir=runs.folder) as folder:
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

    grade = (runs.ctrlrun, "verify", "--gate", example / "mended.yaml")
    start, graded = runs.costs({"start": start_workers, "grade": lambda: run(*grade)}).values()
    yield ("Starting two workers, s", "`verify --gate`, s", "As long")
    ratio = times(graded.seconds / start.seconds)
    yield (f"{start.seconds:.3f}", f"{graded.seconds:.2f}", ratio)


def hook(runs: Comparison) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=runs.folder) as ledgers:
        gated = ("--run", "bench", "--dir", ledgers)
        for _ in range(100):
            run(runs.ctrlrun, "turn", "allow", *gated, "--budget", 100)
        version, hook = runs.typical_seconds(
            partial(run, runs.ctrlrun, "--version"),
            partial(run, runs.ctrlrun, "turn", "hook", *gated),
        )
    yield ("`--version`, ms", "`turn hook` in turn 100, ms", "As long")
    yield (f"{version * 1e3:.2f}", f"{hook * 1e3:.2f}", times(hook / version))
