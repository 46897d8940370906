"""The clock in an operator tree, where `now()` stands for the evaluation time of the frontier being written.

Only operators with no state may read it. Their rule for a move of the clock is in `rules.time`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from sqlglot import exp

from operators.environment import Environment, types_of
from operators.errors import Unsupported
from operators.expressions import Item, Names, all_of, call, passed, replace_parts, sql
from operators.plan import BEFORE, NOW
from operators.traversal import transform
from operators.tree import Aggregate, Filter, Node, Project, Window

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


def is_now(value: exp.Expr) -> bool:
    return isinstance(value, exp.Anonymous) and value.name == NOW and not value.expressions


def instant(micros: int | None) -> exp.Expr:
    if micros is None:
        raise ValueError("a plan that reads the clock needs its evaluation times")
    return call("timestamp_micros", micros)


def has_clock(*values: exp.Expr) -> bool:
    return any(is_now(part) for value in values for part in value.walk())


def before(value: exp.Expr) -> exp.Expr:
    """The expression as of the previous frontier."""
    return replace_parts(value, lambda part: call(BEFORE) if is_now(part) else None)


def expressions_of(node: Node) -> list[exp.Expr]:
    """The expressions of the operator itself, without those of its inputs."""
    return list(_within(tuple(vars(node).values())))


def is_timed(node: Node) -> bool:
    return has_clock(*expressions_of(node))


def as_before(node: Node) -> Node:
    """The operator as of the previous frontier, over the same inputs."""
    operator: Any = node
    fields = {field.name: _mapped(getattr(node, field.name), before) for field in dataclasses.fields(operator)}
    return type(node)(**fields)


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
        return Project(dataclasses.replace(node, input=below, calls=calls), tuple(passed(node.columns)))

    return transform(root, rule)


def clock_above_windows(root: Node) -> Node:
    """A window must store the rows that only the clock rejects, since they may pass later."""

    def rule(node: Node) -> Node:
        if not isinstance(node, Window) or not has_clock(*node.conditions):
            return node
        steady = tuple(condition for condition in node.conditions if not has_clock(condition))
        return Filter(dataclasses.replace(node, conditions=steady), all_of(filter(has_clock, node.conditions)))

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


def _within(value: object) -> Iterator[exp.Expr]:
    if isinstance(value, exp.Expr):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _within(part)


def _mapped(value: object, rule: Callable[[exp.Expr], exp.Expr]) -> Any:
    if isinstance(value, tuple):
        return tuple(_mapped(part, rule) for part in value)
    return rule(value) if isinstance(value, exp.Expr) else value
