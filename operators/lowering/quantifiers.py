"""x op ANY (subquery) and x op ALL (subquery), with SQL's three truth values.

Each form below says only whether the comparison is true, which is all that a filter asks. Elsewhere the value
is `CASE WHEN it is true THEN TRUE WHEN its opposite is true THEN FALSE END`.

    x = ANY (S)   ->  x IN (S)
    x <> ALL (S)  ->  x NOT IN (S)
    x > ANY (S)   ->  x > (SELECT min(v) FROM S)
    x > ALL (S)   ->  x > (SELECT max(v) FROM S), if S has no NULL; or S is empty

Most changes to S leave its extremes alone, and then cost nothing. A correlated S has keys that find the rows
which a change touches, so it needs no stored extremes:

    x > ANY (S)   ->  EXISTS (SELECT 1 FROM S WHERE x > v)
    x > ALL (S)   ->  NOT EXISTS (SELECT 1 FROM S WHERE x > v is not true)
"""

from __future__ import annotations

from dataclasses import dataclass

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import all_of, any_of, call
from streamer.operators.lowering.syntax import derived, innermost_first, select, sql

MAX_NODES = 20_000
"""A subquery is written out up to four times, so nested ones multiply."""

EXTREME = "_quantified_extreme"
"""The column name of each MIN or MAX subquery made here. If it is text, it must not be cast: that changes its order."""

_OPPOSITES: dict[type[exp.Expr], type[exp.Expr]] = {
    exp.EQ: exp.NEQ,
    exp.NEQ: exp.EQ,
    exp.GT: exp.LTE,
    exp.LTE: exp.GT,
    exp.LT: exp.GTE,
    exp.GTE: exp.LT,
}


@dataclass(frozen=True)
class _Comparison:
    """`left operator ANY (rows)`, or ALL. `name` is a fresh alias for the subquery."""

    left: exp.Expr
    operator: type[exp.Expr]
    is_all: bool
    rows: exp.Expr
    name: str

    def opposite(self) -> _Comparison:
        return _Comparison(self.left, _OPPOSITES[self.operator], not self.is_all, self.rows, self.name)

    def against(self, right: exp.Expr) -> exp.Expr:
        return self.operator(this=self.left.copy(), expression=right)

    @property
    def value(self) -> exp.Expr:
        return exp.column(f"{self.name}_value", self.name)

    def over_rows(self, item: exp.Expr, where: exp.Expr | None = None) -> exp.Select:
        return select([item], derived(self.rows.copy(), self.name, [self.value.name]), where)


def quantifiers(root: exp.Expr) -> bool:
    found = 0
    for node in innermost_first(root, *_OPPOSITES):
        if (comparison := _quantified(node, f"_quantified{found}")) is None:
            continue
        if sum(1 for _ in node.walk()) > MAX_NODES:
            raise Untranslatable("ANY and ALL subqueries are nested too deeply")
        while isinstance(node.parent, (exp.Not, exp.Paren)):
            node = node.parent
            comparison = comparison.opposite() if isinstance(node, exp.Not) else comparison
        value = _is_true(comparison)
        if not _only_truth_matters(node):
            value = sql(
                "CASE WHEN yes THEN TRUE WHEN nay THEN FALSE END", yes=value, nay=_is_true(comparison.opposite())
            )
        node.replace(value)
        found += 1
    return bool(found)


def _quantified(node: exp.Expr, name: str) -> _Comparison | None:
    right = node.expression
    # any((SELECT ...)) and some((SELECT ...)) are calls of Spark's own aggregates.
    if isinstance(right, (exp.Any, exp.All)) and isinstance(right.this, exp.Query):
        return _Comparison(node.this, type(node), isinstance(right, exp.All), right.this, name)
    return None


def _only_truth_matters(node: exp.Expr) -> bool:
    while isinstance(node.parent, (exp.And, exp.Or, exp.Paren)):
        node = node.parent
    return isinstance(node.parent, (exp.Where, exp.Having, exp.Qualify, exp.Join))


def _is_true(comparison: _Comparison) -> exp.Expr:
    if comparison.operator is (exp.NEQ if comparison.is_all else exp.EQ):
        member = exp.In(this=comparison.left.copy(), query=exp.Subquery(this=comparison.rows.copy()))
        return exp.Not(this=member) if comparison.is_all else member
    if isinstance(comparison.left, exp.Tuple):
        raise Untranslatable("a row can be compared with a subquery only by = ANY and <> ALL")
    if _is_correlated(comparison.rows) and _can_move(comparison.left):
        return _by_search(comparison)
    return _by_extremes(comparison)


def _by_search(comparison: _Comparison) -> exp.Expr:
    test = comparison.against(comparison.value)
    if comparison.is_all:
        test = sql("NOT coalesce(test, FALSE)", test=test)
    exists = exp.Exists(this=comparison.over_rows(exp.Literal.number(1), test))
    return exp.Not(this=exists) if comparison.is_all else exists


def _by_extremes(comparison: _Comparison) -> exp.Expr:
    def scalar(item: exp.Expr) -> exp.Expr:
        return exp.Subquery(this=comparison.over_rows(exp.alias_(item, EXTREME)))

    names = ["min", "max"]
    if comparison.operator not in (exp.EQ, exp.NEQ):
        names = ["max" if (comparison.operator in (exp.GT, exp.GTE)) == comparison.is_all else "min"]
    extremes = [call(name, comparison.value) for name in names]
    if not comparison.is_all:
        return any_of(comparison.against(scalar(extreme)) for extreme in extremes)
    bounds = [sql("CASE WHEN count(*) = count(v) THEN x END", v=comparison.value, x=extreme) for extreme in extremes]
    holds = all_of(comparison.against(scalar(bound)) for bound in bounds)
    return exp.Or(this=holds, expression=sql("n = 0", n=scalar(sql("count(*)"))))


def _is_correlated(rows: exp.Expr) -> bool:
    """Whether a qualified name refers to an outer table. Both rewrites are correct, so a miss costs only time."""
    inner_tables = {
        source.alias_or_name.lower() for source in rows.find_all(exp.Table, exp.Subquery, exp.Lateral, exp.Values)
    }
    return any(column.table and column.table.lower() not in inner_tables for column in rows.find_all(exp.Column))


def _can_move(value: exp.Expr) -> bool:
    """Whether the value means the same inside a subquery. Any call may be a user's aggregate."""
    return not any(isinstance(node, (exp.Query, exp.Window, exp.Anonymous)) for node in value.walk())
