"""Whether the 300th refresh of a table costs what the 20th did."""

from __future__ import annotations

from delta.tables import DeltaTable

from benchmarks.measure import Case, heap_megabytes
from benchmarks.run import Run
from benchmarks.shop import SHAPES, Shop

_SUITE = "300 refreshes"
_ROWS, _CHANGED = 1_000_000, 100
# The ten refreshes up to each of these are measured, which takes in one compaction.
_MARKS = (20, 300)


def measure(run: Run) -> None:
    if not (names := run.missing(_SUITE, ["filter", "aggregate"])):
        return
    with run.home() as (streamer, _):
        shop, spark = Shop(streamer, _ROWS), streamer.spark
        streamer.sql("ALTER TABLE sales SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
        cases = {name: Case(spark, _SUITE, name) for name in names}
        for name in names:
            streamer.create_stream_table(f"{name}_kept", SHAPES[name].query, refresh_mode="DIFFERENTIAL")
        for number in range(1, _MARKS[-1] + 1):
            shop.change(_CHANGED, scattered=False)
            mark = next(mark for mark in _MARKS if number <= mark)
            for name, case in cases.items():
                result = case.refresh(streamer, f"{name}_kept", f"refresh {mark}", counts=number > mark - 10)
                case.problems += [f"{result.action}: {result.reason}"] if result.reason else []
                if number == mark:
                    detail = DeltaTable.forPath(spark, streamer.location(f"{name}_kept")).detail().collect()[0]
                    case.facts[f"files at {mark}"] = detail["numFiles"]
                    case.facts[f"heap MB at {mark}"] = heap_megabytes(spark)
                    case.facts[f"cached RDDs at {mark}"] = spark.sparkContext._jsc.getPersistentRDDs().size()
        for name, case in cases.items():
            case.verify(streamer, f"{name}_kept")
            run.record(case)
