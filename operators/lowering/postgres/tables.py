"""The FROM clause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import all_of, quoted
from streamer.operators.lowering.postgres.casts import coerce, unify
from streamer.operators.lowering.postgres.parser import allow_only, name_of, refusal
from streamer.operators.lowering.postgres.rows import renamed
from streamer.operators.lowering.postgres.scope import Named, Scope, column, find
from streamer.operators.lowering.postgres.series import read_series, series_name
from streamer.operators.lowering.postgres.values import Value, apply, make
from streamer.operators.types import BOOLEAN


@dataclass(frozen=True)
class Joined:
    """Tables joined from left to right, and the names that they bring."""

    first: exp.Expr
    joins: Sequence[exp.Join]
    scope: Scope

    def as_one(self) -> exp.Expr:
        if not self.joins:
            return self.first
        if isinstance(self.first, exp.Lateral):
            raise Untranslatable("LATERAL at the start of a nested join has no faithful translation")
        self.first.set("joins", list(self.joins))
        return exp.Subquery(this=self.first)

    def cross(self, other: Joined) -> Joined:
        """Join two items that a comma separates. A comma binds looser than JOIN, which matters for RIGHT and FULL."""
        if any(join.side in ("RIGHT", "FULL") for join in other.joins):
            other = Joined(other.as_one(), [], other.scope)
        joins = [*self.joins, exp.Join(this=other.first, kind="CROSS"), *other.joins]
        return Joined(self.first, joins, self.scope.beside(other.scope))


def read_from(first: exp.Expr, joins: Sequence[exp.Join], empty: Scope, before: Scope) -> Joined:
    """Translate FROM. `empty` sees only enclosing queries; `before` also the tables to the left, for LATERAL."""
    done: Joined | None = None
    current = _item(first, empty, before)
    for join in joins:
        allow_only(join, "this", "on", "using", "side", "kind", "method")
        if not any(value for key, value in join.args.items() if key != "this"):
            done, before = done.cross(current) if done else current, before.beside(current.scope)
            current = _item(join.this, empty, before)
        else:
            current = _join(current, _item(join.this, empty, before.beside(current.scope)), join)
    return done.cross(current) if done else current


def _join(left: Joined, right: Joined, syntax: exp.Join) -> Joined:
    if syntax.kind not in ("", "INNER", "OUTER", "CROSS") or syntax.method not in ("", "NATURAL"):
        raise refusal(syntax)
    scope = left.scope.beside(right.scope)
    condition: exp.Expr | None = None
    if syntax.args.get("on"):
        condition = coerce(scope.value(syntax.args["on"]), BOOLEAN).tree
    elif syntax.kind != "CROSS":
        names = [name_of(name) for name in syntax.args.get("using") or []]
        if syntax.method:
            names = [shared.name for shared in left.scope.columns if find(right.scope.columns, shared.name)]
        condition, columns = _using(names, left.scope.columns, right.scope.columns, syntax.side)
        scope = replace(scope, columns=columns)
    join = exp.Join(this=right.as_one(), side=syntax.side or None, kind=None if condition else "CROSS", on=condition)
    return Joined(left.first, [*left.joins, join], scope)


def _using(
    names: Sequence[str], left: Sequence[Named], right: Sequence[Named], side: str
) -> tuple[exp.Expr, list[Named]]:
    tests, merged, used = [], [], []
    for name in names:
        a, b = find(left, name), find(right, name)
        if a is None or b is None:
            raise Untranslatable(f"the column {name} of USING is not on both sides")
        (x, y), type = unify([a.value, b.value])
        tests.append(make(BOOLEAN, "x = y", x=x, y=y).tree)
        value = apply(type, "coalesce", x, y) if side == "FULL" else y if side == "RIGHT" else x
        merged.append(replace(a, value=value))
        used += [a, b]
    return all_of(tests), [*merged, *(other for other in (*left, *right) if other not in used)]


def _item(syntax: exp.Expr, empty: Scope, before: Scope) -> Joined:
    if joins := syntax.args.get("joins"):
        first = syntax.copy()
        first.set("joins", None)
        return read_from(first, joins, empty, before)
    alias = syntax.args.get("alias")
    inner = syntax.this if isinstance(syntax, (exp.Lateral, exp.Table)) else syntax
    if isinstance(syntax, exp.Subquery) and _is_join(syntax.this):
        allow_only(syntax, "this")
        return _item(syntax.this, empty, before)
    allow_only(syntax, "this", "db", "catalog", "alias", "only", "ordinality", "expressions", "offset")
    is_sorted = False
    if isinstance(inner, (exp.Anonymous, exp.Unnest)):
        name = name_of(alias.this) if alias else series_name(inner)
        offset = inner.args.get("offset")
        tree, columns = read_series(inner, name, before, is_numbered=bool(offset or syntax.args.get("ordinality")))
        if alias and isinstance(offset, exp.Identifier):
            # The parser takes the last name of the column list for that of the ordinality.
            alias = exp.TableAlias(this=alias.this.copy(), columns=[name.copy() for name in (*alias.columns, offset)])
    elif isinstance(inner, (exp.Subquery, exp.Values)):
        is_lateral = isinstance(syntax, exp.Lateral) and bool(before.tables)
        rows = (before if is_lateral else empty).query(inner)
        name = name_of(alias.this) if alias else empty.statement.alias("_unnamed")
        unique_alias = empty.statement.alias(name)
        columns, is_sorted = rows.seen_as(unique_alias), rows.is_sorted
        tree = exp.Subquery(this=rows.tree)
        tree = exp.Lateral(this=tree) if is_lateral else tree
        tree.set("alias", exp.TableAlias(this=quoted(unique_alias)))
    elif isinstance(syntax, exp.Table) and isinstance(inner, exp.Identifier):
        name = name_of(alias.this if alias else inner)
        tree, columns, is_sorted = _named(syntax, empty.statement.alias(name), empty)
    else:
        raise refusal(syntax)
    columns = renamed(columns, alias)
    return Joined(tree, [], replace(empty, tables={name: columns}, columns=columns, reads_sorted_rows=is_sorted))


def _is_join(syntax: exp.Expr) -> bool:
    """Whether parentheses hold joined tables rather than a query."""
    if isinstance(syntax, exp.Subquery):
        return bool(syntax.args.get("joins")) or _is_join(syntax.this)
    return isinstance(syntax, exp.Table)


def _named(syntax: exp.Table, alias: str, scope: Scope) -> tuple[exp.Expr, list[Named], bool]:
    parts = tuple(name_of(part) for part in syntax.parts)
    names = dict(zip(("this", "db", "catalog"), map(quoted, reversed(parts)), strict=False))
    tree = exp.Table(**names, alias=exp.TableAlias(this=quoted(alias)))
    if len(parts) == 1 and (rows := scope.ctes.get(parts[0])):
        return tree, rows.seen_as(alias), rows.is_sorted
    if len(parts) == 1 and parts[0].lower() in map(str.lower, scope.ctes):
        raise Untranslatable(f"the table {parts[0]} differs from a WITH query only in case")
    fields = scope.statement.fields_of(parts) if len(parts) <= 3 else None
    if fields is None:
        raise Untranslatable(f"the table {'.'.join(parts)} does not exist")
    return tree, [Named(f.name, Value(column(alias, f.name), f.type), is_stored=True) for f in fields], False
