"""Maps as grouping keys. They have no equality by which to find a stored group, so they group as sorted entries."""

from __future__ import annotations

from collections.abc import Callable

from sqlglot import exp

from streamer.operators.expressions import call, each, entries, sql, struct_field
from streamer.operators.types import Kind, Type


def comparable(value: exp.Expr, type: Type, depth: int = 0) -> exp.Expr:
    """The value with each map in it as the array of its entries, in the order of their keys."""
    if type.kind is Kind.MAP:
        return call("sort_array", comparable(*entries(value, type), depth))
    return _in_parts(value, type, depth, comparable)


def restored(value: exp.Expr, type: Type, depth: int = 0) -> exp.Expr:
    """The value of this type that a comparable one stands for."""
    if type.kind is Kind.MAP:
        return call("map_from_entries", restored(value, entries(value, type)[1], depth))
    return _in_parts(value, type, depth, restored)


def _in_parts(value: exp.Expr, type: Type, depth: int, convert: Callable[[exp.Expr, Type, int], exp.Expr]) -> exp.Expr:
    if not type.contains(Kind.MAP):
        return value
    if type.kind is Kind.ARRAY:
        element = exp.to_identifier(f"_st_k{depth}")
        return each(value, element, convert(element, type.element, depth + 1))
    fields = [
        x for name, part in type.parts for x in (exp.convert(name), convert(struct_field(value, name), part, depth))
    ]
    return sql("CASE WHEN v IS NOT NULL THEN s END", v=value, s=call("named_struct", *fields))
