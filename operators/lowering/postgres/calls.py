"""Calls. One of PostgreSQL's functions is translated or refused, and any other name is the user's own."""

from __future__ import annotations

import inspect
from functools import partial

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres import aggregates, arithmetic, arrays, datetimes, documents, strings
from streamer.operators.lowering.postgres.casts import unify
from streamer.operators.lowering.postgres.catalog import is_built_in
from streamer.operators.lowering.postgres.parser import name_of, refusal
from streamer.operators.lowering.postgres.predicates import sortable
from streamer.operators.lowering.postgres.scope import Scope
from streamer.operators.lowering.postgres.values import UNKNOWN, Function, Value, apply, make
from streamer.operators.types import INT

CLAUSES = (exp.Window, exp.Filter, exp.WithinGroup)


def _choice(name: str, first: Value, *rest: Value) -> Value:
    values, type = unify([first, *rest])
    trees = [value.tree if name == "coalesce" else sortable(value) for value in values]
    return apply(type, name, *trees) if rest else values[0]


def _null_if(a: Value, b: Value) -> Value:
    (a, b), _ = unify([a, b])
    return apply(a.type, "nullif", a, b)


def _grouping(first: Value, *rest: Value) -> Value:
    bits = make(INT, "CAST(grouping(x) AS INT)", x=first)
    for key in rest:
        bits = make(INT, "bits * 2 + grouping(x)", bits=bits, x=key)
    return bits


FUNCTIONS: dict[str, Function] = {
    **arithmetic.FUNCTIONS,
    **arrays.FUNCTIONS,
    **datetimes.FUNCTIONS,
    **documents.FUNCTIONS,
    **strings.FUNCTIONS,
    **{name: partial(_choice, name) for name in ("coalesce", "greatest", "least")},
    "grouping": _grouping,
    "nullif": _null_if,
}


def called_name(call: exp.Expr) -> str:
    return name_of(call.this) if isinstance(call.this, exp.Identifier) else call.name.lower()


def read_call(syntax: exp.Expr, scope: Scope) -> Value:
    call = syntax
    while isinstance(call, CLAUSES):
        call = call.this
    if not isinstance(call, exp.Anonymous):
        raise refusal(syntax)
    name = called_name(call)
    if name not in FUNCTIONS and name not in aggregates.TRANSLATIONS and is_built_in(name):
        raise Untranslatable(f"PostgreSQL's function {name}() has no faithful translation here")
    if name not in FUNCTIONS:
        return aggregates.read_aggregate(syntax, name, scope)
    if call is not syntax:
        raise refusal(syntax)
    return invoke(name, FUNCTIONS[name], [scope.value(argument) for argument in call.expressions])


def invoke(name: str, function: Function, arguments: list[Value]) -> Value:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise Untranslatable(f"{name}() with {len(arguments)} arguments has no faithful translation") from None
    return function(*arguments)


def read_qualified_call(syntax: exp.Expr, scope: Scope) -> Value:
    schema, call = syntax.this, syntax.expression
    if schema.name.lower() == "pg_catalog":
        return read_call(call, scope)
    called = apply(UNKNOWN, called_name(call), *(scope.value(argument) for argument in call.expressions))
    return Value(exp.Dot(this=schema.copy(), expression=called.tree), UNKNOWN)
