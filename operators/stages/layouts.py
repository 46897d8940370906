"""Layout hashes, which let a stored table be kept when a new release plans the same query differently.

A layout describes what a stage's table holds, and does not depend on how the planner computes it.

Each column is described by what it is made of, down to the tables' fields, and the rows by the tables and conditions
that choose them. The planner's names, its projections, the place of a condition within the stage, the order of a
join's sides and the spelling of the SQL all drop out:

    SELECT g, sum(y) FROM (SELECT g, x + 1 AS y FROM t) WHERE g > 0 GROUP BY g
    SELECT g, sum(x + 1) FROM (SELECT g, x FROM t WHERE g > 0) GROUP BY g

Two plans of one query with the same layout keep the same state. Two that keep the same state may still differ in
layout, which costs one recompute.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatchmethod

from sqlglot import exp

from streamer.operators.conditions import terms_of
from streamer.operators.expressions import Column, Item
from streamer.operators.tree import (
    Aggregate,
    Constant,
    Expand,
    Filter,
    Generate,
    InnerJoin,
    MarkJoin,
    Node,
    OuterJoin,
    Previous,
    Project,
    Recursion,
    Scan,
    TopK,
    Union,
    Window,
)
from streamer.operators.tree.traversal import walk

States = Mapping[str, tuple[str, Sequence[str]]]
"""By name, each earlier stage's layout and the names of its fields."""

_FLAGS = ("this", "desc", "nulls_first", "negate")


def hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def contents(root: Node, states: States) -> str:
    """A hash of the rows of a tree, and of its columns in their order."""
    found = _Describer(states).describe(root)
    return hashed(sorted(found.rows), [found.columns[column.name] for column in root.columns])


@dataclass(frozen=True)
class _Contents:
    """A relation described by hashes: of what selects its rows, and of each column's value."""

    rows: tuple[str, ...]
    """What chooses the rows, in no order."""
    columns: Mapping[str, str]

    def value(self, value: exp.Expr) -> str:
        if isinstance(value, exp.Column):
            # A helper that no operator makes, such as a recursion's level, has a fixed name.
            return self.columns.get(value.name, value.name)
        if isinstance(value, exp.Paren):
            return self.value(value.this)
        attributes = [(key, str(part)) for key, part in sorted(value.args.items()) if _is_meant(key, part)]
        parts = sorted(value.iter_expressions(), key=lambda part: _place(value, part))
        return hashed(
            value.key, attributes, [self.value(part) for part in parts if not isinstance(part, exp.TableAlias)]
        )

    def where(self, *conditions: exp.Expr) -> _Contents:
        terms = {self.value(term) for condition in conditions for term in terms_of(condition) if term != exp.true()}
        return _Contents((*self.rows, *terms.difference(self.rows)), self.columns)

    def beside(self, other: _Contents) -> _Contents:
        return _Contents(self.rows + other.rows, {**self.columns, **other.columns})

    def extended(self, items: Iterable[Item]) -> dict[str, str]:
        return {**self.columns, **{column.name: self.value(value) for column, value in items}}

    def of(self, columns: Iterable[Column]) -> list[str]:
        return [self.columns[column.name] for column in columns]

    def under(self, *operator: object) -> _Contents:
        """The description above an operator that no condition or value can be moved through."""
        rows = hashed(sorted(self.rows), *operator)
        return _Contents((rows,), {name: hashed(rows, value) for name, value in self.columns.items()})


def _is_meant(key: str, part: object) -> bool:
    """Whether a syntax node's attribute belongs in the hash. Flags outside `_FLAGS` vary with sqlglot's version."""
    is_scalar = part is not None and not isinstance(part, (exp.Expr, list))
    return is_scalar and (not isinstance(part, bool) or (part and key in _FLAGS))


def _place(parent: exp.Expr, part: exp.Expr) -> str:
    """The argument of `parent` that holds a part. Subtrees are shared, so the part's `arg_key` cannot be trusted."""
    holders = ((key, argument if isinstance(argument, list) else [argument]) for key, argument in parent.args.items())
    return next(key for key, parts in holders if any(each is part for each in parts))


class _Describer:
    """Computes the `_Contents` of each node of a tree, with a rule for each kind of operator."""

    def __init__(self, states: States) -> None:
        self._states = states
        self._scans: Counter[str] = Counter()

    def describe(self, root: Node) -> _Contents:
        done: dict[Node, _Contents] = {}
        for node in walk(root):
            done[node] = self._of(node, *(done[child] for child in node.inputs))
        return done[root]

    @singledispatchmethod
    def _of(self, node: Node, *inputs: _Contents) -> _Contents:
        raise NotImplementedError(node.label)

    @_of.register
    def _scan(self, node: Scan) -> _Contents:
        source, names = self._states.get(node.source, (node.source, ()))
        if isinstance(node, Previous):
            source, names = "previous", [name for _, name in node.fields]
        self._scans[source] += 1
        table = hashed(source, self._scans[source])
        fields = {c.name: hashed(table, names.index(name) if names else name, c.type.sql) for c, name in node.fields}
        return _Contents((table,), fields)

    @_of.register
    def _constant(self, node: Constant) -> _Contents:
        table = _Contents((), {}).value(node.query)
        return _Contents((table,), {column.name: hashed(table, n) for n, column in enumerate(node.columns)})

    @_of.register
    def _filter(self, node: Filter, rows: _Contents) -> _Contents:
        return rows.where(node.condition)

    @_of.register
    def _project(self, node: Project, rows: _Contents) -> _Contents:
        return _Contents(rows.rows, {column.name: rows.value(value) for column, value in node.items})

    @_of.register
    def _generate(self, node: Generate, rows: _Contents) -> _Contents:
        made = hashed(rows.value(node.generator), node.is_outer)
        rows = rows.beside(_Contents((made,), {column.name: hashed(made, n) for n, column in enumerate(node.outputs)}))
        return _Contents(rows.rows, rows.extended(node.masked if isinstance(node, Expand) else ()))

    @_of.register
    def _inner_join(self, node: InnerJoin, first: _Contents, *others: _Contents) -> _Contents:
        for other in others:
            first = first.beside(other)
        return first.where(*node.conditions)

    @_of.register
    def _outer_join(self, node: OuterJoin, left: _Contents, right: _Contents) -> _Contents:
        matches = _matches(left, right, node.condition)
        return (left.under("full") if node.is_full else left).beside(_Contents(matches, right.columns).under("padded"))

    @_of.register
    def _mark_join(self, node: MarkJoin, left: _Contents, right: _Contents) -> _Contents:
        mark = hashed("any", sorted(_matches(left, right, node.condition)))
        return _Contents(left.rows, {**left.columns, node.mark.name: mark})

    @_of.register
    def _union(self, node: Union, *branches: _Contents) -> _Contents:
        return _stacked(node.columns, branches).under("union")

    @_of.register
    def _recursion(self, node: Recursion, *parts: _Contents) -> _Contents:
        return _stacked(node.columns, parts).under("recursion", node.is_distinct)

    @_of.register
    def _aggregate(self, node: Aggregate, rows: _Contents) -> _Contents:
        return _Contents(rows.rows, rows.extended(node.calls)).under("groups", sorted(rows.of(node.keys)))

    @_of.register
    def _window(self, node: Window, rows: _Contents) -> _Contents:
        partitions = _Contents(rows.rows, rows.extended(node.calls)).under("window", sorted(rows.of(node.partition)))
        return partitions.where(*node.conditions)

    @_of.register
    def _top(self, node: TopK, rows: _Contents) -> _Contents:
        return rows.under("top", [rows.value(key.ordered) for key in node.order], node.limit, node.offset)


def _matches(left: _Contents, right: _Contents, condition: exp.Expr) -> tuple[str, ...]:
    return _Contents(right.rows, {**left.columns, **right.columns}).where(condition).rows


def _stacked(columns: Sequence[Column], parts: Sequence[_Contents]) -> _Contents:
    rows = hashed([sorted(part.rows) for part in parts])
    return _Contents(
        (rows,), {column.name: hashed([part.columns[column.name] for part in parts]) for column in columns}
    )
