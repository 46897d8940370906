"""WITH, set operations and VALUES."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from sqlglot import exp

from streamer.operators.dialect import LIMITING
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import quoted
from streamer.operators.lowering.postgres.casts import coerce, plain_cast, unify
from streamer.operators.lowering.postgres.parser import allow_only, name_of, refusal
from streamer.operators.lowering.postgres.rows import coerced, renamed, wrapped
from streamer.operators.lowering.postgres.scope import Named, Rows, Scope, column, select_list
from streamer.operators.lowering.postgres.select import limited, read_select
from streamer.operators.lowering.postgres.values import NULL, NUMERIC, UNKNOWN, Value, common_type
from streamer.operators.lowering.syntax import select
from streamer.operators.types import STRING, Kind, Type, array


def read_query(syntax: exp.Expr, scope: Scope) -> Rows:
    ctes = []
    clause = syntax.args.get("with_")
    if clause:
        allow_only(clause, "expressions", "recursive")
        for cte in clause.expressions:
            allow_only(cte, "this", "alias", "materialized")
            name = name_of(cte.args["alias"].this)
            if any(other != name and other.lower() == name.lower() for other in scope.ctes):
                raise Untranslatable(f"two WITH queries named {name} differ only in case")
            is_recursive = clause.recursive and any(_names(table, name) for table in cte.this.find_all(exp.Table))
            rows = _recursive(cte, name, scope) if is_recursive else read_query(cte.this, scope)
            ctes.append(exp.CTE(this=rows.tree, alias=exp.TableAlias(this=quoted(name))))
            named = replace(rows, outputs=renamed(rows.outputs, cte.args["alias"]))
            scope = replace(scope, ctes={**scope.ctes, name: named})
    rows = _body(syntax, scope)
    if clause:
        rows = wrapped(rows, scope) if rows.tree.args.get("with_") else rows
        rows.tree.set("with_", exp.With(expressions=ctes, recursive=clause.recursive))
    return rows


def _body(syntax: exp.Expr, scope: Scope) -> Rows:
    if isinstance(syntax, exp.Select):
        return read_select(syntax, scope)
    if isinstance(syntax, exp.Subquery):
        allow_only(syntax, "this", "alias", "with_", *LIMITING)
        rows = read_query(syntax.this, scope)
    elif isinstance(syntax, exp.SetOperation):
        allow_only(syntax, "this", "expression", "distinct", "with_", *LIMITING)
        left, right = read_query(syntax.this, scope), read_query(syntax.expression, scope)
        wanted = [common_type([a.value, b.value]) for a, b in zip(left.outputs, right.outputs, strict=False)]
        rows = _combined(syntax, coerced(left, wanted, scope), coerced(right, wanted, scope))
    elif isinstance(syntax, exp.Values):
        allow_only(syntax, "expressions", "alias", *LIMITING)
        rows = _values(syntax, scope)
    else:
        raise refusal(syntax)
    if not any(syntax.args.get(key) for key in LIMITING):
        return rows
    if rows.is_sorted and not syntax.args.get("order"):
        raise Untranslatable("LIMIT outside the parentheses that hold its ORDER BY has no faithful translation")
    rows = wrapped(rows, scope)
    return limited(rows, syntax, replace(scope, columns=rows.outputs))


def _combined(syntax: exp.Expr, left: Rows, right: Rows) -> Rows:
    def side(tree: exp.Query, is_left: bool) -> exp.Expr:
        continues = is_left and type(tree) is type(syntax)
        is_bare = (isinstance(tree, exp.Select) or continues) and not any(map(tree.args.get, ("with_", *LIMITING)))
        distinct = tree.args.get("distinct")
        is_rewritten = isinstance(distinct, exp.Distinct) and distinct.args.get("on")
        return tree if is_bare and not is_rewritten else exp.Subquery(this=tree)

    tree = type(syntax)(
        this=side(left.tree, True), expression=side(right.tree, False), distinct=syntax.args["distinct"]
    )
    assert isinstance(tree, exp.Query)
    outputs = [
        replace(a, value=Value(exp.column(item.alias, quoted=True), common_type([a.value, b.value])))
        for item, a, b in zip(left.tree.selects, left.outputs, right.outputs, strict=True)
    ]
    return Rows(tree, outputs)


def _recursive(cte: exp.Expr, name: str, scope: Scope) -> Rows:
    """Translate a recursive CTE. Spark needs the same types in both terms, where PostgreSQL lets a numeric grow."""
    union = cte.this.unnest()
    if not isinstance(union, exp.Union):
        raise Untranslatable(f"the recursive query {name} is not a UNION")
    allow_only(union, "this", "expression", "distinct")
    anchor = read_query(union.this, scope)
    wanted = [_roomy(common_type([output.value])) for output in anchor.outputs]
    anchor = coerced(anchor, wanted, scope, _exactly)
    so_far = replace(anchor, outputs=renamed(anchor.outputs, cte.args["alias"]))
    step = read_query(union.expression, replace(scope, ctes={**scope.ctes, name: so_far}))
    return _combined(union, anchor, coerced(step, wanted, scope, _exactly))


def _roomy(type: Type) -> Type:
    if type.kind is Kind.ARRAY:
        return array(_roomy(type.element))
    return NUMERIC if type.kind is Kind.DECIMAL else STRING if type == NULL else type


def _exactly(value: Value, type: Type) -> Value:
    value = coerce(value, type)
    is_settled = type == UNKNOWN or (value.type == type and type.kind not in (Kind.DECIMAL, Kind.ARRAY))
    return value if is_settled else plain_cast(value, type)


def _names(table: exp.Table, name: str) -> bool:
    return isinstance(table.this, exp.Identifier) and not table.db and name_of(table.this) == name


def _values(syntax: exp.Values, scope: Scope) -> Rows:
    written = [[scope.value(item) for item in row.expressions] for row in syntax.expressions]
    if len({len(row) for row in written}) != 1:
        raise Untranslatable("the rows of VALUES have different lengths")
    columns, found = zip(*map(unify, zip(*written, strict=True)), strict=True)
    names = [f"column{n}" for n in range(1, len(columns) + 1)]
    rows = list(zip(*columns, strict=True))
    if any(value.tree.find(exp.Column, exp.Query, exp.Anonymous) for row in rows for value in row):
        # Spark's VALUES takes only what it can compute while it analyses the query.
        outputs = [list(map(Named, names, row)) for row in rows]
        selects = [Rows(exp.Select(expressions=select_list(row)), row) for row in outputs]
        return reduce(lambda left, right: _combined(exp.Union(distinct=False), left, right), selects)
    alias = scope.statement.alias("_values")
    table = exp.Values(
        expressions=[exp.Tuple(expressions=[value.tree for value in row]) for row in rows],
        alias=exp.TableAlias(this=quoted(alias), columns=[quoted(name) for name in names]),
    )
    named = [Named(name, Value(column(alias, name), type)) for name, type in zip(names, found, strict=True)]
    return Rows(select(select_list(named), table), named)
