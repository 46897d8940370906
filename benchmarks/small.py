"""The fixed cost of a refresh, against a plain Delta append of the same few rows."""

from __future__ import annotations

import random
import time

from benchmarks.graphs import wait_for
from benchmarks.measure import Case, Rounds
from benchmarks.run import Run
from benchmarks.shop import SHAPES, Shop, sale
from streamer import Streamer

_SUITE = "Small changes"
_ROWS, _ADDED = 100_000, 100
# A JVM takes dozens of refreshes to compile their code.
_ROUNDS, _SERVED_ROUNDS = Rounds(35, 15), Rounds(6, 11)
_MANUAL = ("filter", "aggregate", "join-aggregate")
_LEVELS = {
    "paid": "SELECT id, customer, store, amount FROM sales WHERE amount >= 100",
    "placed": "SELECT id, store, amount, region FROM paid JOIN customers USING (customer)",
    "by_branch": "SELECT region, store % 20 AS branch, SUM(amount) AS total FROM placed GROUP BY ALL",
    "by_region": "SELECT region, SUM(total) AS total FROM by_branch GROUP BY region",
    "overall": "SELECT SUM(total) AS total, COUNT(*) AS regions FROM by_region",
}


def measure(run: Run) -> None:
    if names := run.missing(_SUITE, _MANUAL):
        _by_hand(run, names)
    if run.missing(_SUITE, ["five levels"]):
        _through_the_service(run)


def _by_hand(run: Run, names: list[str]) -> None:
    with run.home() as (streamer, _):
        shop = Shop(streamer, _ROWS)
        cases = {name.replace("-", "_"): Case(streamer.spark, _SUITE, name) for name in names}
        for table, case in cases.items():
            streamer.create_stream_table(table, SHAPES[case.name].query, refresh_mode="DIFFERENTIAL")
        append = _Appending(streamer)
        for _, counts in _ROUNDS:
            shop.append(_ADDED)
            for table, case in cases.items():
                case.refresh(streamer, table, "differential", counts)
                append.time(case, counts)
        for table, case in cases.items():
            case.verify(streamer, table)
            run.record(case)


def _through_the_service(run: Run) -> None:
    """From the source's commit to the fifth table's, as that one's history has it."""
    with run.home() as (streamer, _):
        shop, case, phases = Shop(streamer, _ROWS), Case(streamer.spark, _SUITE, "five levels"), random.Random(0)
        for table, query in _LEVELS.items():
            streamer.create_stream_table(table, query, refresh_mode="DIFFERENTIAL")
        append = _Appending(streamer)
        streamer.start()
        for number, counts in _SERVED_ROUNDS:
            time.sleep(1 + phases.random())
            shop.append(_ADDED)
            with case.timing("differential", counts):
                wait_for(streamer, number + 1)
            if counts:
                case.restate("differential", (streamer.get_refresh_history("overall", 1)[0].delay_ms or 0) / 1000)
            append.time(case, counts)
        streamer.stop()
        case.facts["tables"] = len(_LEVELS)
        for table in _LEVELS:
            case.verify(streamer, table)
        run.record(case)


class _Appending:
    """An INSERT into a table like the source, by Spark alone."""

    def __init__(self, streamer: Streamer) -> None:
        self._spark = streamer.spark
        streamer.sql("CREATE TABLE plain AS SELECT * FROM sales")

    def time(self, case: Case, counts: bool) -> None:
        with case.timing("append", counts):
            self._spark.sql(f"INSERT INTO plain SELECT {sale(0)} FROM range(0, {_ADDED}, 1, 1)")
