"""Codecs: how a field is encoded in a message, and the SQL that decodes it. That SQL is NULL where it cannot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import types as T

from streamer.sql_text import literal, quote

Sql = Callable[[str], str]

MICROS = {"s": "try_multiply({}, 1000000L)", "ms": "try_multiply({}, 1000L)", "us": "{}", "ns": "floor({} / 1000BD)"}
# PostgreSQL's infinities become the ends of the calendar.
_FIRST, _LAST = "0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"
_FLOAT_DIGITS = 15
_INFINITE = 9_223_372_036_000_000_000
_FIRST_MICROS, _LAST_MICROS = -62_135_596_800_000_000, 253_402_300_799_999_999
# Debezium's infinite dates overflow, to these counts: one pair in a snapshot, and past these bounds in the log.
_LAST_DAY, _FIRST_DAY, _MOST_DAYS = -622_191_234, -625_821_272, 2_000_000_000


@dataclass(frozen=True)
class Codec:
    """Decodes one field, from the `wire` type that it is parsed as to the column's `type`.

    Each function takes the SQL of the wire value, and gives SQL.
    """

    wire: T.DataType
    type: T.DataType
    decode: Sql | None = None
    """The decoded value. None if the wire value needs no decoding."""
    exact: Sql | None = None
    """A number as text, with all its digits."""
    rounds: Sql | None = None
    """Whether decoding loses digits, which a key must not."""
    present: Sql | None = None
    """Whether there is a value, where the wire's own NULL does not tell."""

    def value(self, wire: str) -> str:
        return self.decode(wire) if self.decode else wire

    def is_present(self, wire: str) -> str:
        if self.present:
            return self.present(wire)
        return f"CAST({wire} AS STRING) IS NOT NULL" if self.wire == T.VariantType() else f"{wire} IS NOT NULL"

    def fails(self, wire: str) -> str:
        return f"({self.is_present(wire)} AND {self.value(wire)} IS NULL)" if self.decode else "FALSE"


def ddl(type: T.DataType) -> str:
    match type:
        case T.StructType():
            return f"STRUCT<{', '.join(f'{quote(field.name)}: {ddl(field.dataType)}' for field in type.fields)}>"
        case T.ArrayType():
            return f"ARRAY<{ddl(type.elementType)}>"
        case T.MapType():
            return f"MAP<{ddl(type.keyType)}, {ddl(type.valueType)}>"
    return type.simpleString().upper()


def struct_type(fields: Sequence[tuple[str, T.DataType]]) -> T.StructType:
    return T.StructType([T.StructField(name, type) for name, type in fields])


def plain(type: T.DataType) -> Codec:
    return Codec(type, type)


def array_of(item: Codec) -> Codec:
    def decode(wire: str) -> str:
        return f"IF(exists({wire}, x -> {item.fails('x')}), NULL, transform({wire}, x -> {item.value('x')}))"

    return Codec(T.ArrayType(item.wire), T.ArrayType(item.type), decode if item.decode else None)


def struct_of(fields: Sequence[tuple[str, Codec]]) -> Codec:
    def decode(wire: str) -> str:
        parts = [(name, codec, f"{wire}.{quote(name)}") for name, codec in fields]
        failed = " OR ".join([f"{wire} IS NULL", *(codec.fails(part) for _, codec, part in parts)])
        values = ", ".join(f"{literal(name)}, {codec.value(part)}" for name, codec, part in parts)
        return f"IF({failed}, NULL, named_struct({values}))"

    wire, type = struct_type([(n, c.wire) for n, c in fields]), struct_type([(n, c.type) for n, c in fields])
    return Codec(wire, type, decode if any(codec.decode for _, codec in fields) else None)


def map_of(key: Codec, item: Codec) -> Codec:
    """A map whose keys are not text travels as a list of pairs."""
    type = T.MapType(key.type, item.type)
    if key != plain(T.StringType()):
        return Codec(T.ArrayType(T.ArrayType(T.VariantType())), type, lambda wire: _from_pairs(wire, key, item))

    def decode(wire: str) -> str:
        failed = f"exists(map_values({wire}), x -> {item.fails('x')})"
        return f"IF({failed}, NULL, transform_values({wire}, (k, x) -> {item.value('x')}))"

    return Codec(T.MapType(T.StringType(), item.wire), type, decode if item.decode else None)


def _from_pairs(wire: str, key: Codec, item: Codec) -> str:
    entries = array_of(struct_of([("k", key), ("v", item)]))
    text = f"to_json(transform({wire}, x -> named_struct('k', get(x, 0), 'v', get(x, 1))))"
    return f"map_from_entries({entries.value(f'from_json({text}, {literal(ddl(entries.wire))})')})"


def cast(value: str, type: T.DataType) -> str:
    return f"try_cast({value} AS {ddl(type)})"


def unscaled(data: str, *, is_short: bool = False) -> str:
    """Big-endian two's complement as text. It `is_short` if it cannot have more than eight bytes."""
    width = 16 if is_short else 32
    digits = f"lpad(hex({data}), {width}, IF(substring({data}, 1, 1) >= X'80', 'F', '0'))"
    if not is_short:
        high, low = f"conv(left({digits}, 16), 16, -10)", f"conv(right({digits}, 16), 16, 10)"
        # Both halves get the number's sign, or the lowest numbers of 38 digits would pass through 39.
        carry = f"IF(substring({data}, 1, 1) >= X'80', 1BD, 0BD)"
        whole = f"try_multiply(CAST({high} AS DECIMAL(19)) + {carry}, {2**64}BD)"
        number = f"CAST(try_add({whole}, CAST({low} AS DECIMAL(20)) - {carry} * {2**64}BD) AS STRING)"
    else:
        number = f"conv({digits}, 16, -10)"
    return f"IF(length({data}) BETWEEN 1 AND {width // 2}, {number}, NULL)"


def scaled(digits: str, scale: str) -> str:
    """The text of a number, from that of its digits and the number of them after the point."""
    size, sign = f"ltrim('-', {digits})", f"IF(startswith({digits}, '-'), '-', '')"
    padded = f"lpad({size}, greatest(length({size}), {scale} + 1), '0')"
    pointed = f"concat({sign}, left({padded}, length({padded}) - {scale}), '.', right({padded}, {scale}))"
    return f"IF({scale} > 0, {pointed}, concat({digits}, repeat('0', -({scale}))))"


def from_days(days: str) -> str:
    return (
        f"CASE WHEN {days} < -{_MOST_DAYS} OR abs({days} - {_LAST_DAY}L) < 2 THEN DATE'9999-12-31' "
        f"WHEN {days} > {_MOST_DAYS} OR abs({days} - {_FIRST_DAY}L) < 2 THEN DATE'0001-01-01' "
        f"ELSE date_from_unix_date({days}) END"
    )


def from_epoch(count: str, unit: str, type: T.DataType) -> str:
    """SQL for a timestamp from a count of `unit`s since 1970. The session's zone must be UTC."""
    ends = f"WHEN {count} > {_INFINITE} THEN {_LAST_MICROS} WHEN {count} < -{_INFINITE} THEN {_FIRST_MICROS}"
    return cast(f"timestamp_micros(CASE {ends} ELSE CAST({MICROS[unit].format(count)} AS BIGINT) END)", type)


def from_iso(text: str, type: T.DataType) -> str:
    ends = f"CASE {text} WHEN 'infinity' THEN '{_LAST}' WHEN '-infinity' THEN '{_FIRST}' ELSE {text} END"
    return cast(f"rtrim('Z', {ends})", type)


def has_nanoseconds(text: str) -> str:
    return f"{text} RLIKE '[.][0-9]{{6}}0*[1-9]'"


def is_rounded(text: str, type: T.DataType) -> str:
    """SQL for whether a number, given as text, loses significant digits when it is cast to a type."""

    def digits(number: str) -> str:
        return f"trim(BOTH '0' FROM regexp_replace(CAST({number} AS STRING), '[eE].*|[^0-9]', ''))"

    return f"{digits(text)} <> {digits(cast(text, type))}"


def is_vague(variant: str, scale: int) -> str:
    """SQL for whether a JSON number may have lost digits: Spark reads one with an exponent as a double."""
    return f"schema_of_variant({variant}) = 'DOUBLE' AND abs(CAST({variant} AS DOUBLE)) >= 1E{_FLOAT_DIGITS - scale}"


def time_of_day(count: str, unit: str) -> str:
    """SQL for a time of day as text, since Delta has no such type. MySQL's may be negative, or past 24 hours."""
    size = f"abs(CAST({MICROS[unit].format(count)} AS BIGINT))"
    parts = f"{size} DIV 3600000000, {size} DIV 60000000 % 60, {size} DIV 1000000 % 60, {size} % 1000000"
    text = f"format_string('%s%02d:%02d:%02d.%06d', IF({count} < 0, '-', ''), {parts})"
    return f"IF({count} IS NULL, NULL, rtrim('.', rtrim('0', {text})))"


def from_text(text: str, binary_mode: str) -> str:
    if binary_mode == "hex":
        return f"try_to_binary({text}, 'hex')"
    return f"try_to_binary(translate({text}, '-_', '+/'), 'base64')"
