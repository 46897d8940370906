"""Telling values apart exactly.

SQL's equality is too coarse for netting changes: it takes 0.0 for -0.0, and 'a' for 'A' under a collation.
It does not apply to maps and variants at all.
"""

from __future__ import annotations

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import Column, call, cast, each, entries, sql, struct_field
from streamer.operators.types import Kind, Type


def exact(column: Column) -> exp.Expr:
    """A value that can be grouped, and is equal for two rows just when the column's values are the same."""
    return exact_value(column.ref, column.type, 0)


def identical(left: Column, right: Column) -> exp.Expr:
    return exp.NullSafeEQ(this=exact(left), expression=exact(right))


def exact_value(value: exp.Expr, type: Type, depth: int) -> exp.Expr:
    """`exact` for a value that stands inside `depth` lambdas."""
    if type.is_plain:
        return value
    if type.kind is Kind.FLOAT:
        return cast(value, types.STRING)
    if type.kind is Kind.COLLATED:
        return cast(value, types.primitive("BINARY"))
    if type.kind is Kind.VARIANT:
        return sql("concat(schema_of_variant(v), ' ', to_json(v))", v=value)
    if type.kind is Kind.MAP:
        return exact_value(*entries(value, type), depth)
    if type.kind is Kind.ARRAY:
        element = exp.to_identifier(f"_st_e{depth}")
        return each(value, element, exact_value(element, type.element, depth + 1))
    parts = [exact_value(struct_field(value, name), part, depth) for name, part in type.parts]
    return call("struct", sql("v IS NULL", v=value), *parts)
