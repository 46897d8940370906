"""Keep only the groups that a join can use, where it joins them to a few chosen rows of a table.

SELECT * FROM p JOIN (SELECT k, SUM(x) FROM t GROUP BY k) USING (k) WHERE p.name = 'a'
    ->  ... (SELECT k, SUM(x) FROM t WHERE k IN (SELECT k FROM p WHERE name = 'a') GROUP BY k) ...

The chosen rows are stored too, so that a change to t reads neither p nor a large state. In return, a key that comes
to be chosen reads its own rows of t. So this is done only for a condition that picks literal values (=, IN, LIKE 'a%').
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import permutations

from sqlglot import exp

from streamer.operators import types
from streamer.operators.conditions import can_fail, equalities
from streamer.operators.expressions import Column, Names, all_of, columns_of, passed, split, sql
from streamer.operators.tree import Aggregate, Filter, InnerJoin, MarkJoin, Node, Previous, Project
from streamer.operators.tree.clock import is_timed
from streamer.operators.tree.traversal import expressions_of, plain_scan, shared, walk

Pairs = Sequence[tuple[Column, Column]]


def reduce_groups(root: Node) -> Node:
    names, twice, done = Names("r"), shared(root), dict[Node, Node]()
    for node in walk(root):
        done[node] = made = node.with_inputs([done[child] for child in node.inputs])
        if isinstance(made, InnerJoin):
            done[node] = _reduced_join(made, twice, names)
        twice |= {done[node]} if node in twice else set()
    return done[root]


def _reduced_join(join: InnerJoin, twice: Set[Node], names: Names) -> Node:
    sides, done = list(join.sides), set[int]()
    for one, other in permutations(range(len(sides)), 2):
        pairs = list(_joined_on(join.conditions, sides[one], sides[other]))
        has_few = any(_has_few(join.sides[other], column) for _, column in pairs)
        if one not in done and has_few and _can_be_stored(sides[other]):
            is_stored = sides[other] is not join.sides[other]
            chosen = sides[other] if is_stored else Project(sides[other], (*passed(sides[other].columns),), True)
            if reduced := _reduced(sides[one], pairs, chosen, twice, names):
                sides[one], sides[other] = reduced, chosen
                done.add(one)
    return join.with_inputs(sides)


def _joined_on(conditions: tuple[exp.Expr, ...], one: Node, other: Node) -> Iterator[tuple[Column, Column]]:
    columns = {column.name: column for column in (*one.columns, *other.columns)}
    for pair in equalities(conditions, one.names, other.names):
        if isinstance(pair.given, exp.Column) and isinstance(pair.other, exp.Column) and not pair.null_safe:
            left, right = columns[pair.given.name], columns[pair.other.name]
            if left.type == right.type and left.type.is_plain:
                yield left, right


def _has_few(side: Node, column: Column) -> bool:
    """Whether a side is one table, filtered to literal values directly or through a semi join on this column."""
    if not (isinstance(side, Filter) and isinstance(semi := side.input, MarkJoin)):
        return _is_chosen(side)
    is_on_it = any(key == column for key, _ in _joined_on(tuple(split(semi.condition)), semi.left, semi.right))
    return is_on_it and semi.mark.ref in split(side.condition) and _is_table(semi.left) and _is_chosen(semi.right)


def _can_be_stored(side: Node) -> bool:
    """Whether a side is safe to store. It is then computed even for rows that the join drops, so it must not raise."""
    nodes = walk(side)
    is_safe = not any(is_timed(node) or can_fail(*expressions_of(node)) for node in nodes)
    return is_safe and all(column.type.is_storable for column in side.columns)


def _is_field(node: Node, column: Column) -> bool:
    """Whether a column is one table's own, so that its rows can be found by key."""
    if isinstance(node, Project):
        value = dict(node.items)[column]
        return any(source.ref == value and _is_field(node.input, source) for source in node.input.columns)
    return _is_field(node.input, column) if isinstance(node, Filter) else _is_table(node)


def _is_table(node: Node) -> bool:
    scan = plain_scan(node)
    return scan is not None and not isinstance(scan, Previous)


def _is_chosen(node: Node) -> bool:
    terms = (term for each in walk(node) if isinstance(each, Filter) for term in split(each.condition))
    return _is_table(node) and any(map(_picks, terms))


def _picks(term: exp.Expr) -> bool:
    if isinstance(term, exp.Like):
        return not term.args.get("negate") and term.expression.is_string and term.expression.name[:1].isalnum()
    values = [term.expression] if isinstance(term, exp.EQ) else term.expressions if isinstance(term, exp.In) else []
    return bool(values and columns_of(term)) and all(isinstance(value, exp.Literal) for value in values)


def _reduced(node: Node, pairs: Pairs, chosen: Node, twice: Set[Node], names: Names) -> Node | None:
    """The node, with the aggregate under it reading only the rows that have a partner among the chosen."""
    if node in twice or not pairs:
        return None
    if isinstance(node, Aggregate) and (
        keyed := [(key, value) for key, value in pairs if key in node.keys and _is_field(node.input, key)]
    ):
        copies = [(names.column(value.name, value.type), value.ref) for _, value in keyed]
        condition = all_of(sql("a = b", a=key, b=copy) for (key, _), (copy, _) in zip(keyed, copies, strict=True))
        mark = names.column("chosen", types.BOOLEAN)
        return replace(
            node, input=Filter(MarkJoin(node.input, Project(chosen, tuple(copies)), condition, mark), mark.ref)
        )
    if not isinstance(node, (Filter, Project)):
        return None
    values = dict(node.items if isinstance(node, Project) else passed(node.columns))
    below = [
        (c, partner)
        for column, partner in pairs
        for c in node.input.columns
        if (c.ref, c.type) == (values[column], column.type)
    ]
    reduced = _reduced(node.input, below, chosen, twice, names)
    return reduced and node.with_inputs([reduced])
