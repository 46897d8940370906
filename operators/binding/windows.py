"""Window calls. Those that share a partitioning become one operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.binding.context import Context
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, replace_parts
from streamer.operators.tree import Node, Window


def inline_named_windows(select: exp.Select) -> exp.Select:
    """The SELECT with each `OVER w` spelled out."""
    named = {window.name: window for window in select.args.get("windows") or []}
    if not named:
        return select
    select = select.copy()
    select.set("windows", None)
    for window in select.find_all(exp.Window):
        while window.parent_select is select and window.alias in named:
            definition = named[window.alias]
            for clause in ("partition_by", "order", "spec", "alias"):
                if clause == "alias" or not window.args.get(clause):
                    window.set(clause, definition.copy().args.get(clause))
    return select


def bind_windows(
    node: Node, values: Sequence[exp.Expr], context: Context
) -> tuple[Node, Callable[[exp.Expr], exp.Expr]]:
    """The node with a column for each window call in the values, and the rewrite of a value to use them."""
    columns: dict[exp.Expr, Column] = {}

    def lift(value: exp.Expr) -> exp.Expr:
        if not columns:
            return value
        lifted = replace_parts(value, lambda part: columns[part].ref if part in columns else None)
        return lifted if lifted == value else lift(lifted)

    # Through a lateral alias, a window can read another's value. The innermost come first.
    while calls := [call for value in values for call in lift(value).find_all(exp.Window) if _is_innermost(call)]:
        node = _with_calls(node, list(dict.fromkeys(calls)), columns, context)
    return node, lift


def _is_innermost(call: exp.Window) -> bool:
    return len(list(call.find_all(exp.Window))) == 1


def _with_calls(node: Node, found: Sequence[exp.Window], columns: dict[exp.Expr, Column], context: Context) -> Node:
    by_partition: dict[frozenset[exp.Expr], list[exp.Window]] = {}
    for call in found:
        if call.alias:
            raise Unsupported(f"the planner cannot resolve the window {call.alias}")
        by_partition.setdefault(frozenset(call.args.get("partition_by") or []), []).append(call)
    for calls in by_partition.values():
        keys = list(dict.fromkeys(calls[0].args.get("partition_by") or []))
        computed = [key for key in keys if not (isinstance(key, exp.Column) and key.name in node.names)]
        node, added = context.binder.extend(node, [("partition", key) for key in computed])
        known = {column.ref: column for column in node.columns} | dict(zip(computed, added, strict=True))
        partition = tuple(known[key] for key in keys)
        items = context.binder.items(node, [(functions.name_of(call.this), call) for call in calls], row_wise=False)
        node = Window(node, partition, tuple(items))
        columns.update({call: column for column, call in items})
    return node
