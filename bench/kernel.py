"""The tables of how fast the kernel is."""

import json
import statistics
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from measuring import Comparison, Row, times
from relay import relay_to


def throughput(runs: Comparison) -> Iterator[Row]:
    yield (
        *("Store", "Workload", "Package, 1 client", "Package, best", "Ours, 1 client"),
        *(
            "Ours, 64 clients",
            "Bare SQL",
            "Ours, 1 over package, 1",
            "Ours, 64 over package, best",
            "Ours, 64 over bare SQL",
        ),
    )
    for (store, url), workload in product(runs.stores.items(), ("reserve", "action")):
        package = {f"p{n}": runs.baseline(url, "package", workload, n) for n in (1, 2, 8)}
        others = {
            "one": runs.ours(url, workload, 1),
            "many": runs.ours(url, workload, 64),
            "sql": runs.baseline(url, "sql", workload, 1),
        }
        rate = runs.medians(package | others)
        best = max(rate[key] for key in package)
        rates = (rate["p1"], best, *(rate[key] for key in others))
        ratios = (rate["one"] / rate["p1"], rate["many"] / best, rate["many"] / rate["sql"])
        yield (store, workload, *(f"{figure:,.0f}" for figure in rates), *map(times, ratios))


def processes(runs: Comparison) -> Iterator[Row]:
    def trial(url: str, count: int) -> Any:
        options = ("--seconds", runs.seconds, "--processes", count)
        return json.loads(runs.bench(url, "action", count, *options).output)

    yield ("Store", "`action`", "1 process", "8 processes", "8 against 1")
    for store, url in runs.stores.items():
        found = runs.in_turns({count: partial(trial, url, count) for count in (1, 8)}).values()
        rates = [statistics.median(it["ops_per_second"] for it in each) for each in found]
        tails = [statistics.median(it["latency_ms"]["p99"] for it in each) for each in found]
        gain, growth = rates[1] / rates[0], tails[1] / tails[0]
        yield (store, "A second", *(f"{rate:,.0f}" for rate in rates), times(gain))
        yield (store, "p99 ms", *(f"{millis:.1f}" for millis in tails), times(growth))


def network(runs: Comparison) -> Iterator[Row]:
    if not (url := runs.stores.get("Postgres")):
        return
    with relay_to(url, delay=0.001) as relay:

        def round_trips(workload: str, operations: int) -> int:
            before = relay.round_trips
            runs.bench(relay.url, workload, 1, "--operations", operations)
            return relay.round_trips - before

        yield ("One client", "Round trips", "A second", "Package, a second", "As fast")
        for workload in ("action", "budget", "approval"):
            # The difference leaves out making the store and checking it.
            each = (round_trips(workload, 120) - round_trips(workload, 20)) / 100
            trials = {"ours": runs.ours(relay.url, workload, 1)}
            if workload == "action":
                trials["package"] = runs.baseline(relay.url, "package", workload, 1)
            ours, *package = runs.medians(trials).values()
            beside = (f"{package[0]:.1f}", times(ours / package[0])) if package else ("", "")
            yield (workload, f"{each:.2f}", f"{ours:.0f}", *beside)


def latency(runs: Comparison) -> Iterator[Row]:
    yield ("Store", "Workload, 64 clients", "A second", "p50 ms", "p99 ms", "p99.9 ms")
    for store, url in runs.stores.items():
        for workload in ("reserve", "action", "contended", "budget", "approval"):
            found = json.loads(runs.bench(url, workload, 64, "--seconds", runs.seconds).output)
            latencies = (f"{millis:.1f}" for millis in found["latency_ms"].values())
            yield (store, workload, f"{found['ops_per_second']:,}", *latencies)


def scaling(runs: Comparison) -> Iterator[Row]:
    growths = [
        ("reserve", "effects", "effects", 0, 1_000_000),
        ("action", "effects", "effects", 0, 1_000_000),
        ("budget", "delegations", "delegations to other agents", 1000, 100_000),
        ("budget", "tasks", "delegations to the caller, one a task", 1000, 100_000),
        ("budget", "ledger", "charges in the window", 1000, 100_000),
    ]
    yield ("Store", "Workload", "The store holds", "A second", "Throughput kept")
    for store, url in runs.stores.items():
        for workload, flag, what, few, many in growths:
            option = f"--prefill-{flag}"
            rate = runs.medians({n: runs.ours(url, workload, 64, option, n) for n in (few, many)})
            sizes, rates = f"{few:,} → {many:,} {what}", f"{rate[few]:,.0f} → {rate[many]:,.0f}"
            yield (store, workload, sizes, rates, times(rate[many] / rate[few]))


def overload(runs: Comparison) -> Iterator[Row]:
    short, long = 3 * runs.seconds, 9 * runs.seconds
    yield ("Store, 10,000 clients", f"MiB in {short:g} s", f"MiB in {long:g} s", "Growth")
    for store, url in runs.stores.items():
        early, late = (
            runs.bench(url, "action", 10_000, "--seconds", seconds).mebibytes
            for seconds in (short, long)
        )
        yield (store, f"{early:.0f}", f"{late:.0f}", times(late / early))
