"""Finding out which keys some rows have, so that a read or a MERGE can be held to them."""

from __future__ import annotations

from collections.abc import Mapping

from pyspark.sql import DataFrame, Row
from sqlglot import exp

from streamer.checkpoints.java import query_over
from streamer.operators import bounds, lookups
from streamer.operators.dialect import render
from streamer.operators.expressions import Column
from streamer.operators.lookups import Measured, Sought
from streamer.operators.plan import Bounds, Narrow, Within
from streamer.operators.scalar_keys import sought_fields

_ROWS = "_st_rows"


def keys_of(rows: DataFrame, columns: Mapping[str, Column]) -> Sought:
    """`columns` has the column of `rows` for each of a table's fields. It takes one job, and exact keys another."""
    parts = (pair for field, column in columns.items() for pair in sought_fields(column, field).items())
    steps = {name: Bounds(name, _ROWS, part) for name, part in parts}
    groups = {name: bounds.measures(step) for name, step in steps.items()}
    listed = [render(measure) for group in groups.values() for measure in group.values()]
    values = iter(rows.selectExpr(*listed).collect()[0] if listed else ())
    measured = {
        name: Measured.of(steps[name], {part: next(values) for part in group}) for name, group in groups.items()
    }

    def fetch(query: exp.Expr) -> list[Row]:
        return query_over(rows.sparkSession, render(query), {_ROWS: rows}).collect()

    ranges = tuple(Within(name, name, or_null=True) for name in steps)
    return lookups.sought(Narrow("", "", ranges, (), ()), measured, fetch)
