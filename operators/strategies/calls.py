"""Which aggregate calls keep state, and in which accumulator. Any other call rescans the touched groups."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.environment import Environment, types_of
from streamer.operators.expressions import Column, Item, Names, all_of, call, sql
from streamer.operators.strategies import moments
from streamer.operators.strategies.accumulators import ROWS, Accumulator, average, count, extreme, parity, total, truth
from streamer.operators.tree import Aggregate
from streamer.operators.types import Type

_OF_ONE: dict[str, Callable[[Column, Type], Accumulator | None]] = {
    "count": count,
    "sum": total,
    **dict.fromkeys(("avg", "mean"), average),
    "min": extreme("min", "a <= b"),
    "max": extreme("max", "a >= b"),
    "bit_xor": parity,
    "count_if": truth("t"),
    **dict.fromkeys(("bool_and", "every"), truth("CASE WHEN n > 0 THEN t = n END")),
    **dict.fromkeys(("bool_or", "any", "some"), truth("CASE WHEN n > 0 THEN t > 0 END")),
    "var_pop": moments.spread("CASE WHEN n > 0 THEN xx / n END"),
    "stddev_pop": moments.spread("CASE WHEN n > 0 THEN sqrt(xx / n) END"),
    **dict.fromkeys(("var_samp", "variance"), moments.spread("CASE WHEN n > 1 THEN xx / (n - 1) END")),
    **dict.fromkeys(("stddev_samp", "stddev", "std"), moments.spread("CASE WHEN n > 1 THEN sqrt(xx / (n - 1)) END")),
}

_OF_TWO: dict[str, Callable[[Column, Column, Type], Accumulator | None]] = {
    "regr_count": lambda y, x, result: count(x, result),
    "regr_avgx": lambda y, x, result: average(x, result),
    "regr_avgy": lambda y, x, result: average(y, result),
    "regr_sxx": lambda y, x, result: moments.spread("CASE WHEN n > 0 THEN xx END")(x, result),
    "regr_syy": lambda y, x, result: moments.spread("CASE WHEN n > 0 THEN xx END")(y, result),
    "regr_sxy": moments.joint("CASE WHEN n > 0 THEN xy END"),
    "covar_pop": moments.joint("CASE WHEN n > 0 THEN xy / n END"),
    "covar_samp": moments.joint("CASE WHEN n > 1 THEN xy / (n - 1) END"),
    # Over a constant this divides by zero, as Spark's own does.
    "corr": moments.joint("CASE WHEN n > 1 THEN xy / sqrt(xx * yy) END"),
    "regr_slope": moments.joint("CASE WHEN xx <> 0 THEN xy / xx END"),
    "regr_intercept": moments.joint("CASE WHEN xx <> 0 THEN mean_y - xy / xx * mean_x END"),
    "regr_r2": moments.joint("CASE WHEN xx = 0 THEN NULL WHEN yy = 0 THEN 1 ELSE power(xy / sqrt(xx * yy), 2) END"),
}


@dataclass(frozen=True)
class Parts:
    """An aggregate call taken apart: `name([DISTINCT] arguments) FILTER (WHERE condition)`."""

    name: str
    arguments: tuple[exp.Expr, ...]
    condition: exp.Expr | None
    is_distinct: bool

    def where_seen(self, value: exp.Expr) -> exp.Expr:
        """The value, or NULL in the rows that FILTER, or a NULL in one of several arguments, leaves out."""
        conditions = [] if self.condition is None else [self.condition]
        if len(self.arguments) > 1:
            conditions += [sql("x IS NOT NULL", x=argument) for argument in self.arguments]
        return sql("CASE WHEN kept THEN x END", kept=all_of(conditions), x=value) if conditions else value


def parts_of(value: exp.Expr) -> Parts | None:
    """The parts of a call to a function that has an accumulator. All of these pass over a row with a NULL."""
    plain, condition = (value.this, value.expression.this) if isinstance(value, exp.Filter) else (value, None)
    if not isinstance(plain, exp.Anonymous) or not plain.expressions or functions.is_user_aggregate(plain):
        return None
    name, first = plain.name, plain.expressions[0]
    arguments = tuple(first.expressions if isinstance(first, exp.Distinct) else plain.expressions)
    if name != "count" and len(arguments) != (1 if name in _OF_ONE else 2 if name in _OF_TWO else None):
        return None
    return Parts(name, arguments, condition, isinstance(first, exp.Distinct) and name not in ("min", "max"))


def is_accumulated(value: exp.Expr) -> bool:
    parts = parts_of(value)
    return parts is not None and not parts.is_distinct


def accumulated(node: Aggregate, environment: Environment) -> tuple[list[Item], list[Item], dict[Column, Accumulator]]:
    """A column for each argument of a call that keeps state, all the calls over those, and the accumulators."""
    accumulators = {c: Accumulator((), ROWS.column.ref) for c, value in node.calls if value == call("count", 1)}
    found = {c: _arguments(value) for c, value in node.calls if c not in accumulators and is_accumulated(value)}
    distinct = list(dict.fromkeys(value for values in found.values() for value in values))
    names = Names("a")
    columns = {
        value: names.column(value.name if isinstance(value, exp.Column) else "value", type)
        for value, type in zip(distinct, types_of(environment, node.input.columns, distinct), strict=True)
    }
    calls = dict(node.calls)
    for column, values in found.items():
        name, inputs = functions.name_of(calls[column]), [columns[value] for value in values]
        accumulator = (
            _OF_TWO[name](inputs[0], inputs[1], column.type) if inputs[1:] else _OF_ONE[name](inputs[0], column.type)
        )
        if accumulator:
            accumulators[column], calls[column] = accumulator, call(name, *inputs)
    return [(column, value) for value, column in columns.items()], list(calls.items()), accumulators


def _arguments(value: exp.Expr) -> list[exp.Expr]:
    parts = parts_of(value)
    assert parts is not None
    return [*map(parts.where_seen, parts.arguments[:1] if parts.name == "count" else parts.arguments)]
