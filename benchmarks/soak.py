"""Whether the 300th refresh of a table costs what the 20th did.

The two are half an hour apart, in which a machine's speed drifts. So a young twin of each table takes its first 20
refreshes in turns with the old one's last.
"""

from __future__ import annotations

from collections.abc import Mapping

from delta.tables import DeltaTable

from benchmarks.measure import Case, heap_megabytes
from benchmarks.run import Run
from benchmarks.shop import SHAPES, Shop
from streamer import Streamer

_SUITE = "300 refreshes"
_ROWS, _CHANGED = 1_000_000, 100
_EARLY, _LATE = 20, 300
# So many refreshes up to each mark are measured, which takes in one compaction.
_MEASURED = 10


def measure(run: Run) -> None:
    if not (names := run.missing(_SUITE, ["filter", "aggregate"])):
        return
    with run.home() as (streamer, _), run.home() as (other, _):
        cases = {name: Case(streamer.spark, _SUITE, name) for name in names}
        old, young = _Tables(streamer, cases), _Tables(other, cases)
        for number in range(1, _LATE + 1):
            mark = _EARLY if number <= _EARLY else _LATE
            old.advance(f"refresh {mark}", counts=number > mark - _MEASURED)
            if number > _LATE - _EARLY:
                young.advance(f"twin's refresh {_EARLY}", counts=number > _LATE - _MEASURED)
            if number == mark:
                old.weigh(mark)
        for name, case in cases.items():
            case.verify(streamer, f"{name}_kept")
            run.record(case)


class _Tables:
    """A source, and a stream table over it for each case."""

    def __init__(self, streamer: Streamer, cases: Mapping[str, Case]) -> None:
        self._streamer, self._cases, self._shop = streamer, cases, Shop(streamer, _ROWS)
        streamer.sql("ALTER TABLE sales SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
        for name in cases:
            streamer.create_stream_table(f"{name}_kept", SHAPES[name].query, refresh_mode="DIFFERENTIAL")

    def advance(self, method: str, *, counts: bool) -> None:
        self._shop.change(_CHANGED, scattered=False)
        for name, case in self._cases.items():
            result = case.refresh(self._streamer, f"{name}_kept", method, counts)
            case.problems += [f"{result.action}: {result.reason}"] if result.reason else []

    def weigh(self, mark: int) -> None:
        spark = self._streamer.spark
        for name, case in self._cases.items():
            detail = DeltaTable.forPath(spark, self._streamer.location(f"{name}_kept")).detail().collect()[0]
            case.facts[f"files at {mark}"] = detail["numFiles"]
            case.facts[f"heap MB at {mark}"] = heap_megabytes(spark)
            case.facts[f"cached RDDs at {mark}"] = spark.sparkContext._jsc.getPersistentRDDs().size()
