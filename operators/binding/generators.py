"""explode() and its kin: calls that make rows, in a select list, a LATERAL VIEW or FROM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import functions, types
from streamer.operators.binding.context import Context
from streamer.operators.binding.correlation import Resolver
from streamer.operators.binding.scalars import bind_scalar
from streamer.operators.binding.scope import Entry, Scope
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, call, sql
from streamer.operators.tree import Generate, Node
from streamer.operators.types import Kind, Type

# Spark has variant_explode() only as a table function, and a plan makes rows with LATERAL VIEW.
_MEMBERS = (
    "coalesce("
    "  transform(try_variant_get(v, '$', 'array<variant>'),"
    "    (_st_e, _st_n) -> struct(_st_n AS `pos`, CAST(NULL AS STRING) AS `key`, _st_e AS `value`)),"
    "  transform(map_entries(try_variant_get(v, '$', 'map<string, variant>')),"
    "    (_st_e, _st_n) -> struct(_st_n AS `pos`, _st_e.key AS `key`, _st_e.value AS `value`)))"
)


@dataclass(frozen=True)
class Generator:
    """A bound call, and its columns under the names that Spark gives them."""

    name: str
    arguments: tuple[exp.Expr, ...]
    scope: Scope
    is_outer: bool

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(entry.column for entry in self.scope.entries)

    def over(self, node: Node, context: Context) -> Node:
        node, lift = context.subqueries.attach(node, self.arguments)
        arguments = [lift(argument) for argument in self.arguments]
        context.binder.items(node, [("argument", argument) for argument in arguments])
        return Generate(node, call(self.name, *arguments), self.columns, self.is_outer)


def is_generator(syntax: exp.Expr) -> bool:
    return isinstance(syntax, exp.Anonymous) and syntax.name.lower() in functions.GENERATORS


def bind_generator(
    syntax: exp.Expr, scope: Scope, context: Context, resolve: Resolver | None = None, *, is_outer: bool = False
) -> Generator:
    written = syntax.name.lower()
    name = written.removesuffix("_outer")
    if not is_generator(syntax):
        raise Unsupported(f"the table function {written}() is not maintained incrementally")
    # Those that take a named argument take only one.
    given = [argument.expression if isinstance(argument, exp.Kwarg) else argument for argument in syntax.expressions]
    arguments = tuple(bind_scalar(argument, scope, context, resolve) for argument in given)
    is_outer = is_outer or name != written
    if name == "variant_explode":
        name, arguments = "inline", (sql(_MEMBERS, v=arguments[0]),)
    fields = _fields(name, arguments, [context.binder.type_of(argument) for argument in arguments])
    entries = tuple(Entry(field, context.binder.names.column(field, type)) for field, type in fields)
    return Generator(name, arguments, Scope(entries), is_outer)


def _fields(name: str, arguments: Sequence[exp.Expr], found: Sequence[Type]) -> Sequence[tuple[str, Type]]:
    if name == "json_tuple":
        return [(f"c{position}", types.STRING) for position in range(len(arguments) - 1)]
    if name == "stack":
        if not arguments[0].is_int:
            raise Unsupported("stack() with a computed number of rows is not maintained incrementally")
        width = math.ceil(len(found[1:]) / int(arguments[0].name))
        stacked = [found[1 + position :: width] for position in range(width)]
        return [
            (f"col{n}", max(candidates, key=lambda type: type.kind is not Kind.VOID))
            for n, candidates in enumerate(stacked)
        ]
    if found[0].kind not in (Kind.ARRAY, Kind.MAP):
        raise Unsupported(f"{name}() of a value of type {found[0].sql} is not maintained incrementally")
    if name == "inline":
        return found[0].element.parts
    elements = found[0].parts if found[0].kind is Kind.MAP else [("col", found[0].element)]
    return [("pos", types.INT), *elements] if name == "posexplode" else elements
