"""GROUP BY and aggregate calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import functions, types
from streamer.operators.binding import map_keys
from streamer.operators.binding.context import Context
from streamer.operators.binding.distinct_calls import aggregate
from streamer.operators.binding.grouping_sets import Keys, check_left_out, grouping_sets, set_numbers
from streamer.operators.binding.ordering import ordinal, refuse_inherited_order
from streamer.operators.binding.scope import allow_only
from streamer.operators.expressions import Column, call, cast, columns_of, sql
from streamer.operators.tree import Expand, Mask, Node
from streamer.operators.types import Kind


@dataclass(frozen=True)
class Grouping:
    """The keys of a GROUP BY clause, and its grouping sets.

    The keys are over the input's columns. `sets` is None unless it has GROUPING SETS, ROLLUP or CUBE.
    """

    keys: Sequence[exp.Expr] = ()
    sets: Sequence[Keys] | None = None


@dataclass(frozen=True)
class Grouped:
    """A bound GROUP BY. `values` maps each key, aggregate call and grouping function to its result over `node`."""

    node: Node
    values: dict[exp.Expr, exp.Expr]

    def lift(self, value: exp.Expr) -> exp.Expr:
        """An expression over the input's rows, in terms of the groups."""
        copy = value.copy()
        calls = {id(found) for found in aggregate_calls(copy)}

        def column(node: exp.Expr) -> exp.Expr:
            is_lifted = id(node) in calls or (node in self.values and not functions.is_aggregate(node))
            return self.values[node].copy() if is_lifted else node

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
    allow_only(clause, "expressions", "all", "rollup", "cube", "grouping_sets")
    if clause.args.get("all"):
        return Grouping([value for value in outputs if not any(aggregate_calls(value))])

    def key(syntax: exp.Expr) -> exp.Expr:
        position = ordinal(syntax.unnest())
        return bind(syntax) if position is None else outputs[position]

    found = grouping_sets(clause, key)
    return Grouping(*found) if found else Grouping([*map(key, clause.expressions)])


def bind_grouping(node: Node, grouping: Grouping, values: Sequence[exp.Expr], context: Context) -> Grouped:
    """Group by the keys, and compute each aggregate call that the values hold."""
    keys = list(dict.fromkeys(grouping.keys))
    calls = list(dict.fromkeys(found for value in values for found in aggregate_calls(value)))
    for found in filter(functions.depends_on_order, calls):
        refuse_inherited_order(node, context.binder.sorted, f"{functions.name_of(found)}()")
    hints = [key.name if isinstance(key, exp.Column) else "key" for key in keys]
    node, written = context.binder.extend(node, list(zip(hints, keys, strict=True)))
    items = context.binder.items(node, [(functions.name_of(found), found) for found in calls], row_wise=False)
    lifted: dict[exp.Expr, exp.Expr] = {found: column.ref for column, found in items}
    node, columns = _comparable(node, written, context)
    if grouping.sets is not None:
        node, columns, number = _expanded(node, keys, columns, grouping.sets, values, context)
        lifted.update(_grouping_functions(keys, number))
    # A constant stays a constant where it appears again: some functions take nothing else.
    shown = zip(keys, written, columns[: len(keys)], strict=True)
    lifted.update(
        {key: map_keys.restored(column.ref, original.type) for key, original, column in shown if columns_of(key)}
    )
    return Grouped(aggregate(node, columns, items, context), lifted)


def _comparable(node: Node, keys: Sequence[Column], context: Context) -> tuple[Node, list[Column]]:
    maps = [key for key in keys if key.type.contains(Kind.MAP)]
    if not maps:
        return node, list(keys)
    node, added = context.binder.extend(node, [(key.name, map_keys.comparable(key.ref, key.type)) for key in maps])
    return node, [added[maps.index(key)] if key in maps else key for key in keys]


def _expanded(
    node: Node,
    keys: Sequence[exp.Expr],
    columns: Sequence[Column],
    sets: Sequence[Keys],
    values: Sequence[exp.Expr],
    context: Context,
) -> tuple[Node, list[Column], exp.Expr]:
    """The rows of all the sets, the columns to group them by, and the number of a row's set.

    As on Spark, an empty input has no rows in any set, unless the empty set is the only one.
    """
    names, numbers = context.binder.names, set_numbers(keys, sets)
    if numbers == [0]:
        return node, list(columns), cast(0, types.BIGINT)
    masks: dict[Column, Mask] = {}
    for position, (key, column) in enumerate(zip(keys, columns, strict=True), 1):
        bit = 1 << len(keys) - position
        if any(number & bit for number in numbers):
            check_left_out(key, [*keys, *values])
            masks[column] = Mask(column, names.column(column.name, column.type), bit)
    context.binder.inherit((mask.output, mask.source.ref) for mask in masks.values())
    expand = Expand.of(node, names.column("set", types.BIGINT), numbers, [*masks.values()])
    return expand, [*(masks[c].output if c in masks else c for c in columns), expand.number], expand.number.ref


def _grouping_functions(keys: Sequence[exp.Expr], number: exp.Expr) -> dict[exp.Expr, exp.Expr]:
    identity = sql("n & bits", n=number, bits=(1 << len(keys)) - 1)
    found = {call("grouping_id"): identity, call("grouping_id", *keys): identity}
    for position, key in enumerate(reversed(keys)):
        is_left_out = sql("CASE WHEN (n & b) = 0 THEN 0 ELSE 1 END", n=number, b=1 << position)
        found[call("grouping", key)] = cast(is_left_out, types.primitive("TINYINT"))
    return found
