"""The one SQL builder: a relation is a SELECT tree, with what the planner knows about its rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sqlglot import exp

from streamer.operators.dialect import LIMITING
from streamer.operators.expressions import Column, Item, all_of, null, passed, quoted, sql
from streamer.operators.plan import WEIGHT, Guards, Rescan, any_rows, tally_of
from streamer.operators.storage import decoded


@dataclass(frozen=True)
class Origin:
    """The materialised relation that some rows were only filtered and projected from.

    `columns` maps each column that is a plain copy to the one that it copies.
    """

    relation: str
    columns: Mapping[str, Column]


@dataclass(frozen=True)
class Relation:
    """A multiset of rows, or with a `WEIGHT` column a signed one: a delta."""

    columns: tuple[Column, ...]
    query: exp.Select
    guards: Guards = None
    rescans: tuple[Rescan, ...] = ()
    origin: Origin | None = None
    has_phantoms: bool = False
    """Whether the delta may hold *phantoms*: rows that are in neither the old state nor the new one.

    A join's delta makes them when it pairs a new row of one side with an old row of the other. Each has a twin of the
    opposite weight, so netting removes them. Until then, an expression could raise on one.
    """
    is_open: bool = False
    """Whether the SELECT only passes its FROM's columns on, so that clauses can be added without a subquery."""

    @classmethod
    def table(cls, name: str, fields: Iterable[tuple[Column, str]]) -> Relation:
        """A stored table, with each field read into a column."""
        items = [(column, decoded(exp.Column(this=quoted(field)), column.type)) for column, field in fields]
        query = exp.Select(expressions=_listed(items), from_=exp.From(this=exp.to_table(name)))
        return cls(tuple(column for column, _ in items), query)

    @classmethod
    def materialised(cls, name: str, columns: Sequence[Column]) -> Relation:
        query = exp.Select(expressions=_listed(passed(columns)), from_=exp.From(this=exp.to_table(name)))
        origin = Origin(name, {column.name: column for column in columns})
        return cls(tuple(columns), query, frozenset([name]), origin=origin, is_open=True)

    @classmethod
    def empty(cls, columns: Sequence[Column]) -> Relation:
        items = [(column, null(column.type)) for column in columns]
        query = exp.Select(expressions=_listed(items), where=exp.Where(this=exp.false()))
        return cls(tuple(columns), query, frozenset())

    @property
    def is_signed(self) -> bool:
        return WEIGHT in self.columns

    @property
    def data(self) -> tuple[Column, ...]:
        """The columns other than the weight."""
        return tuple(column for column in self.columns if column != WEIGHT)

    @property
    def step(self) -> str:
        """The name of the step that materialised these rows."""
        assert self.origin is not None, "the rows are not those of a step"
        return self.origin.relation

    def tally(self, name: str) -> str:
        """What the plan calls a tally that was taken when these rows were materialised."""
        return tally_of(self.step, name)

    def select(self, items: Iterable[Item]) -> Relation:
        chosen = list(items)
        origin = self.origin and Origin(
            self.origin.relation,
            {
                column.name: self.origin.columns[value.name]
                for column, value in chosen
                if isinstance(value, exp.Column) and value.name in self.origin.columns
            },
        )
        query = exp.Select(expressions=_listed(chosen), **self._clauses())
        return replace(self, columns=tuple(c for c, _ in chosen), query=query, origin=origin, is_open=False)

    def project(self, items: Iterable[Item]) -> Relation:
        """`select`, with the weight kept if there is one."""
        return self.select([*items, *passed([WEIGHT] if self.is_signed else [])])

    def keep(self, columns: Iterable[Column]) -> Relation:
        wanted = tuple(columns)
        return self if wanted == self.data else self.project(passed(wanted))

    def extend(self, *items: Item) -> Relation:
        return self.select([*passed(self.columns), *items]) if items else self

    def signed(self, sign: int) -> Relation:
        """The rows as a delta, or with a sign of -1 as the delta that undoes them."""
        if not self.is_signed:
            return self.extend((WEIGHT, sql("sign", sign=sign)))
        return self if sign > 0 else self.select([*passed(self.data), (WEIGHT, exp.Neg(this=WEIGHT.ref))])

    def where(self, *conditions: exp.Expr) -> Relation:
        if not conditions:
            return self
        # Conditions stay in their order, since an earlier one may keep a later one from failing.
        clauses = self._clauses()
        before = [clauses["where"].this] if clauses.get("where") else []
        clauses["where"] = exp.Where(this=all_of([*before, *conditions]))
        return replace(self, query=exp.Select(expressions=_listed(passed(self.columns)), **clauses), is_open=True)

    def only_if(self, guards: Guards) -> Relation:
        """These rows if any guard has rows. Otherwise none, and nothing is read."""
        if guards is None:
            return self
        rescans = tuple(replace(rescan, guards=guards) if rescan.guards is None else rescan for rescan in self.rescans)
        return replace(self.where(any_rows(guards)), guards=guards, rescans=rescans)

    def rescanning(self, operator: str, guards: Guards = None) -> Relation:
        return replace(self, rescans=(*self.rescans, Rescan(operator, guards, self.query)))

    def join(self, other: Relation, condition: exp.Expr, kind: str = "INNER") -> Relation:
        """An INNER, LEFT, FULL, SEMI or ANTI join. Where both sides have weights, they multiply."""
        filters = kind in ("SEMI", "ANTI")
        if other.is_signed and filters:
            other = other.select(passed(other.data))
        if self.is_signed and other.is_signed:
            factor = WEIGHT.prefixed("other")
            joined = self.join(other.select([*passed(other.data), (factor, WEIGHT.ref)]), condition, kind)
            return joined.select([*passed(self.data + other.data), (WEIGHT, sql("w * f", w=WEIGHT, f=factor))])
        clauses = self._clauses(keep_where=False)
        join = exp.Join(
            this=other._as_table(),
            on=condition,
            side="LEFT" if filters else None if kind == "INNER" else kind,
            kind=kind if filters else None,
        )
        clauses["joins"] = [*(clauses.get("joins") or []), join]
        columns = self.columns if filters else self.columns + other.columns
        guards = self.guards
        if kind == "FULL":
            guards = _either(self.guards, other.guards)
        elif guards is None and kind in ("INNER", "SEMI"):
            guards = other.guards
        return Relation(
            columns,
            exp.Select(expressions=_listed(passed(columns)), **clauses),
            guards,
            self.rescans + other.rescans,
            has_phantoms=self.has_phantoms or other.has_phantoms,
            is_open=True,
        )

    def group(self, keys: Sequence[exp.Expr], items: Iterable[Item]) -> Relation:
        """One row of items for each value of the keys. With no keys there is one row, whatever the input."""
        chosen = list(items)
        clauses = self._clauses()
        if keys:
            clauses["group"] = exp.Group(expressions=list(keys))
        listed = _listed(chosen) if keys or chosen else [exp.alias_(sql("count(1)"), "_st_unit")]
        return replace(
            self,
            columns=tuple(column for column, _ in chosen),
            query=exp.Select(expressions=listed, **clauses),
            guards=self.guards if keys else None,
            origin=None,
            is_open=False,
        )

    def first(self, order: Sequence[exp.Ordered], limit: int | None, offset: int = 0) -> Relation:
        query = exp.Select(
            expressions=_listed(passed(self.columns)),
            order=exp.Order(expressions=list(order)) if order else None,
            limit=None if limit is None else exp.Limit(expression=exp.convert(limit)),
            offset=exp.Offset(expression=exp.convert(offset)) if offset else None,
            **self._clauses(),
        )
        return replace(self, query=query, is_open=False)

    def generate(self, generator: exp.Expr, columns: Sequence[Column], *, outer: bool = False) -> Relation:
        """Each row beside each of the rows that a generator such as explode() makes of it."""
        names = [exp.to_identifier(column.name) for column in columns]
        alias = exp.TableAlias(this=exp.to_identifier(f"_st_{columns[0].name}"), columns=names)
        query = exp.Select(
            expressions=_listed(passed([*self.columns, *columns])),
            from_=exp.From(this=self._as_table()),
            laterals=[exp.Lateral(this=generator, view=True, outer=outer, alias=alias)],
        )
        return replace(self, columns=(*self.columns, *columns), query=query, origin=None, is_open=False)

    def _clauses(self, *, keep_where: bool = True) -> dict[str, Any]:
        """The FROM, JOIN and WHERE of a SELECT over this relation."""
        arguments = self.query.args
        if self.is_open and (keep_where or not arguments.get("where")):
            return {key: arguments[key] for key in ("from_", "joins", "where") if arguments.get(key)}
        return {"from_": exp.From(this=exp.Subquery(this=self.query))}

    def _as_table(self) -> exp.Expr:
        clauses = self._clauses()
        table: exp.Expr = clauses["from_"].this
        return table if len(clauses) == 1 else exp.Subquery(this=self.query)


def union(parts: Sequence[Relation]) -> Relation:
    """UNION ALL, by column name. The first part gives the columns."""
    if len(parts) == 1:
        return parts[0]
    columns = parts[0].columns
    queries: list[exp.Query] = [
        (part if part.columns == columns and not _is_limited(part) else part.select(passed(columns))).query
        for part in parts
    ]
    stacked = reduce(lambda left, right: exp.Union(this=left, expression=right, distinct=False), queries)
    return Relation(
        columns,
        exp.Select(expressions=_listed(passed(columns)), from_=exp.From(this=exp.Subquery(this=stacked))),
        reduce(_either, (part.guards for part in parts)),
        tuple(rescan for part in parts for rescan in part.rescans),
        has_phantoms=any(part.has_phantoms for part in parts),
        is_open=True,
    )


def stack(parts: Sequence[Relation]) -> Relation:
    """UNION ALL of relations with different columns. Each has NULL in those that it lacks."""
    columns = list(dict.fromkeys(column for part in parts for column in part.columns))
    return union([pad(part, columns) for part in parts])


def pad(relation: Relation, columns: Sequence[Column]) -> Relation:
    """Exactly these columns, with NULL in those that the relation lacks."""
    present = set(relation.columns)
    return relation.select((c, c.ref if c in present else null(c.type)) for c in columns)


def _either(left: Guards, right: Guards) -> Guards:
    return None if left is None or right is None else left | right


def _is_limited(relation: Relation) -> bool:
    return any(map(relation.query.args.get, LIMITING))


def _listed(items: Sequence[Item]) -> list[exp.Expr]:
    """A select list. SQL needs at least one item, even for rows that are only counted."""
    return [
        value if _is_ref(value, column) else exp.Alias(this=value, alias=exp.to_identifier(column.name))
        for column, value in items
    ] or [exp.alias_(exp.convert(1), "_st_unit")]


def _is_ref(value: exp.Expr, column: Column) -> bool:
    # Comparing two trees hashes the whole of each.
    return value is column.ref or (type(value) is exp.Column and value == column.ref)
