"""Restores the large (TOASTed) values that PostgreSQL leaves out of an update that does not change them.

An update takes each from the last line of its key's history that has it. The insert that ends a change of key takes
it from the delete that began it, which has the same position.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from streamer.cdc.mirroring.keyed import GONE, HAS_ROW, History

Freeze = Callable[[DataFrame], DataFrame]

_UNKNOWN = (
    "it has a placeholder for a large value that the mirror lacks: set REPLICA IDENTITY FULL, and take a new snapshot"
)


def restored(events: DataFrame, history: History, freeze: Freeze) -> DataFrame:
    """The events with real values for their placeholders. One that counts gets a fault if a value cannot be found."""
    numbers = sorted(row[0] for row in events.selectExpr("explode(lacking)").distinct().collect())
    others = events.where("op IS NULL OR op IN ('t', 'm', 'o') OR fault IS NOT NULL")
    before = None
    while True:
        lines = freeze(_carried(events, history, numbers))
        waiting = lines.where("counts AND op = 'c' AND lacking IS NOT NULL").count()
        # Each round follows one more change of key.
        if not waiting or waiting == before:
            break
        before, events = waiting, _inherited(lines, numbers).where("offset >= 0").select(*events.columns)
    fault = f"IF(counts AND {HAS_ROW} AND lacking IS NOT NULL, '{_UNKNOWN}', NULL) AS fault"
    repaired = lines.where("offset >= 0").selectExpr("* EXCEPT (fault)", fault)
    return repaired.select(*others.columns).union(others)


def _carried(events: DataFrame, history: History, numbers: Sequence[int]) -> DataFrame:
    """Each line with the values that its key had by then. A delete has those of the row that it took."""

    def lacks(number: int) -> str:
        return f"coalesce(array_contains(lacking, {number}), FALSE)"

    def known(number: int) -> str:
        gives = f"counts AND ({HAS_ROW} OR op = '{GONE}') AND (op = 'c' OR NOT {lacks(number)})"
        is_real = f"IF(op = '{GONE}', is_rekeyed, NOT {lacks(number)})"
        found = f"IF({gives}, named_struct('value', c{number}, 'is_real', {is_real}), NULL)"
        return f"last({found}, TRUE) {history.over()} AS known{number}"

    lines = history.judged(events).selectExpr("*", *map(known, numbers))
    values = [f"IF(op IN ('d', 'x') OR {lacks(n)}, known{n}.value, c{n}) AS c{n}" for n in numbers]
    each = (f"IF(coalesce(known{n}.is_real, FALSE), NULL, {n})" for n in numbers)
    unknown = f"array_compact(array({', '.join(each)}))"
    return lines.selectExpr(
        f"* EXCEPT (lacking, {', '.join(f'c{n}, known{n}' for n in numbers)})",
        *values,
        f"IF(size({unknown}) > 0, {unknown}, NULL) AS lacking",
    )


def _inherited(lines: DataFrame, numbers: Sequence[int]) -> DataFrame:
    values = ", ".join(f"c{number}" for number in numbers)
    donors = lines.where(f"counts AND op IN ('d', '{GONE}') AND lacking IS NULL AND position.place <> 0")
    donors = donors.selectExpr("position", f"struct({values}) AS donor")
    found = donors.groupBy("position").agg(F.expr("any_value(donor) AS donor"))
    takes = "op = 'c' AND donor IS NOT NULL AND lacking IS NOT NULL"
    return lines.join(found, "position", "left").selectExpr(
        f"* EXCEPT (lacking, {values})",
        *(f"IF({takes} AND array_contains(lacking, {n}), donor.c{n}, c{n}) AS c{n}" for n in numbers),
        f"IF({takes} OR NOT {HAS_ROW}, NULL, lacking) AS lacking",
    )
