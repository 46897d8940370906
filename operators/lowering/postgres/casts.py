"""Casts: the explicit ones in a query, and PostgreSQL's implicit ones."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sqlglot import exp

from streamer.operators import types
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import cast
from streamer.operators.lowering.postgres.intervals import interval
from streamer.operators.lowering.postgres.parser import refusal
from streamer.operators.lowering.postgres.values import (
    DATE,
    INEXACT,
    INTERVALS,
    JSON,
    LITERAL,
    MOMENTS,
    NULL,
    NUMERIC,
    REAL,
    SMALLINT,
    TIMESTAMP,
    TIMESTAMPTZ,
    UNKNOWN,
    Value,
    apply,
    common_type,
    digits_of,
    element_of,
    make,
    number,
    numeric,
    string,
    title,
)
from streamer.operators.types import BIGINT, BOOLEAN, DOUBLE, INT, NUMBERS, STRING, Kind, Type

_TYPES = {
    exp.DType.BOOLEAN: BOOLEAN,
    exp.DType.SMALLINT: SMALLINT,
    exp.DType.INT: INT,
    exp.DType.BIGINT: BIGINT,
    exp.DType.DECIMAL: NUMERIC,
    exp.DType.FLOAT: REAL,
    exp.DType.DOUBLE: DOUBLE,
    exp.DType.TEXT: STRING,
    exp.DType.VARCHAR: STRING,
    exp.DType.DATE: DATE,
    exp.DType.TIMESTAMP: TIMESTAMP,
    exp.DType.TIMESTAMPTZ: TIMESTAMPTZ,
    exp.DType.INTERVAL: INTERVALS[-1],
    exp.DType.JSON: JSON,
    exp.DType.JSONB: JSON,
}
_TEXTS = (Kind.STRING, Kind.COLLATED)
_ISO_MOMENT = re.compile(r"\d{4}-\d\d?-\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d(:\d\d)?| UTC)?)?")
_ELEMENT = re.compile(r'\s*(?:"((?:[^"\\]|\\.)*)"|([^,"{}\\]*[^,"{}\\\s]))\s*,', re.DOTALL)


def written_cast(value: Value, to: exp.Expr) -> Value:
    if to.this == exp.DType.VARCHAR and to.expressions:
        return apply(STRING, "substring", convert(value, STRING), 1, int(to.expressions[0].name))
    return convert(value, _type(to))


def _type(to: exp.Expr) -> Type:
    if to.this == exp.DType.ARRAY:
        return types.array(_type(to.expressions[0]))
    if to.this == exp.DType.DECIMAL and to.expressions and all(part.this.is_int for part in to.expressions):
        precision, scale = [*(part.this.to_py() for part in to.expressions), 0][:2]
        if 0 <= scale <= precision <= 38:
            return types.decimal(precision, scale)
    if to.expressions or to.this not in _TYPES:
        raise refusal(exp.Cast(this=exp.var("..."), to=to.copy()))
    return _TYPES[to.this]


def convert(value: Value, to: Type) -> Value:
    """`value::to`."""
    source = value.type
    if source == LITERAL and isinstance(value.constant, str):
        return _constant(value.constant, to)
    if source == to or (source in INTERVALS and to in INTERVALS):
        return value
    if source == NULL:
        return plain_cast(value, to)
    if source == UNKNOWN:
        # PostgreSQL rounds by the source type, unknown here. Via text, a fraction raises and is never cut off.
        return convert(plain_cast(value, STRING), to) if to.kind is Kind.INTEGER else plain_cast(value, to)
    if source.kind is Kind.VARIANT:
        return convert(apply(JSON, "to_json", value), to)
    if to == JSON and source.kind in _TEXTS:
        return make(JSON, "to_json(parse_json(x))", x=value)
    if to == STRING:
        return _text(value)
    if source == JSON and to.kind in (*NUMBERS, Kind.BOOLEAN):
        text = make(STRING, "nullif(x, 'null')", x=value)
        return convert(convert(text, NUMERIC) if to.kind is Kind.INTEGER else text, to)
    if source.kind in NUMBERS and to.kind in NUMBERS:
        return _number(value, to)
    if source.kind is to.kind is Kind.ARRAY:
        element = convert(Value(exp.to_identifier("_e"), element_of(source)), element_of(to))
        return make(types.array(element.type), "transform(xs, _e -> x)", xs=value, x=element)
    is_parsed = source.kind in _TEXTS and (to.kind in (*NUMBERS, Kind.BOOLEAN) or to in MOMENTS)
    if is_parsed or {source, to} <= set(MOMENTS) or {source, to} == {INT, BOOLEAN}:
        return plain_cast(value, to)
    raise Untranslatable(f"the cast of {title(source)} to {title(to)} has no faithful translation")


def plain_cast(value: Value, to: Type) -> Value:
    """Spark's own cast."""
    return Value(cast(value.tree, to), to)


def coerce(value: Value, to: Type) -> Value:
    """The value where a wider type is expected. Spark widens numbers by itself, as PostgreSQL does."""
    if to in (UNKNOWN, NULL) or value.type == UNKNOWN or (value.is_number and to.kind in NUMBERS):
        return value
    if value.type == LITERAL and to.kind is Kind.DECIMAL:
        return convert(value, NUMERIC)
    if value.type.kind is to.kind is Kind.ARRAY and element_of(value.type).kind in NUMBERS:
        return value
    return convert(value, STRING if to.kind in _TEXTS else to)


def unify(values: Sequence[Value]) -> tuple[list[Value], Type]:
    """The values, ready to be compared or chosen among, and the type of the choice."""
    coerced = [coerce(value, common_type(values)) for value in values]
    return coerced, common_type(coerced)


def array_items(text: str) -> list[Value]:
    """The elements of a constant such as '{1,"a b",NULL}'."""
    inner = text.strip()[1:-1]
    listed = f"{inner}," if inner.strip() else ""
    found = list(_ELEMENT.finditer(listed))
    if text.strip() != f"{{{inner}}}" or "".join(match[0] for match in found) != listed:
        raise Untranslatable(f"{text!r} is not an array of one dimension")
    return [
        Value(exp.Null(), NULL)
        if (match[2] or "").upper() == "NULL"
        else string(match[2] or re.sub(r"(?s)\\(.)", r"\1", match[1]), LITERAL)
        for match in found
    ]


def _constant(text: str, to: Type) -> Value:
    if to in INTERVALS:
        return interval(text)
    if to.kind is Kind.ARRAY:
        items = [convert(item, element_of(to)) for item in array_items(text)]
        return apply(to, "array", *items) if items else plain_cast(apply(to, "array"), to)
    if to.kind in (Kind.INTEGER, Kind.DECIMAL):
        return convert(number(text), to)
    if to == BOOLEAN and text.lower() in ("on", "off"):
        return Value(exp.Boolean(this=text.lower() == "on"), BOOLEAN)
    if to in MOMENTS:
        if not _ISO_MOMENT.fullmatch(text):
            raise Untranslatable(f"the {title(to)} {text!r} must be written as in ISO 8601")
        return Value(cast(text, to), to, text)
    converted = convert(string(text), to)
    return Value(converted.tree, converted.type, text if to in (STRING, JSON) else None)


def _text(value: Value) -> Value:
    if value.type.kind in _TEXTS or value.type == JSON:
        return Value(value.tree, STRING)
    # Spark spells floats, zones and containers in its own way.
    spelled_alike = value.type.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.BOOLEAN, Kind.DATE, Kind.TIMESTAMP_NTZ)
    if not spelled_alike or value.type == NUMERIC:
        raise Untranslatable(f"{title(value.type)} as text has no faithful translation")
    return plain_cast(value, STRING)


def _number(value: Value, to: Type) -> Value:
    source = value.type
    if to.kind is Kind.INTEGER and source.kind is not Kind.INTEGER:
        return plain_cast(apply(source, "rint" if source in (REAL, DOUBLE) else "round", value), to)
    if to == NUMERIC and (source.kind is Kind.DECIMAL or source == INEXACT):
        return value
    if to == NUMERIC and source.kind is Kind.INTEGER:
        return plain_cast(value, numeric(*digits_of(source)))
    if to.kind is Kind.DECIMAL and source in (REAL, DOUBLE):
        # PostgreSQL keeps the digits that a float is sure of, so 0.1 + 0.2 becomes 0.3.
        digits = "%.5e" if source == REAL else "%.14e"
        value = make(STRING, "CASE WHEN x IS NOT NULL THEN format_string(digits, x) END", x=value, digits=digits)
    return plain_cast(value, to)
