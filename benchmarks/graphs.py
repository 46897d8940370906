"""From a source's commit to the last table's, through the running stream."""

from __future__ import annotations

import random
import time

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


def measure(run: Run) -> None:
    for name in run.missing(_SUITE, _GRAPHS):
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
