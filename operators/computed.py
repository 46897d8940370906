"""Keys that are computed from a table's columns, such as lower(email) or date_trunc('hour', placed_at).

No statistics know of such a key, but an index can be sorted by it. The index computes it for every row, in another
session and long before it is read. So only a few built-in calls count: those that raise on no value, and that depend on
nothing but their arguments, the time zone and Spark's rules for upper and lower case.
"""

from __future__ import annotations

from collections.abc import Mapping

from sqlglot import exp

from streamer.operators import types
from streamer.operators.dialect import render
from streamer.operators.expressions import Column, quoted, replace_parts
from streamer.operators.functions import name_of
from streamer.operators.key_names import ComputedKey, nested
from streamer.operators.types import Kind, Type

_TEXT, _TIMES = frozenset({Kind.STRING}), frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ})
_DATE = types.primitive("DATE")
_OF_TEXT = (
    "lower upper lcase ucase ltrim rtrim btrim left right substring_index replace concat concat_ws coalesce md5 "
    "get_json_object"
)
# The kinds of its arguments that are no literals, and the type that it gives.
CALLS = {
    **dict.fromkeys(_OF_TEXT.split(), (_TEXT, types.STRING)),
    **dict.fromkeys(("to_date", "date", "trunc"), (_TIMES, _DATE)),
    **dict.fromkeys(("year", "month", "hour"), (_TIMES, types.INT)),
    "xxhash64": (_TEXT, types.BIGINT),
    "date_trunc": (_TIMES, types.primitive("TIMESTAMP")),
}
_CASTS = {"DATE": (_TIMES, _DATE), "STRING": (frozenset({Kind.INTEGER}), types.STRING)}


def computed_key(value: exp.Expr, fields: Mapping[str, tuple[Column, str]], zone: str) -> ComputedKey:
    """`fields` has each column that `value` may read, by its name, with its field."""

    def as_field(node: exp.Expr) -> exp.Expr | None:
        return exp.Column(this=quoted(fields[node.name][1])) if isinstance(node, exp.Column) else None

    is_timed = any(fields[read.name][0].type.kind in _TIMES for read in value.find_all(exp.Column))
    return ComputedKey(render(replace_parts(value, as_field)), zone if is_timed else "")


def stored_field(value: exp.Expr, fields: Mapping[str, tuple[Column, str]]) -> str | None:
    """The name of the field, or of the struct's field, that a key merely reads."""
    if isinstance(value, exp.Column):
        return fields[value.name][1]
    if not isinstance(value, exp.Dot) or (outer := stored_field(value.this, fields)) is None:
        return None
    whole = type_of_key(value.this, {name: column.type for name, (column, _) in fields.items()})
    return nested(outer, part[0]) if whole and (part := _struct_field(whole, value.name)) else None


def type_of_key(value: exp.Expr, columns: Mapping[str, Type]) -> Type | None:
    """None unless it is one of the columns, or a part of one, or computed from some by those calls."""
    if isinstance(value := value.unnest(), exp.Column):
        return columns.get(value.name)
    if isinstance(value, (exp.Dot, exp.Bracket, exp.Collate)):
        return (whole := type_of_key(value.this, columns)) and _type_within(value, whole)
    if isinstance(value, exp.Cast):
        rule, arguments = _CASTS.get(render(value.to)), [value.this]
    elif isinstance(value, (exp.Trim, exp.Substring, exp.DPipe)):
        rule, arguments = (_TEXT, types.STRING), list(value.iter_expressions())
    else:
        rule, arguments = CALLS.get(name_of(value)) if isinstance(value, exp.Anonymous) else None, value.expressions
    # A number would change the type of a choice.
    plain = [part for part in arguments if not (part.is_string or (part.is_int and name_of(value) != "coalesce"))]
    found = [type_of_key(part, columns) for part in plain] if rule else []
    return rule[1] if rule and found and all(type and type.kind in rule[0] for type in found) else None


def _type_within(value: exp.Expr, whole: Type) -> Type | None:
    """Of a struct's field, of a map's value under a constant name, or of a text under a collation."""
    if isinstance(value, exp.Collate):
        name = value.expression.name.upper()
        collated = types.STRING if name == "UTF8_BINARY" else types.primitive(f"STRING COLLATE {name}")
        return collated if whole.kind in (Kind.STRING, Kind.COLLATED) else None
    is_named = isinstance(value, exp.Dot) or value.expressions[0].is_string
    if whole.kind is Kind.MAP and is_named and whole.is_storable and whole.parts[0][1] == types.STRING:
        return whole.parts[1][1]
    return part[1] if isinstance(value, exp.Dot) and (part := _struct_field(whole, value.name)) else None


def _struct_field(whole: Type, name: str) -> tuple[str, Type] | None:
    found = [part for part in whole.parts if whole.kind is Kind.STRUCT and part[0].lower() == name.lower()]
    return found[0] if len(found) == 1 else None
