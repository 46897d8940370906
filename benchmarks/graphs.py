"""From a source's commit to the last table's, through the running stream."""

from __future__ import annotations

import random
import time
from collections.abc import Collection

from benchmarks import baselines
from benchmarks.measure import Case
from benchmarks.run import Run
from benchmarks.shop import SHAPES, Shop
from streamer import Streamer

_SUITE = "Through the stream"
_ROWS, _CHANGED = 100_000, 100
_PATIENCE_SECONDS = 600

# Each graph's tables, upstream first, and the number of refreshes that one change takes.
_GRAPHS = {
    "chain of 10": {
        f"t{n}": f"SELECT id, store, amount + 1 AS amount FROM {f't{n - 1}' if n else 'sales'}" for n in range(10)
    },
    "chain of 20": {
        f"t{n}": f"SELECT id, store, amount AS amount FROM {f't{n - 1}' if n else 'sales'}" for n in range(20)
    },
    "fan-out of 20": {f"t{n}": f"SELECT id, store, amount + {n} AS amount FROM sales" for n in range(20)},
    "diamond": {
        "t0": SHAPES["filter"].query,
        "t1": SHAPES["aggregate"].query,
        "t2": "SELECT store, SUM(amount) / MAX(total) AS share FROM t0 JOIN t1 USING (store) GROUP BY store",
    },
}


def measure(run: Run, names: Collection[str] = ()) -> None:
    for name in run.missing(_SUITE, [name for name in _GRAPHS if not names or name.split()[0] in names]):
        with run.home() as (streamer, folder):
            shop, tables, case = Shop(streamer, _ROWS), _GRAPHS[name], Case(streamer.spark, _SUITE, name)
            for table, query in tables.items():
                streamer.create_stream_table(table, query, schedule="1s", refresh_mode="DIFFERENTIAL")
            floor = baselines.Floor(streamer, "t0", ["id"], folder / "floor")
            full, phases = baselines.for_large_queries(streamer.spark), random.Random(0)
            streamer.start()
            for number, counts in run.rounds:
                # The commit lands anywhere between two triggers.
                time.sleep(phases.random())
                shop.change(_CHANGED, scattered=False)
                with case.timing("differential", counts):
                    wait_for(streamer, number + 1)
                floor.follow(case, counts)
                with case.timing("full", counts):
                    for table, query in tables.items():
                        baselines.overwrite(full, query, folder / "full" / table)
            streamer.stop()
            case.facts["tables"] = len(tables)
            for table in tables:
                history = streamer.get_refresh_history(table, 1000)[:-1]
                case.problems += [f"{record.action}: {record.reason}" for record in history if record.reason]
                case.verify(streamer, table)
            run.record(case)


def crowds(run: Run) -> None:
    """What a table costs when 100 all have changes, and when 10 have. The two take turns."""
    for name in run.missing(_SUITE, ["each of many tables"]):
        with run.home() as (few, _), run.home() as (many, _):
            case, homes = Case(few.spark, _SUITE, name), {10: few, 100: many}
            shops = {count: Shop(streamer, _ROWS // 10) for count, streamer in homes.items()}
            for count, streamer in homes.items():
                for n in range(count):
                    query = f"SELECT store % {n + 2} AS g, SUM(amount) AS total FROM sales GROUP BY ALL"
                    streamer.create_stream_table(f"t{n}", query, refresh_mode="DIFFERENTIAL")
                streamer.start()
            for number, counts in run.rounds:
                for count, streamer in homes.items():
                    shops[count].append(_CHANGED)
                    start = time.perf_counter()
                    with case.timing(f"among {count}", counts):
                        wait_for(streamer, number + 1)
                        seconds = time.perf_counter() - start
                    if counts:
                        case.restate(f"among {count}", seconds / count)
            for count, streamer in homes.items():
                streamer.stop()
                case.verify(streamer, f"t{count - 1}")
            run.record(case)


def wait_for(streamer: Streamer, version: int) -> int:
    """Until every table holds this version of the source that changes, or a later one. Give the lowest that is held."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        # `status` would take a good part of a core from the service.
        tables = streamer._catalog.world().graph.tables.values()
        if (held := min(max(t.frontier.cut.values()) if t.frontier else -1 for t in tables)) >= version:
            return held
        if time.monotonic() > deadline:
            raise TimeoutError(f"version {version} did not arrive in {_PATIENCE_SECONDS} s")
        time.sleep(0.05)
