"""Columns, and the building and inspection of scalar expressions.

Trees are shared freely and never changed in place, so their `parent` links mean nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import islice
from operator import is_not

from sqlglot import exp

from streamer.operators import types
from streamer.operators.dialect import parse
from streamer.operators.errors import TooComplex
from streamer.operators.types import Kind, Type


@dataclass(frozen=True)
class Column:
    """A column of the operator tree. Its name is unique in a query, so references need no qualifier."""

    name: str
    type: Type

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def ref(self) -> exp.Expr:
        return exp.Column(this=exp.Identifier(this=self.name, quoted=False))

    def prefixed(self, prefix: str) -> Column:
        return Column(f"{prefix}_{self.name}", self.type)


Item = tuple[Column, exp.Expr]
"""A column, with the expression that computes it."""

Operand = exp.Expr | Column | Type | bool | int | float | str | None

MAX_EXPRESSION = 50_000

GENERATED_NAME = re.compile(r".*__\d+")


class Names:
    """Makes column names that are unique and still readable in `explain`."""

    def __init__(self, mark: str = "") -> None:
        self._mark = mark
        self._count = 0

    def column(self, hint: str, type: Type) -> Column:
        self._count += 1
        stem = re.sub(r"__\w*$|[^a-z0-9_]+", "", hint.lower()).lstrip("_0123456789")[:24] or "c"
        return Column(f"{stem}__{self._mark}{self._count}", type)


def passed(columns: Iterable[Column]) -> list[Item]:
    """Items that hand these columns on unchanged."""
    return [(column, column.ref) for column in columns]


def quoted(name: str) -> exp.Identifier:
    return exp.Identifier(this=name, quoted=True)


def operand(value: Operand) -> exp.Expr:
    if isinstance(value, exp.Expr):
        return value
    if isinstance(value, Column):
        return value.ref
    if isinstance(value, Type):
        return exp.DataType(this=exp.DType.USERDEFINED, kind=value.sql)
    if isinstance(value, int) and value < 0:
        return exp.Neg(this=exp.convert(-value))
    return exp.convert(value)


def call(name: str, *arguments: Operand) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=[operand(argument) for argument in arguments])


def cast(value: Operand, type: Type) -> exp.Expr:
    return exp.Cast(this=operand(value), to=operand(type))


def as_type(column: Column, type: Type) -> exp.Expr:
    """The column, cast only if it has another type."""
    return column.ref if column.type == type else cast(column, type)


def try_cast(value: Operand, type: Type) -> exp.Expr:
    return exp.TryCast(this=operand(value), to=operand(type), safe=True)


def null(type: Type) -> exp.Expr:
    return exp.Null() if type.kind is Kind.VOID else cast(None, type)


def struct_field(value: exp.Expr, name: str) -> exp.Expr:
    return exp.Dot(this=value, expression=quoted(name))


def each(values: exp.Expr, variable: exp.Identifier, body: exp.Expr) -> exp.Expr:
    """An array with the body in the place of each element, which the body calls by the variable."""
    return call("transform", values, exp.Lambda(this=body, expressions=[variable]))


def entries(value: exp.Expr, type: Type) -> tuple[exp.Expr, Type]:
    """A map as an array of its entries."""
    return call("map_entries", value), types.array(types.struct(type.parts))


def sql(template: str, **values: Operand) -> exp.Expr:
    """An expression from a constant template: each bare name in it stands for a tree or a value.

    >>> sql("CASE WHEN w < 0 THEN -x ELSE x END", w=WEIGHT, x=amount)
    """
    return replace_parts(
        _template(template), lambda node: operand(values[node.name]) if isinstance(node, exp.Column) else None
    )


@cache
def _template(text: str) -> exp.Expr:
    return parse(text)


def replace_parts(tree: exp.Expr, rule: Callable[[exp.Expr], exp.Expr | None]) -> exp.Expr:
    """The tree with each outermost node that the rule gives a replacement for replaced. It shares all the rest."""
    replacement = rule(tree)
    if replacement is not None:
        # Aliases that each use the one before twice would otherwise double without end.
        is_exempt = isinstance(replacement, (exp.Column, exp.Query))
        if not is_exempt and next(islice(replacement.walk(), MAX_EXPRESSION, None), None):
            raise TooComplex(f"an expression has more than {MAX_EXPRESSION:,} parts once its aliases are written out")
        return replacement
    changed: dict[str, object] = {}
    for key, value in tree.args.items():
        if isinstance(value, exp.Expr):
            if (part := replace_parts(value, rule)) is not value:
                changed[key] = part
        elif isinstance(value, list):
            parts = [replace_parts(part, rule) if isinstance(part, exp.Expr) else part for part in value]
            if any(map(is_not, parts, value)):
                changed[key] = parts
    if not changed:
        return tree
    # sqlglot's constructor would re-parent the shared subtrees.
    rebuilt = type(tree)()
    rebuilt.args = tree.args | changed
    return rebuilt


def substitute(tree: exp.Expr, items: Iterable[Item]) -> exp.Expr:
    """The expression in terms of what the items read."""
    definitions = {column.name: inlined(column, value) for column, value in items}
    return rename(tree, definitions)


def rename(tree: exp.Expr, definitions: Mapping[str, exp.Expr]) -> exp.Expr:
    return replace_parts(tree, lambda node: definitions.get(node.name) if isinstance(node, exp.Column) else None)


def inlined(column: Column, value: exp.Expr) -> exp.Expr:
    """A column's value in a form that can replace references to it without changing any type.

    Spark types decimal arithmetic by an integer literal's digits, but by a column's declared type, so the literal is
    cast.
    """
    is_literal = isinstance(value.this if isinstance(value, exp.Neg) else value, exp.Literal)
    return cast(value, column.type) if is_literal and column.type.kind is Kind.INTEGER else value


def columns_of(*trees: exp.Expr) -> set[str]:
    return {node.name for tree in trees for node in tree.find_all(exp.Column)}


def split(tree: exp.Expr, connector: type[exp.Connector] = exp.And) -> list[exp.Expr]:
    """The terms of an AND (or of an OR), in order."""
    terms, pending = [], [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, connector):
            pending += [node.expression, node.this]
        elif not (connector is exp.And and node == exp.true()):
            terms.append(node)
    return terms


def all_of(terms: Iterable[exp.Expr]) -> exp.Expr:
    found = list(terms)
    return reduce(lambda left, right: exp.And(this=left, expression=right), found) if found else exp.true()


def any_of(terms: Iterable[exp.Expr]) -> exp.Expr:
    found = list(terms)
    return reduce(lambda left, right: exp.Or(this=left, expression=right), found) if found else exp.false()
