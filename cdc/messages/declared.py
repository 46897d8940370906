"""Codecs for messages with no schema, from the types that the user declared. An ambiguous value is not decoded."""

from __future__ import annotations

from functools import partial

from pyspark.sql import types as T

from streamer.cdc.messages import codecs
from streamer.cdc.messages.codecs import Codec, Sql
from streamer.cdc.messages.reading import Reading

# In any coarser unit, a count since 1970 of this size would be past the year 9999.
_ONLY_NANOSECONDS = 260_000_000_000_000_000


def codec_of(type: T.DataType, reading: Reading, column: str, *, is_key: bool = False) -> Codec:
    match type:
        case T.StructType():
            return codecs.struct_of([(field.name, codec_of(field.dataType, reading, column)) for field in type.fields])
        case T.ArrayType():
            return codecs.array_of(codec_of(type.elementType, reading, column))
        case T.MapType():
            return codecs.map_of(codec_of(type.keyType, reading, column), codec_of(type.valueType, reading, column))
        case T.BinaryType():
            return Codec(T.StringType(), type, lambda text: codecs.from_text(text, reading.binary_mode))
        case T.DecimalType():
            return _decimal(type, reading, is_key)
        case T.DateType():
            return Codec(T.StringType(), type, _date)
        case T.TimestampType() | T.TimestampNTZType():
            return _timestamp(type, reading.unit_of(column))
        case T.DoubleType() | T.FloatType():
            # Under decimal.handling.mode=string these come as text.
            rounds = partial(codecs.is_rounded, type=type)
            return Codec(T.StringType(), type, lambda text: codecs.cast(text, type), rounds=rounds)
    return codecs.plain(type)


def _decimal(type: T.DecimalType, reading: Reading, is_key: bool) -> Codec:
    def decoded(wire: T.DataType, exact: Sql) -> Codec:
        return Codec(
            wire,
            type,
            lambda sent: codecs.cast(exact(sent), type),
            rounds=lambda sent: codecs.is_rounded(exact(sent), type),
        )

    if reading.format == "debezium" and reading.decimal_mode in (None, "precise"):
        return decoded(T.VariantType(), lambda wire: _digits(wire, type, reading))
    return decoded(T.DecimalType(38, 38 - type.precision + type.scale), str) if is_key else codecs.plain(type)


def _digits(wire: str, type: T.DecimalType, reading: Reading) -> str:
    """From a number, digits as text, base64, or the struct of an unconstrained NUMERIC."""
    text, mark = f"CAST({wire} AS STRING)", f"left(to_json({wire}), 1)"

    def number(data: str, scale: str) -> str:
        digits = codecs.unscaled(f"try_to_binary({data}, 'base64')")
        return f"concat({digits}, 'E', -({scale}))"

    variable = number(f"try_variant_get({wire}, '$.value', 'string')", f"try_variant_get({wire}, '$.scale', 'int')")
    arms = [
        f"WHEN {mark} = '{{' THEN {variable}",
        f"WHEN {mark} <> '\"' THEN IF({codecs.is_vague(wire, type.scale)}, NULL, {text})",
    ]
    if reading.decimal_mode is None:
        arms.append(f"WHEN {text} RLIKE '^[0-9]+$' THEN IF(length({text}) % 4 = 0, NULL, {text})")
        arms.append(f"WHEN {text} RLIKE '[.-]|^NAN$' THEN {text}")
    return f"CASE {' '.join(arms)} ELSE {number(text, str(type.scale))} END"


def _date(text: str) -> str:
    days = f"try_cast({text} AS INT)"
    return f"IF({days} IS NULL, {codecs.from_iso(text, T.DateType())}, {codecs.from_days(days)})"


def _timestamp(type: T.DataType, unit: str | None) -> Codec:
    """The codec of ISO text or an epoch count. A count needs a `unit`, unless it is zero or can only be nanoseconds."""

    def decode(text: str) -> str:
        count = f"try_cast({text} AS BIGINT)"
        is_sure = "TRUE" if unit else f"{count} = 0 OR {count} NOT BETWEEN -{_ONLY_NANOSECONDS} AND {_ONLY_NANOSECONDS}"
        counted = codecs.from_epoch(count, unit or "ns", type)
        return f"CASE WHEN {count} IS NULL THEN {codecs.from_iso(text, type)} WHEN {is_sure} THEN {counted} END"

    def rounds(text: str) -> str:
        counted = f"try_cast({text} AS BIGINT) % {1000 if unit in (None, 'ns') else 1} <> 0"
        return f"coalesce({counted}, {codecs.has_nanoseconds(text)})"

    return Codec(T.StringType(), type, decode, rounds=rounds)
