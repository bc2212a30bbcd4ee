"""Running the contenders of a comparison in turns."""

import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
PACKAGE = Path(sys.executable).with_name("ctrlrun")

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


def mebibytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 20 else 2}f}x"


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

    def typical_seconds(self, *commands: Callable[[], Finished]) -> list[float]:
        """The median times of commands so quick that they need many more runs."""
        rounds = [[command().seconds for command in commands] for _ in range(100 * self.repeats)]
        return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]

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
