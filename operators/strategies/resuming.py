"""Resumes running window calls, such as a cumulative sum, from the last stored row before a change.

That row is put first as a *seed*, with its stored result as its argument. A float sum then adds in the same
order that a recompute does.
"""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import Column, call, cast, passed, sql
from streamer.operators.functions import name_of
from streamer.operators.planner.relation import Relation, stack
from streamer.operators.strategies.frames import RANKS, Frames
from streamer.operators.strategies.layout import Layout
from streamer.operators.tree import Window

_IS_SEED, _PEERS, _FROM_END = (
    Column("_st_is_seed", types.BOOLEAN),
    Column("_st_peers", types.BIGINT),
    Column("_st_from_end", types.INT),
)


def over(function: exp.Expr, partition: Sequence[exp.Expr], *order: exp.Ordered) -> exp.Expr:
    return exp.Window(
        this=function,
        partition_by=list(partition),
        order=exp.Order(expressions=list(order)) if order else None,
        over="OVER",
    )


def sort_columns(node: Window, frames: Frames) -> list[Column] | None:
    """None unless each term of the order is a column."""
    known = {column.ref: column for column in node.input.columns}
    return [known[term.this] for term in frames.order] if all(term.this in known for term in frames.order) else None


def resumed(node: Window, frames: Frames, layout: Layout, rows: Relation, earlier: Relation) -> Relation:
    """The rows with their running calls. `earlier` has stored rows, up to just before these in each partition."""
    keys, places = (
        [key.ref for key in node.partition],
        list(dict.fromkeys([*node.partition, *(sort_columns(node, frames) or ())])),
    )
    stored = [(column.prefixed("seed"), layout.carrier(column).ref) for column, _ in frames.running]
    earlier = earlier.select([*((column, layout.carrier(column).ref) for column in places), *stored])
    backwards = [
        exp.Ordered(
            this=term.this, desc=not term.args.get("desc") or None, nulls_first=not term.args.get("nulls_first")
        )
        for term in frames.order
    ]
    seeds = earlier.extend(
        (_FROM_END, over(call("row_number"), keys, *backwards)),
        (_PEERS, over(sql("count(1)"), [column.ref for column in places])),
        (_IS_SEED, exp.true()),
    )
    both = stack([rows.extend((_IS_SEED, exp.false())), seeds.where(sql("n = 1", n=_FROM_END))])
    values = [(column, cast(_from_seed(column, original, keys), column.type)) for column, original in frames.running]
    return (
        both.extend(*values).where(exp.Not(this=_IS_SEED.ref)).select(passed([*rows.columns, *(c for c, _ in values)]))
    )


def _from_seed(column: Column, original: exp.Expr, keys: Sequence[exp.Expr]) -> exp.Expr:
    name, seed = name_of(original.this), column.prefixed("seed")
    if name in RANKS:
        passed_over = sql("s + n - 2" if name == "rank" else "s - 1", s=seed, n=_PEERS)
        return sql("own + coalesce(more, 0)", own=original, more=over(call("max", passed_over), keys))
    (argument,) = original.this.expressions
    if name == "count":
        is_counted = exp.true() if isinstance(argument, exp.Star) else sql("x IS NOT NULL", x=argument)
        name, argument = "sum", sql("CASE WHEN c THEN 1 ELSE 0 END", c=is_counted)
    value = sql("CASE WHEN is_seed THEN s ELSE x END", is_seed=_IS_SEED, s=seed, x=cast(argument, column.type))
    window = exp.Window()
    window.args = original.args | {"this": call(name, value)}
    return window
