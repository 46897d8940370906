"""Pieces of syntax that several passes look for or build."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from sqlglot import exp

from streamer.operators import expressions

E = TypeVar("E", bound=exp.Expr)


def sql(template: str, **values: expressions.Operand) -> exp.Expr:
    """An expression from a template that shares no part with another tree, since the passes work in place."""
    return expressions.sql(template, **values).copy()


def innermost_first(root: exp.Expr, *kinds: type[E]) -> list[E]:
    """The nodes of these kinds, each before those that hold it, so that a rewrite copies finished parts only."""
    return list(root.find_all(*kinds))[::-1]


def derived(query: exp.Expr, name: str, columns: Sequence[str] = ()) -> exp.Subquery:
    """`(query) AS name(columns)`."""
    alias = exp.TableAlias(this=exp.to_identifier(name), columns=[exp.to_identifier(column) for column in columns])
    return exp.Subquery(this=query, alias=alias)


def select(items: Sequence[exp.Expr], source: exp.Expr, where: exp.Expr | None = None) -> exp.Select:
    condition = None if where is None else exp.Where(this=where)
    return exp.Select(expressions=list(items), from_=exp.From(this=source), where=condition)


def with_clauses(call: exp.Expr) -> exp.Expr:
    """The call together with its FILTER and OVER."""
    while isinstance(call.parent, (exp.Filter, exp.Window)) and call.arg_key == "this":
        call = call.parent
    return call


def with_call(whole: exp.Expr, call: exp.Expr) -> exp.Expr:
    """Another call under the same FILTER and OVER."""
    if not isinstance(whole, (exp.Filter, exp.Window)):
        return call
    changed = whole.copy()
    changed.set("this", with_call(whole.this, call))
    return changed
