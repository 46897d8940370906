"""A file's records as Debezium envelopes, sent with kafka-python. The whole file is checked before any is sent."""

from __future__ import annotations

import base64
import json
import re
import time
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

from streamer.cdc.kafka import broker
from streamer.cdc.messages.layouts import OF_A_FILE
from streamer.errors import invalid_option
from streamer.models.definitions.source_options import Destination, reporting_faults
from streamer.sources.files.records import Records, unreadable
from streamer.sources.files.values import TYPES, Column, ValueOptions, column_of

_OPS = {
    **dict.fromkeys(("c", "i", "insert", "create", "r"), "c"),
    **dict.fromkeys(("u", "update", "upsert"), "u"),
    **dict.fromkeys(("d", "delete"), "d"),
}
_SYNONYMS = {
    "integer": "int",
    "long": "bigint",
    "float": "double",
    "text": "string",
    "bool": "boolean",
    "numeric": "decimal",
}
_LOGICAL = {"date": "IsoDate", "timestamp": "ZonedTimestamp", "timestamp_ntz": "IsoTimestamp"}
_MESSAGE_BYTES = 1_000_000

Message = tuple[bytes | None, bytes]


def messages(
    records: Records,
    name: str,
    key: Sequence[str],
    schema: str | None,
    op_column: str | None,
    value_options: ValueOptions,
) -> list[Message]:
    if not records.columns:
        raise unreadable(name, "there are no records", "Give a CSV file with a header, or a JSON object on each line.")
    spelled = {column.lower(): column for column in records.columns}

    def in_file(column: str) -> str:
        if column.lower() not in spelled:
            raise unreadable(name, f"there is no column {column}", f"It has {', '.join(records.columns)}.")
        return spelled[column.lower()]

    key, types = [in_file(column) for column in key], {in_file(column): type for column, type in _declared(schema)}
    op_column = in_file(op_column) if op_column else spelled.get("__op")
    columns = {
        column: _for_connect(column_of(records, name, column, types.get(column), value_options))
        for column in records.columns
        if column != op_column
    }

    def struct(names: Sequence[str]) -> dict[str, Any]:
        fields = [columns[column][0] | {"optional": True, "field": column} for column in names]
        return {"type": "struct", "optional": True, "fields": fields}

    images = [struct(list(columns)) | {"field": side} for side in ("before", "after")]
    envelope = {
        "type": "struct",
        "name": OF_A_FILE,
        "fields": [*images, {"type": "string", "field": "op"}, {"type": "int64", "field": "ts_ms"}],
    }
    found, now = [], int(time.time() * 1000)
    for number, (line, record) in enumerate(records.rows):
        said = str(record.get(op_column) or "c").strip().lower() if op_column else "c"
        if (op := _OPS.get(said)) is None or (op == "u" and not key):
            hint = "An update needs --key." if op else "Use c, u or d; or insert, update or delete."
            raise unreadable(name, f"line {line} has the operation {said!r}", hint)
        row = {column: values[number] for column, (_, values) in columns.items()}
        payload = {"before": row if op == "d" else None, "after": None if op == "d" else row, "op": op, "ts_ms": now}
        value = _wrapped(envelope, payload)
        if len(value) > _MESSAGE_BYTES:
            problem = f"line {line} makes a message of over {_MESSAGE_BYTES:,} bytes"
            raise unreadable(name, problem, "Kafka takes no more.")
        found.append((_wrapped(struct(key), {column: row[column] for column in key}) if key else None, value))
    return found


def send(found: Sequence[Message], destination: Destination) -> None:
    with reporting_faults():
        broker.send(destination.connection, destination.topic, found)


def _for_connect(column: Column) -> tuple[dict[str, Any], list[Any]]:
    """A column's Kafka Connect schema, and its values as they are sent."""
    if logical := _LOGICAL.get(column.type):
        texts = [value and f"{value.isoformat()}Z" for value in column.values]
        return {"type": "string", "name": f"io.debezium.time.{logical}"}, texts
    if not column.type.startswith("decimal"):
        return {"type": {"int": "int32", "bigint": "int64"}.get(column.type, column.type)}, column.values
    precision, scale = re.findall(r"\d+", column.type)
    wholes = [None if value is None else int(Fraction(value) * 10 ** int(scale)) for value in column.values]
    data = [None if n is None else n.to_bytes(n.bit_length() // 8 + 1, "big", signed=True) for n in wholes]
    sizes = {"scale": scale, "connect.decimal.precision": precision}
    schema = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": sizes}
    return schema, [raw and base64.b64encode(raw).decode() for raw in data]


def _wrapped(schema: dict[str, Any], payload: dict[str, Any]) -> bytes:
    return json.dumps({"schema": schema, "payload": payload}, separators=(",", ":")).encode()


def _declared(schema: str | None) -> Iterator[tuple[str, str]]:
    for part in filter(str.strip, re.split(r",(?![^(]*\))", schema or "")):
        found = re.fullmatch(r"\s*`?(.+?)`?\s+(\w+)\s*(\(\s*\d\d?\s*(?:,\s*\d\d?\s*)?\))?\s*", part)
        kind = found and _SYNONYMS.get(found[2].lower(), found[2].lower())
        if not found or kind not in TYPES:
            raise invalid_option(
                f"The schema cannot have {part.strip()!r}.", f"Give a name, then one of {', '.join(TYPES).upper()}."
            )
        yield found[1], f"{kind}{found[3] or ''}" if kind == "decimal" else str(kind)
