"""An aggregate over DISTINCT values is a plain one over a stored table of those values.

    SELECT g, count(DISTINCT x), sum(y) FROM t GROUP BY g
        ->  SELECT g, count(d), sum(y) FILTER (WHERE is_row) FROM (
                SELECT g, NULL AS d, y, TRUE AS is_row FROM t
                UNION ALL SELECT g, d, NULL, FALSE FROM (SELECT DISTINCT g, x AS d FROM t)
            ) GROUP BY g

Several DISTINCT arguments share the table. Each has rows of its own there, in which the others are NULL.
"""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from streamer.operators import functions, types
from streamer.operators.binding.context import Context
from streamer.operators.expressions import Column, Item, call, columns_of, null
from streamer.operators.strategies.calls import is_accumulated, parts_of
from streamer.operators.tree import Aggregate, Expand, Mask, Node, Project, Union
from streamer.operators.types import Kind

_MAX_ARGUMENTS = 62
"""Each DISTINCT argument takes one bit of a BIGINT."""


def aggregate(node: Node, keys: Sequence[Column], calls: Sequence[Item], context: Context) -> Aggregate:
    """The aggregate, with its DISTINCT calls in a form that keeps state."""
    plain = Aggregate(node, tuple(keys), tuple(calls))
    arguments = {c: found for c, value in calls if (found := _distinct_argument(value, context)) is not None}
    others = [(column, value) for column, value in calls if column not in arguments]
    distinct = list(dict.fromkeys(arguments.values()))
    # Where another call reads the touched groups again anyway, a second table would save nothing.
    if not 0 < len(distinct) <= _MAX_ARGUMENTS or not all(is_accumulated(value) for _, value in others):
        return plain
    extended, columns = context.binder.extend(node, [("distinct", value) for value in distinct])
    if not all(column.type.is_storable and column.type.has_equality for column in columns):
        return plain
    rows, columns = _distinct_values(extended, keys, columns, context)
    stored = dict(zip(distinct, columns, strict=True))
    rewritten = {c: call(functions.name_of(value), stored[arguments[c]]) for c, value in calls if c in arguments}
    if others:
        is_row = context.binder.names.column("is_row", types.BOOLEAN)
        read = columns_of(*(value for _, value in others))
        outputs = tuple(dict.fromkeys([*keys, *columns, *(column for column in node.columns if column.name in read)]))
        branches = _tagged(node, outputs, (is_row, exp.true())), _tagged(rows, outputs, (is_row, exp.false()))
        rows = Union(branches, (*outputs, is_row))
        rewritten.update({column: functions.filtered(value, is_row.ref) for column, value in others})
    return Aggregate(rows, tuple(keys), tuple((column, rewritten[column]) for column, _ in calls))


def _distinct_argument(value: exp.Expr, context: Context) -> exp.Expr | None:
    """The value that a DISTINCT call sees once each. It is NULL for the rows that the call passes over."""
    parts = parts_of(value)
    if parts is None or not parts.is_distinct:
        return None
    argument = parts.arguments[0]
    # Spark casts text to the function's type first, and '1' and '1.0' are then one value.
    if parts.name != "count" and context.binder.type_of(argument).kind in (Kind.STRING, Kind.COLLATED):
        return None
    if len(parts.arguments) > 1:
        if parts.name != "count":
            return None
        fields = (exp.Alias(this=part, alias=exp.to_identifier(f"f{n}")) for n, part in enumerate(parts.arguments))
        argument = call("struct", *fields)
    return parts.where_seen(argument)


def _distinct_values(
    node: Node, keys: Sequence[Column], columns: list[Column], context: Context
) -> tuple[Node, list[Column]]:
    if len(columns) > 1:
        names = context.binder.names
        masks = [Mask(column, names.column(column.name, column.type), 1 << n) for n, column in enumerate(columns)]
        every = (1 << len(masks)) - 1
        node = Expand.of(node, names.column("set", types.BIGINT), [every - mask.bit for mask in masks], masks)
        columns = [mask.output for mask in masks]
    return Aggregate(node, (*keys, *columns), ()), columns


def _tagged(node: Node, columns: Sequence[Column], tag: Item) -> Project:
    return Project(node, (*((c, c.ref if c in node.columns else null(c.type)) for c in columns), tag))
