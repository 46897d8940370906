"""Intervals, times of day and collated strings in stored state. Delta has no such types, so they are kept as text."""

from __future__ import annotations

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import cast
from streamer.operators.types import Kind, Type


def stored_type(type: Type) -> Type:
    """The type itself, or one that it is cast to and back from with no loss."""
    parts = [(name, stored_type(part)) for name, part in type.parts]
    if type.kind is Kind.ARRAY:
        return types.array(parts[0][1])
    if type.kind is Kind.MAP:
        return types.mapping(parts[0][1], parts[1][1])
    if type.kind is Kind.STRUCT:
        return types.struct(parts)
    is_text = type.kind is Kind.COLLATED or (type.kind is Kind.OTHER and type.sql.startswith(("INTERVAL", "TIME(")))
    return types.STRING if is_text else type


def encoded(value: exp.Expr, type: Type) -> exp.Expr:
    return value if type.is_storable else cast(value, stored_type(type))


def decoded(stored: exp.Expr, type: Type) -> exp.Expr:
    return stored if type.is_storable or stored_type(type) == type else cast(stored, type)
