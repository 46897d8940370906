"""What the messages of one frame hold, and how they are parsed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import types as T

from streamer.cdc.messages import connect, declared, documents, kinds
from streamer.cdc.messages.avro import AvroSchema
from streamer.cdc.messages.codecs import Codec, ddl, struct_type
from streamer.cdc.messages.reading import Reading
from streamer.sql_text import literal

CORRUPT = "_st_corrupt"
OF_A_FILE = "streamer.File"
"""The name of the schema in which a file's records are sent."""
OF_POSTGRESQL = frozenset(("sequence", "lsn", "snapshot", "ts_ms", "name", "db", "schema", "table"))

# What Debezium's flattening can add to a row, by its place in an envelope.
_ADDED = ("op", "deleted", "lsn", "sequence", "file", "pos", "row", "snapshot", "ts_ms", "ts_us", "ts_ns", "txid")
_ALSO_ADDED = ("table", "db", "schema", "name", "connector", "version", "server_id", "gtid", "xmin")
_OF_OTHER_LOGS = ("commit_lsn", "change_lsn", "event_serial_no", "scn", "commit_scn", "rs_id", "ssn")


@dataclass(frozen=True)
class Layout:
    """How to parse the messages of one frame.

    `fields` has a codec for each field that the mirror keeps. With a `fault`, no message of the frame can be read.
    """

    fields: dict[str, Codec] = field(default_factory=dict)
    is_envelope: bool = False
    schema: Mapping[str, Any] | None = None
    """The Connect schema of the whole message, if it has one."""
    avro: str | None = None
    fault: str | None = None
    names: tuple[str, ...] | None = None
    """All its fields, kept or not, if each message has just these."""
    kinds: dict[str, str] = field(default_factory=dict)
    preset: frozenset[str] = frozenset()
    """The fields that have a default, or cannot be NULL."""
    is_document: bool = False
    source: frozenset[str] | None = None
    """The fields of its `source` block, if known. SQL that covers every database's fields is too long to compile."""

    @property
    def is_of_a_file(self) -> bool:
        return self.schema is not None and self.schema.get("name") == OF_A_FILE

    def find(self, column: str) -> str | None:
        """The layout's spelling of a kept field, matched in any letter case."""
        return next((name for name in self.fields if name.lower() == column.lower()), None)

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
    """The layout of messages that have a schema. `types` override those of the fields that they name."""
    avro, whole = (schema.text, schema.connect) if isinstance(schema, AvroSchema) else (None, schema)
    given = {column.name.lower(): column.dataType for column in types.fields}
    try:
        image = _child(whole, "after") or _child(whole, "before")
        has_op = reading.format == "debezium" and _child(whole, "op") is not None
        if has_op and image and image["type"] == "string" and _child(whole, "source", "collection"):
            return replace(of_documents(types, reading), schema=whole, avro=avro)
        is_envelope = bool(has_op and image and "fields" in image)
        parts = {part["field"]: part for part in (image if image and is_envelope else whole)["fields"]}
        names = tuple(name for name in parts if is_envelope or name.lower() in given or not is_added(name))
        fields, field_kinds = {}, {}
        for name in filter(reading.keeps, names):
            codec = connect.codec_of(parts[name], is_json=avro is None)
            field_kinds[name] = kinds.kind_of(codec.type, parts[name].get("name") or "")
            fields[name] = connect.retyped(codec, given.get(name.lower(), codec.type), reading)
        block = _child(whole, "source") if is_envelope else None
        source = frozenset(part["field"] for part in block["fields"]) if block and "fields" in block else None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        return Layout(fault=f"its schema is not that of a record that Kafka Connect could send ({error!r})")
    preset = (name for name, part in parts.items() if part.get("default") is not None or part.get("optional") is False)
    return Layout(
        fields, is_envelope, whole, avro, names=names, kinds=field_kinds, preset=frozenset(preset), source=source
    )


def from_types(types: T.StructType, reading: Reading, seen: Sequence[str] | None, *, is_envelope: bool) -> Layout:
    """The layout of messages with no schema, from the declared types.

    `seen` are the field names found in the messages. Debezium sends every field, but other producers omit NULLs.
    """
    is_whole, fields = seen is not None and reading.format == "debezium", {}
    spelled = {name.lower(): name for name in seen or ()}
    for column in (stated for stated in types.fields if reading.keeps(stated.name)):
        if (lower := column.name.lower()) in spelled or not is_whole:
            name = column.name if column.name in (seen or ()) else spelled.get(lower, column.name)
            fields[name] = declared.codec_of(column.dataType, reading, name)
    names = tuple(name for name in seen or () if is_envelope or name in fields or not is_added(name))
    return Layout(fields, is_envelope, names=names if is_whole else None)


def of_documents(types: T.StructType, reading: Reading) -> Layout:
    stated = tuple(name for name in types.names if name.lower() != documents.KEY)
    return Layout(documents.fields_of(types, reading), True, names=stated or (documents.WHOLE,), is_document=True)


def is_added(name: str) -> bool:
    rest = name.lower().removeprefix("__")
    return name.startswith("__") and (
        rest in _ADDED + _ALSO_ADDED + _OF_OTHER_LOGS or rest.startswith(("source_", "transaction_"))
    )


def _child(schema: Mapping[str, Any] | None, *path: str) -> Mapping[str, Any] | None:
    for name in path:
        schema = next((part for part in (schema or {}).get("fields") or () if part.get("field") == name), None)
    return schema
