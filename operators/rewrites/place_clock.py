"""Move each reading of the clock out of the operators with state, which have no rule for its moves.

SELECT sum(now() - ts) FROM t  ->  SELECT sum(age) FROM (SELECT now() - ts AS age FROM t)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from streamer.operators.environment import Environment, types_of
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Item, Names, all_of, passed, replace_parts, sql
from streamer.operators.tree import Aggregate, Filter, Node, Project, Window
from streamer.operators.tree.clock import has_clock, is_timed
from streamer.operators.tree.traversal import transform

# What stands between an aggregate or window call and the values that it takes from each row.
_CLAUSES = (
    exp.Window,
    exp.WindowSpec,
    exp.Filter,
    exp.Where,
    exp.WithinGroup,
    exp.IgnoreNulls,
    exp.RespectNulls,
    exp.Order,
    exp.Ordered,
    exp.Distinct,
)


def clock_below_calls(root: Node, environment: Environment) -> Node:
    """Compute the arguments that read the clock in a projection, so that their changes come as a delta."""
    names = Names("t")

    def rule(node: Node) -> Node:
        if not isinstance(node, (Aggregate, Window)) or not is_timed(node):
            return node
        arguments = {column: dict(_timed_arguments(value, None)) for column, value in node.calls}
        values = list(dict.fromkeys(value for found in arguments.values() for value in found.values()))
        types = types_of(environment, node.input.columns, values)
        items: list[Item] = [(names.column("timed", type), value) for value, type in zip(values, types, strict=True)]
        columns = {value: column.ref for column, value in items}
        below = Project(node.input, (*passed(node.input.columns), *items))
        calls = tuple(
            (column, replace_parts(value, {old: columns[new] for old, new in arguments[column].items()}.get))
            for column, value in node.calls
        )
        # Some arguments must be constants. The engine refuses a column in their place.
        types_of(environment, below.columns, [value for _, value in calls], row_wise=False)
        return Project(replace(node, input=below, calls=calls), tuple(passed(node.columns)))

    return transform(root, rule)


def clock_above_windows(root: Node) -> Node:
    """A window must store the rows that only the clock rejects, since they may pass later."""

    def rule(node: Node) -> Node:
        if not isinstance(node, Window) or not has_clock(*node.conditions):
            return node
        steady = tuple(condition for condition in node.conditions if not has_clock(condition))
        return Filter(replace(node, conditions=steady), all_of(filter(has_clock, node.conditions)))

    return transform(root, rule)


def _timed_arguments(
    value: exp.Expr, kept: exp.Expr | None, is_call: bool = True
) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Each argument that reads the clock, and how to compute it. It must not fail on a row that FILTER leaves out."""
    if isinstance(value, _CLAUSES) or (is_call and isinstance(value, exp.Anonymous)):
        # The call comes first, so that a value which FILTER or OVER reads too ends up computed for every row.
        for part in sorted(value.iter_expressions(), key=lambda part: part is not value.this):
            is_filtered = isinstance(value, exp.Filter) and part is value.this
            condition = value.expression.this if is_filtered else kept
            yield from _timed_arguments(part, condition, is_call and part is value.this)
    elif has_clock(value):
        if is_call:
            raise Unsupported("the clock inside this aggregate is not maintained incrementally")
        yield value, value if kept is None else sql("CASE WHEN kept THEN v END", kept=kept, v=value)
