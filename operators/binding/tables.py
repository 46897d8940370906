"""The FROM clause: tables, subqueries and joins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from operators import types
from operators.binding.scalars import bind_scalar
from operators.binding.scope import Bound, Context, Entry, Scope, allow_only
from operators.errors import Unsupported
from operators.expressions import all_of, call, split
from operators.tree import Constant, Filter, InnerJoin, MarkJoin, Node, OuterJoin, Scan


def bind_from(select: exp.Select, context: Context) -> Bound:
    clause = select.args.get("from_")
    if clause is None:
        return Bound(Constant(exp.select("1"), ()), Scope())
    return _joined(_relation(clause.this, context), select.args.get("joins") or [], context)


def bind_constant(syntax: exp.Expr, context: Context) -> Bound:
    """VALUES or range(): the engine evaluates the text as it stands."""
    if syntax.find(exp.Column, exp.Query):
        raise Unsupported("VALUES or range() that reads other relations is not maintained incrementally")
    relation = syntax.copy()
    relation.set("alias", None)
    relation.set("joins", None)
    whole = exp.Select(expressions=[exp.Star()], from_=exp.From(this=relation))
    found = context.binder.environment.types(whole, row_wise=False)
    names = [f"col{n}" for n in range(1, len(found) + 1)] if isinstance(syntax, exp.Values) else ["id"]
    columns = tuple(context.binder.names.column(name, type) for name, type in zip(names, found, strict=True))
    identifiers = [exp.to_identifier(column.name) for column in columns]
    relation.set("alias", exp.TableAlias(this=exp.to_identifier("_st_constant"), columns=identifiers))
    return Bound.of(Constant(whole, columns), names).aliased(syntax.args.get("alias"))


def _relation(syntax: exp.Expr, context: Context) -> Bound:
    alias = syntax.args.get("alias")
    if isinstance(syntax, exp.Values):
        allow_only(syntax, "expressions", "alias", "joins")
        bound = bind_constant(syntax, context)
    elif isinstance(syntax, exp.Table):
        allow_only(syntax, "this", "alias", "joins")
        bound = _table(syntax, context)
    elif isinstance(syntax, exp.Subquery) and _is_nested_join(syntax.this):
        allow_only(syntax, "this", "alias", "joins")
        bound = _relation(syntax.this, context)
        bound = bound.aliased(alias) if alias else bound
    elif isinstance(syntax, exp.Subquery):
        query = syntax.copy()
        query.set("joins", None)
        bound = context.binder.query(query, context).aliased(alias)
    else:
        raise Unsupported(f"{syntax.key.upper()} in FROM is not maintained incrementally")
    return _joined(bound, syntax.args.get("joins") or [], context)


def _is_nested_join(syntax: exp.Expr) -> bool:
    """Whether parentheses hold relations, as in `(a JOIN b)`, and no query."""
    if isinstance(syntax, exp.Subquery):
        return bool(syntax.args.get("joins") or syntax.alias) or _is_nested_join(syntax.this)
    return isinstance(syntax, exp.Table)


def _table(syntax: exp.Table, context: Context) -> Bound:
    binder, name = context.binder, syntax.this.name
    if not isinstance(syntax.this, exp.Identifier):
        if name.lower() == "range":
            return bind_constant(syntax, context)
        raise Unsupported(f"the table function {name}() is not maintained incrementally")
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
    scan = Scan(source.name, tuple((column, field.name) for column, field in columns), source.title)
    return Bound.of(scan, [field.name for field in source.fields]).aliased(alias)


def _joined(left: Bound, joins: Sequence[exp.Join], context: Context) -> Bound:
    """Spark joins from left to right, and a comma binds no looser than JOIN."""
    for join in joins:
        allow_only(join, "this", "on", "side", "kind", "using", "method")
        left = _join(left, _relation(join.this, context), join, context)
    return left


def _join(left: Bound, right: Bound, join: exp.Join, context: Context) -> Bound:
    both = Scope(left.scope.entries + right.scope.entries)
    pairs = _shared_columns(left.scope, right.scope, join)
    conditions: list[exp.Expr] = [exp.EQ(this=own.column.ref, expression=other.column.ref) for own, other in pairs]
    if on := join.args.get("on"):
        conditions += split(bind_scalar(on, both))
    condition = all_of(conditions)
    node: Node = InnerJoin((left.node, right.node), tuple(conditions))
    context.binder.items(node, [("on", condition)])
    if join.kind in ("SEMI", "ANTI"):
        mark = context.binder.names.column("matched", types.BOOLEAN)
        keep = mark.ref if join.kind == "SEMI" else exp.Not(this=mark.ref)
        # Spark moves USING columns to the front here too.
        leading = [own for own, _ in pairs]
        scope = Scope((*leading, *(entry for entry in left.scope.entries if entry not in leading)))
        return Bound(Filter(MarkJoin(left.node, right.node, condition, mark), keep), scope)
    if join.side == "RIGHT":
        node = OuterJoin(right.node, left.node, condition, is_full=False)
    elif join.side:
        node = OuterJoin(left.node, right.node, condition, is_full=join.side == "FULL")
    return _merged(Bound(node, both), pairs, join.side, context) if pairs else Bound(node, both)


def _shared_columns(left: Scope, right: Scope, join: exp.Join) -> list[tuple[Entry, Entry]]:
    """The columns that USING names, or that a NATURAL join finds on both sides."""
    if join.method not in ("", "NATURAL"):
        raise Unsupported(f"{join.method} JOIN is not maintained incrementally")
    names = [name.name for name in join.args.get("using") or []]
    if join.method:
        names = [own.name for own in left.visible if any(other.is_called(own.name) for other in right.visible)]
    found = [[entry for entry in (*left.visible, *right.visible) if entry.is_called(name)] for name in names]
    if any(len(entries) != 2 for entries in found):
        raise Unsupported("the planner finds a USING or NATURAL column ambiguous")
    return [(own, other) for own, other in found]


def _merged(joined: Bound, pairs: Sequence[tuple[Entry, Entry]], side: str, context: Context) -> Bound:
    """Each pair of shared columns becomes one, at the front."""
    node, columns = joined.node, [(other if side == "RIGHT" else own).column for own, other in pairs]
    if side == "FULL":
        values = [(own.name, call("coalesce", own.column, other.column)) for own, other in pairs]
        node, columns = context.binder.extend(node, values)
    merged = [Entry(own.name, column) for (own, _), column in zip(pairs, columns, strict=True)]
    copies = {entry for pair in pairs for entry in pair}
    rest = [replace(entry, is_hidden=True) if entry in copies else entry for entry in joined.scope.entries]
    return Bound(node, Scope((*merged, *rest)))
