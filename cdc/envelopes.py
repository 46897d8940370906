"""Rows as the messages that Debezium's JSON converter would send for them, schemas included."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.cdc.messages.connect import DIGITS_IN_A_LONG, SPARK_TYPE
from streamer.sql_text import literal, quote

_PRIMITIVES = {
    "byte": "int8",
    "short": "int16",
    "integer": "int32",
    "long": "int64",
    "float": "float",
    "double": "double",
    "boolean": "boolean",
    "binary": "bytes",
}
_LOGICAL = {"date": "time.IsoDate", "timestamp": "time.ZonedTimestamp", "timestamp_ntz": "time.IsoTimestamp"}
_FORMATS = {
    "dateFormat": "yyyy-MM-dd'Z'",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS'Z'",
    "timeZone": "UTC",
    "ignoreNullFields": "false",
}
_OPTIONS = f"map({', '.join(literal(text) for pair in _FORMATS.items() for text in pair)})"
_SOURCE = {"connector": "string", "table": "string", "ts_ms": "int64", "snapshot": "string", "sequence": "string"}


def schema_of(type: T.DataType) -> dict[str, Any]:
    found: dict[str, Any] = {"type": _PRIMITIVES.get(type.typeName(), "string"), "optional": True}
    match type:
        case T.StructType():
            return found | {
                "type": "struct",
                "fields": [schema_of(f.dataType) | {"field": f.name} for f in type.fields],
            }
        case T.ArrayType():
            return found | {"type": "array", "items": schema_of(type.elementType)}
        case T.MapType():
            return found | {"type": "map", "keys": schema_of(type.keyType), "values": schema_of(type.valueType)}
        case T.DecimalType():
            sizes = {"scale": str(type.scale), "connect.decimal.precision": str(type.precision)}
            return found | {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": sizes}
        case T.VariantType():
            return found | {"name": "io.debezium.data.Json", "parameters": {SPARK_TYPE: "variant"}}
    return found | ({"name": f"io.debezium.{_LOGICAL[type.typeName()]}"} if type.typeName() in _LOGICAL else {})


def wrappers(row: T.StructType, key: Sequence[str]) -> tuple[str, str]:
    """The text that comes before the payload of a key, and of a value."""
    source = {"type": "struct", "fields": [{"type": t, "optional": True, "field": n} for n, t in _SOURCE.items()]}
    parts = {"before": schema_of(row), "after": schema_of(row), "source": source, "op": {"type": "string"}}
    parts["ts_ms"] = schema_of(T.LongType())
    value = {"type": "struct", "fields": [schema | {"field": name} for name, schema in parts.items()]}
    key_schema = schema_of(T.StructType([row[name] for name in key]))
    first, second = (
        f'{{"schema":{json.dumps(schema, separators=(",", ":"))},"payload":' for schema in (key_schema, value)
    )
    return first, second


def messages(changes: DataFrame, row: T.StructType, key: Sequence[str], table: str, generation: int) -> DataFrame:
    """Encode changes as Kafka's `key` and `value`.

    `changes` has the columns `op`, `before`, `after`, `version`, `committed_at` and `snapshot`.
    """
    either = "coalesce(after, before)"
    key_fields = ", ".join(f"{literal(name)}, {_sent(f'{either}.{quote(name)}', row[name].dataType)}" for name in key)
    source = (
        f"named_struct('connector', 'streamer', 'table', {literal(table)}, 'ts_ms', committed_at, "
        f"""'snapshot', snapshot, 'sequence', format_string('["{generation}","%d"]', version + 1))"""
    )
    body = (
        f"named_struct('before', {_sent('before', row)}, 'after', {_sent('after', row)}, 'source', {source}, "
        "'op', op, 'ts_ms', unix_millis(now()))"
    )
    for_key, for_value = map(literal, wrappers(row, key))
    return changes.selectExpr(
        # A compacted topic refuses a message with no key, so a truncate has one of NULLs.
        f"concat({for_key}, to_json(named_struct({key_fields}), {_OPTIONS}), '}}') AS key",
        f"concat({for_value}, to_json({body}, {_OPTIONS}), '}}') AS value",
    )


def _unscaled(value: str, type: T.DecimalType) -> str:
    """The unscaled value in big-endian two's complement. As a JSON number, a small one would be read as a float."""
    digits = f"CAST(replace(CAST({value} AS STRING), '.') AS DECIMAL(38))"
    if type.precision <= DIGITS_IN_A_LONG:
        return f"unhex(lpad(hex(CAST({digits} AS BIGINT)), 16, '0'))"
    high = f"hex({digits} DIV {2**64}BD - IF({digits} % {2**64}BD < 0, 1, 0))"
    low = f"conv(CAST(pmod({digits}, {2**64}BD) AS STRING), 10, 16)"
    return f"unhex(concat(lpad({high}, 16, '0'), lpad({low}, 16, '0')))"


def _sent(value: str, type: T.DataType) -> str:
    """A value in the form in which `to_json` writes what Connect would."""
    match type:
        case T.VariantType():
            return f"to_json({value})"
        case T.DecimalType():
            return _unscaled(value, type)
        case T.StructType():
            parts = (f"{literal(f.name)}, {_sent(f'{value}.{quote(f.name)}', f.dataType)}" for f in type.fields)
            return f"IF({value} IS NULL, NULL, named_struct({', '.join(parts)}))"
        case T.ArrayType():
            return f"transform({value}, x -> {_sent('x', type.elementType)})"
        case T.MapType() if type.keyType == T.StringType():
            return f"transform_values({value}, (k, x) -> {_sent('x', type.valueType)})"
        case T.MapType():
            sides = (_sent("x.key", type.keyType), _sent("x.value", type.valueType))
            pair = ", ".join(f"variant_get(parse_json(to_json(array({side}), {_OPTIONS})), '$[0]')" for side in sides)
            return f"transform(map_entries({value}), x -> array({pair}))"
    return value
