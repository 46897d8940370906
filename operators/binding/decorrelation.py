"""Decorrelation: turns a correlated subquery into one join, in place of a run for each outer row.

An incremental plan has delta rules for joins and none for nested loops, so every parameter (a reference to the outer
query) has to be pulled up out of the subquery and into a join condition.

Conditions on parameters rise to the top. An equality rises through an aggregate as one more key, and through
a window or a LIMIT as one more partition key:

    (SELECT max(x) FROM u WHERE u.k = t.k)  ->  LEFT JOIN (SELECT k, max(x) FROM u GROUP BY k) u ON u.k = t.k

What cannot rise is joined to the domain, the distinct outer values, which leaves only equalities:

    (SELECT max(x) FROM u WHERE u.k < t.k)
        ->  LEFT JOIN (SELECT d.k, max(x) FROM (SELECT DISTINCT k FROM t) d JOIN u ON u.k < d.k GROUP BY d.k) u
            ON u.k <=> t.k
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import singledispatchmethod

from sqlglot import exp

from streamer.operators.binding.binder import Binder
from streamer.operators.binding.cardinality import value_over_no_rows
from streamer.operators.binding.domain import Domain
from streamer.operators.binding.pulled import Pulled, extended
from streamer.operators.conditions import Equality, equalities, terms_of
from streamer.operators.errors import Unsupported
from streamer.operators.exactness import identical
from streamer.operators.expressions import Column, Item, all_of, call, columns_of, passed, split, sql, substitute
from streamer.operators.tree import (
    Aggregate,
    Filter,
    Generate,
    InnerJoin,
    MarkJoin,
    Node,
    OuterJoin,
    Project,
    TopK,
    Union,
    Window,
)
from streamer.operators.tree.traversal import walk
from streamer.operators.types import Kind, Type


def decorrelate(subquery: Node, outer: Node, arguments: Sequence[Item], binder: Binder) -> Pulled:
    """The subquery, ready to be joined to the outer rows. `arguments` give its parameters over their columns."""
    return _Puller(subquery, outer, arguments, binder).pull(subquery).given(arguments)


class _Puller:
    """Pulls the parameters up through one subquery, with a rule for each kind of operator."""

    def __init__(self, subquery: Node, outer: Node, arguments: Sequence[Item], binder: Binder) -> None:
        self._binder = binder
        self._names = binder.names
        self._parameters = {column.name: column for column, _ in arguments}
        self._domain = Domain(outer, arguments, binder.names)
        self._done: dict[Node, Pulled] = {}
        self._free: dict[Node, set[str]] = {}
        for node in walk(subquery):
            read = node.reads(node.names) & self._parameters.keys()
            self._free[node] = read.union(*(self._free[child] for child in node.inputs))

    def pull(self, node: Node) -> Pulled:
        if node not in self._done:
            self._done[node] = self._through(node) if self._free[node] else Pulled(node)
        return self._done[node]

    @singledispatchmethod
    def _through(self, node: Node) -> Pulled:
        raise Unsupported("a recursive query that reads the query round it is not maintained incrementally")

    @_through.register
    def _filter(self, node: Filter) -> Pulled:
        rows = self.pull(node.input)
        condition = substitute(node.condition, rows.deferred)
        if rows.presence is not None:
            return replace(rows, presence=all_of([*split(rows.presence), condition]))
        return self._where(rows, terms_of(condition))

    @_through.register
    def _project(self, node: Project) -> Pulled:
        rows = self.pull(node.input)
        items = [(column, substitute(value, rows.deferred)) for column, value in node.items]
        if rows.presence is not None:
            return replace(rows, deferred=tuple(items))
        deferred = tuple(item for item in items if self._used(item[1]))
        read = columns_of(*rows.conditions, *(value for _, value in deferred))
        # What only passes through gets a new name, or two readers of one CTE would have columns in common.
        copies = {column: self._copy(column) for column in rows.node.columns if column.name in read}
        kept = [item for item in items if not self._used(item[1])]
        projected = Project(rows.node, (*kept, *((copy, column.ref) for column, copy in copies.items())))
        return Pulled(projected, rows.conditions, deferred).given(_references(copies))

    @_through.register
    def _inner_join(self, node: InnerJoin) -> Pulled:
        sides = [self._unpadded(side) for side in node.sides]
        conditions = tuple(condition for side in sides for condition in side.conditions)
        deferred = tuple(item for side in sides for item in side.deferred)
        # Sides that each equal a parameter equal each other, which keeps their join from being a cross join.
        fixed = [self._fixed(side) for side in sides]
        links = [identical(a[p], b[p]) for n, a in enumerate(fixed) for b in fixed[n + 1 :] for p in a if p in b]
        rows = Pulled(InnerJoin(tuple(side.node for side in sides), tuple(links)), conditions, deferred)
        return self._where(rows, [substitute(condition, deferred) for condition in node.conditions])

    @_through.register
    def _mark_join(self, node: MarkJoin) -> Pulled:
        left, values, condition = self._left_side(node.left, node.condition, self._free[node.right])
        joined, mark = self.pull(node.right).given(values).mark_join(left.node, condition, self._names)
        return replace(left, node=extended(joined, [(node.mark, mark)]))

    @_through.register
    def _outer_join(self, node: OuterJoin) -> Pulled:
        if node.is_full:
            return self._full_join(node)
        left, values, condition = self._left_side(node.left, node.condition, self._free[node.right])
        joined, items = self.pull(node.right).given(values).left_join(left.node, condition, self._names)
        return replace(left, node=extended(joined, items))

    def _full_join(self, node: OuterJoin) -> Pulled:
        (left, of_left), (right, of_right) = (
            self._over_domain(self.pull(side), self._free[node]) for side in node.inputs
        )
        terms = [
            *(identical(of_left[p], of_right[p]) for p in of_left),
            substitute(node.condition, _references(of_left)),
        ]
        merged = {p: self._copy(p) for p in of_left}
        items = [(merged[p], call("coalesce", of_left[p], of_right[p])) for p in of_left]
        return _standing_for(extended(OuterJoin(left, right, all_of(terms), is_full=True), items), merged)

    @_through.register
    def _generate(self, node: Generate) -> Pulled:
        rows, _, generator = self._left_side(node.input, node.generator, set())
        return replace(rows, node=replace(node, input=rows.node, generator=generator))

    @_through.register
    def _union(self, node: Union) -> Pulled:
        closed = [self._closed(self.pull(branch), self._free[node]) for branch in node.branches]
        common = {p: self._copy(p) for p in closed[0][1]}
        branches = [
            Project(rows.node, (*passed(node.outputs), *((common[p], columns[p].ref) for p in common)))
            for rows, columns in closed
        ]
        return _standing_for(Union(tuple(branches), (*node.outputs, *common.values())), common)

    @_through.register
    def _aggregate(self, node: Aggregate) -> Pulled:
        rows, read = self.pull(node.input), node.reads(node.names)
        rows = replace(rows, deferred=tuple(item for item in rows.deferred if item[0].name in read))
        rows, keys, calls = self._keyed(rows, node.calls)
        if node.keys:
            return replace(rows, node=Aggregate(rows.node, (*node.keys, *keys), calls))
        stored = tuple((self._copy(column), value) for column, value in calls)
        deferred = tuple((column, value_over_no_rows(*item)) for (column, _), item in zip(calls, stored, strict=True))
        return Pulled(Aggregate(rows.node, keys, stored), rows.conditions, deferred, exp.true())

    @_through.register
    def _window(self, node: Window) -> Pulled:
        rows, keys, calls = self._keyed(self.pull(node.input), node.calls)
        calls = tuple((column, _partitioned(value, keys)) for column, value in calls)
        return self._where(replace(rows, node=Window(rows.node, (*node.partition, *keys), calls)), node.conditions)

    @_through.register
    def _top_k(self, node: TopK) -> Pulled:
        source, end = node.input, None if node.limit is None else node.limit + node.offset
        if isinstance(source, TopK) and (source.order, source.limit, source.offset) == (node.order, end, 0):
            source = source.input
        rows, keys, _ = self._keyed(self.pull(source), ())
        if not keys:
            top = rows.node if source is node.input else node.input.with_inputs([rows.node])
            return replace(rows, node=node.with_inputs([top]))
        order = [key.ordered for key in node.order] or [exp.Ordered(this=keys[0].ref, nulls_first=True)]
        number = exp.Window(this=call("row_number"), order=exp.Order(expressions=order), over="OVER")
        (item,) = self._binder.items(rows.node, [("position", _partitioned(number, keys))], row_wise=False)
        page = [] if end is None else [sql("n <= last", n=item[0], last=end)]
        page += [sql("n > skipped", n=item[0], skipped=node.offset)] if node.offset else []
        return replace(rows, node=Window(rows.node, keys, (item,), tuple(page)))

    def _where(self, rows: Pulled, terms: Sequence[exp.Expr]) -> Pulled:
        local = [term for term in terms if not self._used(term)]
        conditions = (*rows.conditions, *(term for term in terms if self._used(term)))
        return replace(rows, node=Filter(rows.node, all_of(local)) if local else rows.node, conditions=conditions)

    def _unpadded(self, node: Node) -> Pulled:
        """Pull a node so that it has no `presence`: any row that an empty aggregate would give is really there."""
        rows = self.pull(node)
        return rows if rows.presence is None else self._closed(rows, set())[0]

    def _left_side(self, node: Node, value: exp.Expr, wanted: Set[str]) -> tuple[Pulled, list[Item], exp.Expr]:
        """Pull the input of a join or a generator so that `value` can be computed over it without parameters.

        Gives the rows, the columns that replace the parameters, and the value in terms of those.
        """
        rows = self._unpadded(node)
        inlined = substitute(value, rows.deferred)
        if not wanted and not self._used(inlined):
            return rows, [], inlined
        rows, columns = self._closed(rows, self._used(value) | wanted)
        return rows, _references(columns), substitute(value, _references(columns))

    def _keyed(self, rows: Pulled, calls: Sequence[Item]) -> tuple[Pulled, tuple[Column, ...], tuple[Item, ...]]:
        """Turn the correlation into grouping keys, so that each outer row matches one group.

        Gives the rows, the new keys, and the calls rewritten over the rows.
        """
        wanted = self._used(*(value for _, value in calls))
        is_open = wanted or rows.deferred or rows.presence is not None
        if is_open or any(columns_of(c) != self._used(c) and not self._key(c) for c in rows.conditions):
            rows, columns = self._closed(rows, wanted)
            calls = [(column, substitute(value, _references(columns))) for column, value in calls]
        conditions, keys = [], []
        for condition in rows.conditions:
            if pair := self._key(condition):
                key = self._names.column("key", self._binder.type_of(pair.other))
                keys.append((key, pair.other))
                condition = type(condition)(this=pair.given, expression=key.ref)
            conditions.append(condition)
        return Pulled(extended(rows.node, keys), tuple(conditions)), tuple(key for key, _ in keys), tuple(calls)

    def _key(self, condition: exp.Expr) -> Equality | None:
        inner = columns_of(condition) - self._parameters.keys()
        for pair in equalities([condition], set(self._parameters), inner):
            if _matches_one_group(self._binder.type_of(pair.given), self._binder.type_of(pair.other)):
                return pair
        return None

    def _fixed(self, rows: Pulled) -> dict[Column, Column]:
        """For each parameter that the conditions make the same value as a column, that column."""
        columns = {column.name: column for column in rows.node.columns}
        pairs = [
            (self._parameters[pair.given.name], columns[pair.other.name])
            for pair in equalities(rows.conditions, set(self._parameters), set(columns))
            if isinstance(pair.given, exp.Column) and isinstance(pair.other, exp.Column)
        ]
        return {
            parameter: column
            for parameter, column in pairs
            if parameter.type == column.type and parameter.type.is_plain
        }

    def _closed(self, rows: Pulled, wanted: Set[str]) -> tuple[Pulled, dict[Column, Column]]:
        """Replace the parameters by columns, joining to the domain if need be, so that only equalities remain.

        Gives the rows, and the column for each parameter that they read or that is `wanted`.
        """
        values = (value for _, value in rows.deferred)
        wanted = self._used(*rows.conditions, *values, rows.presence or exp.true()) | wanted or set(self._parameters)
        fixed = self._fixed(rows)
        if rows.presence is not None or wanted != {parameter.name for parameter in fixed}:
            node, columns = self._over_domain(rows, wanted)
            return _standing_for(node, columns), columns
        # `k = k` remains of the condition that fixed k, and keeps out the NULLs that `<=>` would let in.
        given = rows.given(_references(fixed))
        return _standing_for(extended(Filter(rows.node, all_of(given.conditions)), given.deferred), fixed), fixed

    def _over_domain(self, rows: Pulled, wanted: Set[str]) -> tuple[Node, dict[Column, Column]]:
        domain, columns = self._domain.rows(wanted)
        return extended(*rows.given(_references(columns)).inner_join(domain, exp.true())), columns

    def _used(self, *values: exp.Expr) -> set[str]:
        return columns_of(*values) & self._parameters.keys()

    def _copy(self, column: Column) -> Column:
        return self._names.column(column.name, column.type)


def _standing_for(node: Node, columns: dict[Column, Column]) -> Pulled:
    """The rows with one condition for each parameter: that it is identical to its column."""
    return Pulled(node, tuple(identical(parameter, column) for parameter, column in columns.items()))


def _references(columns: dict[Column, Column]) -> list[Item]:
    return [(old, new.ref) for old, new in columns.items()]


def _partitioned(window: exp.Expr, keys: Iterable[Column]) -> exp.Expr:
    copy = window.copy()
    copy.set("partition_by", [*(copy.args.get("partition_by") or []), *(key.ref for key in keys)])
    return copy


def _matches_one_group(outer: Type, inner: Type) -> bool:
    """Under a coercion, one value can equal several that differ from each other: 1 equals both '1' and '01'."""
    if outer == inner:
        return inner.has_equality
    if not {outer.kind, inner.kind} <= {Kind.INTEGER, Kind.DECIMAL}:
        return False
    digits = max(20 if type.kind is Kind.INTEGER else type.precision - type.scale for type in (outer, inner))
    return digits + max(outer.scale, inner.scale) <= 38
