"""GROUP BY and aggregate calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sqlglot import exp

from operators import functions
from operators.binding.limits import ordinal
from operators.binding.scope import Context, allow_only
from operators.errors import Unsupported
from operators.expressions import Column, columns_of
from operators.tree import Aggregate, Node


@dataclass(frozen=True)
class Grouping:
    """A GROUP BY clause, over the input's columns."""

    keys: Sequence[exp.Expr] = ()


@dataclass(frozen=True)
class Grouped:
    """An aggregate, and the columns that its keys and calls have become."""

    node: Node
    columns: dict[exp.Expr, Column]

    def lift(self, value: exp.Expr) -> exp.Expr:
        """An expression over the input's rows, in terms of the groups."""
        copy = value.copy()
        calls = {id(found) for found in aggregate_calls(copy)}

        def column(node: exp.Expr) -> exp.Expr:
            is_lifted = id(node) in calls or (node in self.columns and not functions.is_aggregate(node))
            return self.columns[node].ref if is_lifted else node

        return copy.transform(column, copy=False)


def aggregate_calls(value: exp.Expr) -> Iterator[exp.Expr]:
    """The calls that a GROUP BY computes. One directly under OVER belongs to its window."""
    pending = [(value, False)]
    while pending:
        node, is_windowed = pending.pop()
        if functions.is_aggregate(node) and not is_windowed:
            yield node
        else:
            wraps = isinstance(node, exp.Window) or (is_windowed and not isinstance(node, exp.Anonymous))
            pending += [(child, wraps and child is node.this) for child in node.iter_expressions(reverse=True)]


def grouping_of(
    clause: exp.Group | None, outputs: Sequence[exp.Expr], bind: Callable[[exp.Expr], exp.Expr]
) -> Grouping:
    if clause is None:
        return Grouping()
    allow_only(clause, "expressions", "all")
    if clause.args.get("all"):
        return Grouping([value for value in outputs if not any(aggregate_calls(value))])
    if sets := clause.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        name = "GROUPING SETS" if isinstance(sets, exp.GroupingSets) else sets.key.upper()
        raise Unsupported(f"{name} is not maintained incrementally")
    positions = [(key, ordinal(key.unnest())) for key in clause.expressions]
    return Grouping([bind(key) if position is None else outputs[position] for key, position in positions])


def bind_grouping(node: Node, grouping: Grouping, values: Sequence[exp.Expr], context: Context) -> Grouped:
    """Group by the keys, and compute each aggregate call that the values hold."""
    distinct_keys = list(dict.fromkeys(grouping.keys))
    calls = list(dict.fromkeys(found for value in values for found in aggregate_calls(value)))
    hints = [key.name if isinstance(key, exp.Column) else "key" for key in distinct_keys]
    keyed, key_columns = context.binder.extend(node, list(zip(hints, distinct_keys, strict=True)))
    items = context.binder.items(keyed, [(functions.name_of(found), found) for found in calls], row_wise=False)
    # A constant stays a constant where it appears again: some functions take nothing else.
    columns = {key: column for key, column in zip(distinct_keys, key_columns, strict=True) if columns_of(key)}
    columns.update({found: column for column, found in items})
    return Grouped(Aggregate(keyed, tuple(key_columns), tuple(items)), columns)
