"""The FROM clause: tables, subqueries and joins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from streamer.operators.binding.cardinality import UNIT
from streamer.operators.binding.context import Context
from streamer.operators.binding.correlation import Correlation
from streamer.operators.binding.generators import bind_generator, is_generator
from streamer.operators.binding.joins import bind_join
from streamer.operators.binding.pivots import bind_pivots
from streamer.operators.binding.scalars import name_resolver
from streamer.operators.binding.scope import Bound, Scope, allow_only
from streamer.operators.errors import Unsupported
from streamer.operators.tree import Constant, Scan

_NOTHING = Bound(UNIT, Scope())


def bind_from(select: exp.Select, context: Context) -> Bound:
    clause = select.args.get("from_")
    source = _with_joins(clause.this, select.args.get("joins") or [], context) if clause else _NOTHING
    for view in select.args.get("laterals") or []:
        allow_only(view, "this", "view", "outer", "alias")
        source = _generated(source, view, context, is_outer=bool(view.args.get("outer")))
    return source


def bind_constant(syntax: exp.Expr, context: Context) -> Bound:
    """VALUES or range(): the engine evaluates the text as it stands."""
    relation = syntax.copy()
    relation.set("alias", None)
    relation.set("joins", None)
    relation.set("pivots", None)
    if relation.find(exp.Column, exp.Query):
        raise Unsupported("VALUES or range() that reads other relations is not maintained incrementally")
    whole = exp.Select(expressions=[exp.Star()], from_=exp.From(this=relation))
    found = context.binder.environment.types(whole, row_wise=False)
    names = [f"col{n}" for n in range(1, len(found) + 1)] if isinstance(syntax, exp.Values) else ["id"]
    columns = tuple(context.binder.names.column(name, type) for name, type in zip(names, found, strict=True))
    identifiers = [exp.to_identifier(column.name) for column in columns]
    relation.set("alias", exp.TableAlias(this=exp.to_identifier("_st_constant"), columns=identifiers))
    return Bound.of(Constant(whole, columns), names).aliased(syntax.args.get("alias"))


def _with_joins(first: exp.Expr, joins: Sequence[exp.Join], context: Context) -> Bound:
    """Spark joins from left to right, a comma binds no looser than JOIN, and PIVOT takes all that is to its left."""
    left = bind_pivots(_relation(first, context), first.args.get("pivots") or [], context)
    for join in [*(first.args.get("joins") or []), *joins]:
        allow_only(join, "this", "on", "side", "kind", "using", "method", "pivots")
        if isinstance(join.this, exp.Lateral):
            left = _lateral(left, join, context)
        else:
            left = bind_join(left, _joined_relation(join.this, context), join, context)
        left = bind_pivots(left, [*(join.this.args.get("pivots") or []), *(join.args.get("pivots") or [])], context)
    return left


def _joined_relation(syntax: exp.Expr, context: Context) -> Bound:
    """The right side of a join. In `a JOIN b JOIN c ON x ON y` it has joins of its own."""
    return _with_joins(syntax, [], context) if syntax.args.get("joins") else _relation(syntax, context)


def _relation(syntax: exp.Expr, context: Context) -> Bound:
    """One relation, without the joins and pivots that follow it."""
    alias = syntax.args.get("alias")
    if isinstance(syntax, exp.Values):
        allow_only(syntax, "expressions", "alias", "joins", "pivots")
        bound = bind_constant(syntax, context)
    elif isinstance(syntax, exp.Table):
        allow_only(syntax, "this", "alias", "joins", "pivots")
        bound = _table(syntax, context)
    elif isinstance(syntax, exp.Subquery) and _is_nested_join(syntax.this):
        allow_only(syntax, "this", "alias", "joins", "pivots")
        bound = _with_joins(syntax.this, [], context)
        bound = bound.aliased(alias) if alias else bound
    elif isinstance(syntax, exp.Subquery):
        query = syntax.copy()
        query.set("joins", None)
        query.set("pivots", None)
        bound = context.query(query).aliased(alias)
    elif isinstance(syntax, exp.Lateral):
        allow_only(syntax, "this", "alias")
        is_query = isinstance(syntax.this, exp.Subquery)
        bound = _relation(syntax.this, context) if is_query else _generated(_NOTHING, syntax, context)
        bound = bound.aliased(alias) if alias else bound
    else:
        raise Unsupported(f"{syntax.key.upper()} in FROM is not maintained incrementally")
    return bound


def _is_nested_join(syntax: exp.Expr) -> bool:
    """Whether parentheses hold relations, as in `(a JOIN b)`, and no query."""
    if isinstance(syntax, exp.Subquery):
        is_relation = syntax.args.get("joins") or syntax.args.get("pivots") or syntax.alias
        return bool(is_relation) or _is_nested_join(syntax.this)
    return isinstance(syntax, exp.Table)


def _table(syntax: exp.Table, context: Context) -> Bound:
    binder, name = context.binder, syntax.this.name
    if not isinstance(syntax.this, exp.Identifier):
        if name.lower() == "range":
            return bind_constant(syntax, context)
        return _generated(_NOTHING, syntax, context)
    alias = syntax.args.get("alias") or exp.TableAlias(this=syntax.this.copy())
    if cte := context.ctes.get(name.lower()):
        # Each reference gets columns of its own, so that a CTE can be joined to itself.
        values = [(entry.name, entry.column.ref) for entry in cte.scope.visible]
        return Bound.of(binder.project(cte.node, values), [name for name, _ in values]).aliased(alias)
    source = binder.environment.source(name)
    if source is None:
        raise Unsupported(f"the planner cannot resolve the table {name}")
    columns = [(binder.names.column(field.name, field.type), field) for field in source.fields]
    binder.obstacles.update({column.name: field.obstacle for column, field in columns if field.obstacle})
    binder.widths.update({column.name: field.width for column, field in columns if field.width})
    scan = Scan(source.name, tuple((column, field.name) for column, field in columns), source.title)
    return Bound.of(scan, [field.name for field in source.fields]).aliased(alias)


def _lateral(left: Bound, join: exp.Join, context: Context) -> Bound:
    if join.side and not join.args.get("on") and any(map(is_generator, join.this.walk())):
        raise Unsupported("Spark takes LEFT JOIN LATERAL of a generator for an inner join unless it says ON TRUE")
    is_unconditional = join.args.get("on") in (None, exp.true()) and not (join.method or join.args.get("using"))
    if is_unconditional and not isinstance(join.this.this, exp.Subquery):
        allow_only(join.this, "this", "alias")
        return _generated(left, join.this, context, is_outer=join.side == "LEFT")
    correlation = Correlation(context.binder, name_resolver(left.scope, context))
    right = _relation(join.this, replace(context, outer=correlation))
    return bind_join(left, right, join, context, correlation.arguments(right.node))


def _generated(left: Bound, syntax: exp.Expr, context: Context, *, is_outer: bool = False) -> Bound:
    """Each row beside the rows that a table function makes of it."""
    generator = bind_generator(syntax.this, left.scope, context, is_outer=is_outer)
    made = Bound(generator.over(left.node, context), generator.scope).aliased(syntax.args.get("alias"))
    return Bound(made.node, Scope(left.scope.entries + made.scope.entries))
