"""What the messages of one frame hold, and how they are parsed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import types as T

from cdc.messages import connect, declared
from cdc.messages.avro import AvroSchema
from cdc.messages.codecs import Codec, ddl, struct_type
from cdc.messages.reading import Reading
from cdc.spelling import literal

CORRUPT = "_st_corrupt"

# What Debezium's flattening can add to a row, by its place in an envelope.
_ADDED = ("op", "deleted", "lsn", "sequence", "file", "pos", "row", "snapshot", "ts_ms", "ts_us", "ts_ns", "txid")
_ALSO_ADDED = ("table", "db", "schema", "name", "connector", "version", "server_id", "gtid", "xmin")


@dataclass(frozen=True)
class Layout:
    """`fields` are those that the mirror keeps. With a `fault`, no message of the frame can be read."""

    fields: dict[str, Codec] = field(default_factory=dict)
    is_envelope: bool = False
    schema: Mapping[str, Any] | None = None
    """The Connect schema of the whole message, if it has one."""
    defaults: dict[str, str] = field(default_factory=dict)
    """The SQL of the value that the source gave to the rows that it had when a field was added."""
    avro: str | None = None
    fault: str | None = None

    def parse(self, body: str, wanted: Mapping[str, T.DataType]) -> str:
        """The SQL of a struct with the wanted fields. In Avro it has those of the schema, whatever is wanted."""
        if self.avro:
            return f"from_avro(substring({body}, 6), {literal(self.avro)}, map('mode', 'PERMISSIVE'))"
        type = struct_type([*wanted.items(), (CORRUPT, T.StringType())])
        options = f"map('columnNameOfCorruptRecord', '{CORRUPT}', 'allowSingleQuotes', 'false')"
        return f"from_json(CAST({body} AS STRING), {literal(ddl(type))}, {options})"

    def has(self, *path: str) -> bool:
        """Whether `parse` gives this field when it is wanted."""
        return not self.avro or _child(self.schema, *path) is not None


def from_schema(schema: Mapping[str, Any] | AvroSchema, reading: Reading, types: T.StructType) -> Layout:
    """`types` are those that the user has given to some fields."""
    avro, whole = (schema.text, schema.connect) if isinstance(schema, AvroSchema) else (None, schema)
    given = {column.name.lower(): column.dataType for column in types.fields}
    try:
        image = _child(whole, "after") or _child(whole, "before")
        is_envelope = bool(reading.format == "debezium" and _child(whole, "op") and image and "fields" in image)
        fields, defaults = {}, {}
        for part in (image if image and is_envelope else whole)["fields"]:
            name = part["field"]
            if reading.keeps(name) and (is_envelope or name.lower() in given or not is_added(name)):
                codec = connect.codec_of(part, is_json=avro is None)
                fields[name] = codec = connect.retyped(codec, given.get(name.lower(), codec.type), reading)
                if part.get("default") is not None:
                    text, wire = json.dumps({"v": part["default"]}), struct_type([("v", codec.wire)])
                    defaults[name] = codec.value(f"from_json({literal(text)}, {literal(ddl(wire))}).v")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        return Layout(fault=f"its schema is not that of a record that Kafka Connect could send ({error!r})")
    return Layout(fields, is_envelope, whole, defaults, avro)


def from_types(types: T.StructType, reading: Reading, *, is_envelope: bool) -> Layout:
    kept = [column for column in types.fields if reading.keeps(column.name)]
    return Layout({column.name: declared.codec_of(column.dataType, reading) for column in kept}, is_envelope)


def is_added(name: str) -> bool:
    rest = name.lower().removeprefix("__")
    return name.startswith("__") and (rest in _ADDED + _ALSO_ADDED or rest.startswith(("source_", "transaction_")))


def _child(schema: Mapping[str, Any] | None, *path: str) -> Mapping[str, Any] | None:
    for name in path:
        schema = next((part for part in (schema or {}).get("fields") or () if part.get("field") == name), None)
    return schema
