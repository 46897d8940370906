"""The codec of a field of which only the type is known. A value that could mean two things is not decoded."""

from __future__ import annotations

from pyspark.sql import types as T

from cdc.messages import codecs
from cdc.messages.codecs import Codec
from cdc.messages.reading import Reading

# The sizes at which a count since 1970 can only be in one unit: for seconds and milliseconds, from 1973 to 2100.
_PLAUSIBLE = {"s": (1e8, 4.1e9), "ms": (1e11, 4.1e12), "us": (2.6e14, 2.6e17), "ns": (2.6e17, 1e19)}


def codec_of(type: T.DataType, reading: Reading) -> Codec:
    match type:
        case T.StructType():
            return codecs.struct_of([(field.name, codec_of(field.dataType, reading)) for field in type.fields])
        case T.ArrayType():
            return codecs.array_of(codec_of(type.elementType, reading))
        case T.MapType():
            return codecs.map_of(codec_of(type.keyType, reading), codec_of(type.valueType, reading))
        case T.BinaryType():
            return Codec(T.StringType(), type, lambda text: codecs.from_text(text, reading.binary_mode))
        case T.DecimalType() if reading.format == "debezium" and reading.decimal_mode in (None, "precise"):
            return Codec(T.VariantType(), type, lambda wire: _decimal(wire, type, reading))
        case T.DateType():
            return Codec(T.StringType(), type, _date)
        case T.TimestampType() | T.TimestampNTZType():
            return Codec(T.StringType(), type, lambda text: _timestamp(text, type, reading.time_unit))
        case T.DoubleType() | T.FloatType():
            # Under decimal.handling.mode=string these come as text.
            return Codec(T.StringType(), type, lambda text: codecs.cast(text, type))
    return codecs.plain(type)


def _decimal(wire: str, type: T.DecimalType, reading: Reading) -> str:
    """A number, digits as text, base64, or the struct of an unconstrained NUMERIC."""
    text, mark = f"CAST({wire} AS STRING)", f"left(to_json({wire}), 1)"

    def number(data: str, scale: str) -> str:
        digits = codecs.unscaled(f"try_to_binary({data}, 'base64')")
        return f"concat({digits}, 'E', -({scale}))"

    variable = number(f"try_variant_get({wire}, '$.value', 'string')", f"try_variant_get({wire}, '$.scale', 'int')")
    arms = [f"WHEN {mark} = '{{' THEN {variable}", f"WHEN {mark} <> '\"' THEN {text}"]
    if reading.decimal_mode is None:
        arms.append(f"WHEN {text} RLIKE '^[0-9]+$' THEN IF(length({text}) % 4 = 0, NULL, {text})")
        arms.append(f"WHEN {text} RLIKE '[.-]|^NAN$' THEN {text}")
    return codecs.cast(f"CASE {' '.join(arms)} ELSE {number(text, str(type.scale))} END", type)


def _date(text: str) -> str:
    days = f"try_cast({text} AS INT)"
    return f"IF({days} IS NULL, {codecs.from_iso(text, T.DateType())}, {codecs.from_days(days)})"


def _timestamp(text: str, type: T.DataType, unit: str | None) -> str:
    count = f"try_cast({text} AS BIGINT)"
    units = {unit: "TRUE"} if unit else {u: f"abs({count}) BETWEEN {a} AND {b}" for u, (a, b) in _PLAUSIBLE.items()}
    arms = [f"WHEN {count} = 0 OR {test} THEN {codecs.from_epoch(count, name, type)}" for name, test in units.items()]
    return f"CASE WHEN {count} IS NULL THEN {codecs.from_iso(text, type)} {' '.join(arms)} END"
