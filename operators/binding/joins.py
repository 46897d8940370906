"""One JOIN of two bound relations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from streamer.operators import types
from streamer.operators.binding.context import Context
from streamer.operators.binding.decorrelation import decorrelate
from streamer.operators.binding.padding import padded
from streamer.operators.binding.pulled import extended
from streamer.operators.binding.scalars import bind_scalar
from streamer.operators.binding.scope import Bound, Entry, Scope
from streamer.operators.binding.subqueries import calls_in
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Item, all_of, call, columns_of, split
from streamer.operators.tree import Filter, InnerJoin, MarkJoin, Node, OuterJoin


def bind_join(left: Bound, right: Bound, join: exp.Join, context: Context, arguments: Sequence[Item] = ()) -> Bound:
    """Join two bound relations. `arguments` are what a LATERAL right side reads of the left."""
    binder, both = context.binder, Scope(left.scope.entries + right.scope.entries)
    pairs = _shared_columns(left.scope, right.scope, join)
    named = [exp.EQ(this=of_left.column.ref, expression=of_right.column.ref) for of_left, of_right in pairs]
    conditions = [padded(equality, equality, binder.widths) for equality in named]
    if on := join.args.get("on"):
        conditions += split(bind_scalar(on, both, context))
    is_filter = join.kind in ("SEMI", "ANTI")
    # The ON of an inner join is a WHERE, in which a subquery can read both sides.
    later = [] if join.side or is_filter else [term for term in conditions if any(calls_in(term))]
    left_node, right_node, condition = _with_subqueries(
        left.node, right.node, [c for c in conditions if c not in later], context
    )
    node: Node = InnerJoin((left_node, right_node), tuple(split(condition)))
    binder.items(node, [("on", condition)])
    if is_filter:
        mark = binder.names.column("matched", types.BOOLEAN)
        keep = mark.ref if join.kind == "SEMI" else exp.Not(this=mark.ref)
        # Spark moves USING columns to the front here too.
        leading = [entry for entry, _ in pairs]
        scope = Scope((*leading, *(entry for entry in left.scope.entries if entry not in leading)))
        return Bound(Filter(MarkJoin(left_node, right_node, condition, mark), keep), scope)
    if arguments:
        rows = decorrelate(right_node, left_node, arguments, binder)
        if join.side:
            node = extended(*rows.left_join(left_node, condition, binder.names))
        else:
            node = extended(*rows.inner_join(left_node, condition))
    elif join.side == "RIGHT":
        node = OuterJoin(right_node, left_node, condition, is_full=False)
    elif join.side:
        node = OuterJoin(left_node, right_node, condition, is_full=join.side == "FULL")
    joined = Bound(context.subqueries.filter(node, all_of(later)), both)
    return _merged(joined, pairs, join.side, context) if pairs else joined


def _with_subqueries(
    left: Node, right: Node, terms: Sequence[exp.Expr], context: Context
) -> tuple[Node, Node, exp.Expr]:
    """The two sides, each joined to the subqueries that read it, and the condition over them."""
    condition = all_of(terms)
    while found := next(calls_in(condition), None):
        used = columns_of(found)
        if used & left.names and used & right.names:
            raise Unsupported("a subquery in ON that reads both sides of an outer join is not maintained incrementally")
        if used & right.names:
            right, lift = context.subqueries.attach(right, [found])
        else:
            left, lift = context.subqueries.attach(left, [found])
        condition = lift(condition)
    return left, right, condition


def _shared_columns(left: Scope, right: Scope, join: exp.Join) -> list[tuple[Entry, Entry]]:
    """The columns that USING names, or that a NATURAL join finds on both sides."""
    if join.method not in ("", "NATURAL"):
        raise Unsupported(f"{join.method} JOIN is not maintained incrementally")
    names = [name.name for name in join.args.get("using") or []]
    if join.method and not all(entry.name for entry in (*left.visible, *right.visible)):
        raise Unsupported("a NATURAL join of a column with no alias is not maintained incrementally")
    if join.method:
        names = [
            of_left.name
            for of_left in left.visible
            if any(of_right.is_called(of_left.name) for of_right in right.visible)
        ]
    found = [[entry for entry in (*left.visible, *right.visible) if entry.is_called(name)] for name in names]
    if any(len(entries) != 2 for entries in found):
        raise Unsupported("the planner finds a USING or NATURAL column ambiguous")
    return [(of_left, of_right) for of_left, of_right in found]


def _merged(joined: Bound, pairs: Sequence[tuple[Entry, Entry]], side: str, context: Context) -> Bound:
    """Each pair of shared columns becomes one, at the front."""
    node, columns = joined.node, [(of_right if side == "RIGHT" else of_left).column for of_left, of_right in pairs]
    if side == "FULL":
        values = [(of_left.name, call("coalesce", of_left.column, of_right.column)) for of_left, of_right in pairs]
        node, columns = context.binder.extend(node, values)
    merged = [Entry(of_left.name, column) for (of_left, _), column in zip(pairs, columns, strict=True)]
    copies = {entry for pair in pairs for entry in pair}
    rest = [replace(entry, is_hidden=True) if entry in copies else entry for entry in joined.scope.entries]
    return Bound(node, Scope((*merged, *rest)))
