"""A whole query: its CTEs, its body, and the ORDER BY and LIMIT of a body that is not a plain SELECT."""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from streamer.operators.binding.context import Context
from streamer.operators.binding.ordering import bind_limit, sort_terms
from streamer.operators.binding.recursion import bind_recursion
from streamer.operators.binding.scalars import bind_scalar
from streamer.operators.binding.scope import Bound, allow_only
from streamer.operators.binding.select import bind_select
from streamer.operators.binding.set_operations import bind_set_operation
from streamer.operators.binding.spellings import refuse_column_named_all
from streamer.operators.binding.tables import bind_constant
from streamer.operators.dialect import LIMITING
from streamer.operators.errors import Unsupported
from streamer.operators.text.recursion import refers_to_itself


def bind_query(syntax: exp.Expr, context: Context) -> Bound:
    context = _with_ctes(syntax.args.get("with_"), context)
    if isinstance(syntax, exp.Select):
        return bind_select(syntax, context)
    if isinstance(syntax, exp.SetOperation):
        body = bind_set_operation(syntax, context)
    elif isinstance(syntax, exp.Subquery):
        allow_only(syntax, "this", "alias", "with_", *LIMITING)
        body = bind_query(syntax.this, context)
    elif isinstance(syntax, exp.Values):
        return bind_constant(syntax, context)
    else:
        raise Unsupported(f"{syntax.key.upper()} as a query is not maintained incrementally")
    refuse_column_named_all(syntax, [entry.name for entry in body.scope.visible])
    outputs = [entry.column.ref for entry in body.scope.visible]
    terms = sort_terms(syntax, outputs, lambda value: bind_scalar(value, body.scope, context, is_plain=True))
    return replace(body, node=bind_limit(syntax, body.node, terms, context))


def _with_ctes(clause: exp.With | None, context: Context) -> Context:
    for cte in clause.expressions if clause else []:
        name = cte.alias.lower()
        if clause and clause.recursive and refers_to_itself(cte):
            bound = bind_recursion(cte, _with_ctes(cte.this.unnest().args.get("with_"), context))
        else:
            bound = bind_query(cte.this, context).aliased(cte.args["alias"])
        context = replace(context, ctes={**context.ctes, name: bound})
    return context
