"""Changing the columns of a query that is already translated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres.casts import coerce
from streamer.operators.lowering.postgres.parser import name_of
from streamer.operators.lowering.postgres.scope import Named, Rows, Scope, select_list
from streamer.operators.lowering.postgres.values import Value
from streamer.operators.lowering.syntax import derived, select
from streamer.operators.types import Type


def wrapped(rows: Rows, scope: Scope) -> Rows:
    """`SELECT every column FROM (rows)`."""
    alias = scope.statement.alias("_rows")
    outputs = rows.seen_as(alias)
    return Rows(select(select_list(outputs), derived(rows.tree, alias)), outputs)


def coerced(rows: Rows, wanted: Sequence[Type], scope: Scope, change: Callable[[Value, Type], Value] = coerce) -> Rows:
    if len(rows.outputs) != len(wanted):
        raise Untranslatable("the two sides of a set operation have different numbers of columns")
    values = [change(output.value, type) for output, type in zip(rows.outputs, wanted, strict=True)]
    if all(value.tree == output.value.tree for value, output in zip(values, rows.outputs, strict=True)):
        return rows
    if not isinstance(rows.tree, exp.Select):
        return coerced(wrapped(rows, scope), wanted, scope, change)
    for item, value in zip(rows.tree.selects, values, strict=True):
        item.set("this", value.tree.copy())
    return replace(rows, outputs=[replace(old, value=new) for old, new in zip(rows.outputs, values, strict=True)])


def renamed(columns: Sequence[Named], alias: exp.Expr | None) -> list[Named]:
    """The columns under an alias such as `t(a, b)`, which may name only the first few."""
    names = [name_of(name) for name in (alias.args.get("columns") or [] if alias else [])]
    if len(names) > len(columns) or (alias and alias.find(exp.ColumnDef)):
        raise Untranslatable(f"the column list of {alias and alias.name} does not fit its table")
    return [
        *(replace(old, name=name, is_stored=False) for name, old in zip(names, columns, strict=False)),
        *columns[len(names) :],
    ]
