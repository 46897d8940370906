"""Window calls. Those that share a partitioning become one operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlglot import exp

from operators import functions
from operators.binding.scope import Context
from operators.errors import Unsupported
from operators.expressions import Column, replace
from operators.tree import Node, Window
from operators.types import Kind


def inline_named_windows(select: exp.Select) -> exp.Select:
    """The SELECT with each `OVER w` spelled out."""
    named = {window.name.lower(): window for window in select.args.get("windows") or []}
    if not named:
        return select
    select = select.copy()
    select.set("windows", None)
    for window in select.find_all(exp.Window):
        while window.parent_select is select and window.alias.lower() in named:
            definition = named[window.alias.lower()]
            for clause in ("partition_by", "order", "spec", "alias"):
                if clause == "alias" or not window.args.get(clause):
                    window.set(clause, definition.copy().args.get(clause))
    return select


def bind_windows(
    node: Node, values: Sequence[exp.Expr], context: Context
) -> tuple[Node, Callable[[exp.Expr], exp.Expr]]:
    """The node with a column for each window call in the values, and the rewrite of a value to use them."""
    by_partition: dict[frozenset[exp.Expr], list[exp.Window]] = {}
    for call in dict.fromkeys(found for value in values for found in value.find_all(exp.Window)):
        if call.alias or len(list(call.find_all(exp.Window))) > 1:
            raise Unsupported("a window over another window's value is not maintained incrementally")
        by_partition.setdefault(frozenset(call.args.get("partition_by") or []), []).append(call)
    columns: dict[exp.Expr, Column] = {}
    for calls in by_partition.values():
        keys = list(dict.fromkeys(calls[0].args.get("partition_by") or []))
        computed = [key for key in keys if not isinstance(key, exp.Column)]
        node, added = context.binder.extend(node, [("partition", key) for key in computed])
        known = {column.ref: column for column in node.columns} | dict(zip(computed, added, strict=True))
        partition = tuple(known[key] for key in keys)
        if any(key.type.contains(Kind.MAP, Kind.VARIANT) for key in partition):
            raise Unsupported("partitioning by a map or a variant is not maintained incrementally")
        items = context.binder.items(node, [(functions.name_of(call.this), call) for call in calls], row_wise=False)
        node = Window(node, partition, tuple(items))
        columns.update({call: column for column, call in items})
    return node, lambda value: replace(value, lambda part: columns[part].ref if part in columns else None)
