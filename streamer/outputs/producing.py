"""A file's records as Debezium envelopes, sent with kafka-python. The whole file is checked before any is sent."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaProducer

from cdc.kafka import broker
from streamer.definitions.sources import Destination, reporting_faults
from streamer.errors import invalid_option
from streamer.outputs.values import TYPES, BadValue, Habits, column_of
from streamer.text.records import Records, unreadable

MOST_BYTES = 256 << 20
"""A file is held in memory."""

_OPS = {
    "c": "c",
    "i": "c",
    "insert": "c",
    "create": "c",
    "r": "c",
    "u": "u",
    "update": "u",
    "upsert": "u",
    "d": "d",
    "delete": "d",
}
_SYNONYMS = {
    "integer": "int",
    "long": "bigint",
    "float": "double",
    "text": "string",
    "bool": "boolean",
    "numeric": "decimal",
}
_MESSAGE_BYTES = 1_000_000

Message = tuple[bytes | None, bytes]


def messages(
    records: Records, name: str, key: Sequence[str], schema: str | None, op_column: str | None, habits: Habits
) -> list[Message]:
    spelled = {column.lower(): column for column in records.columns}

    def own(column: str) -> str:
        if column.lower() not in spelled:
            raise unreadable(name, f"there is no column {column}", f"It has {', '.join(records.columns)}.")
        return spelled[column.lower()]

    key, types = [own(column) for column in key], {own(column): type for column, type in _declared(schema)}
    op_column = own(op_column) if op_column else spelled.get("__op")
    columns = {}
    for column in (column for column in records.columns if column != op_column):
        values = [row.get(column) for _, row in records.rows]
        try:
            columns[column] = column_of(values, types.get(column), habits)
        except BadValue as bad:
            number, problem, hint = bad.args
            raise unreadable(
                name, f"line {records.rows[number][0]}: {column} {str(values[number])!r} {problem}", hint
            ) from None

    def struct(names: Sequence[str]) -> dict[str, Any]:
        return {
            "type": "struct",
            "optional": True,
            "fields": [columns[n].schema | {"optional": True, "field": n} for n in names],
        }

    images = [struct(list(columns)) | {"field": side} for side in ("before", "after")]
    envelope = {
        "type": "struct",
        "fields": [*images, {"type": "string", "field": "op"}, {"type": "int64", "field": "ts_ms"}],
    }
    found, now = [], int(time.time() * 1000)
    for number, (line, record) in enumerate(records.rows):
        said = str(record.get(op_column) or "c").strip().lower() if op_column else "c"
        if (op := _OPS.get(said)) is None or (op == "u" and not key):
            hint = "An update needs --key." if op else "Use c, u or d; or insert, update or delete."
            raise unreadable(name, f"line {line} has the operation {said!r}", hint)
        row = {column: typed.values[number] for column, typed in columns.items()}
        payload = {"before": row if op == "d" else None, "after": None if op == "d" else row, "op": op, "ts_ms": now}
        value = _wrapped(envelope, payload)
        if len(value) > _MESSAGE_BYTES:
            raise unreadable(
                name, f"line {line} makes a message of over {_MESSAGE_BYTES:,} bytes", "Kafka takes no more."
            )
        found.append((_wrapped(struct(key), {column: row[column] for column in key}) if key else None, value))
    return found


def send(found: Sequence[Message], destination: Destination) -> None:
    with reporting_faults(), broker.reaching(destination.connection):
        waits = {"bootstrap_timeout_ms": broker.PATIENCE_MS, "max_block_ms": 4 * broker.PATIENCE_MS}
        producer = KafkaProducer(**destination.connection.for_python(), **waits, linger_ms=20, batch_size=1 << 18)
        try:
            # Without a key, only one partition keeps a delete behind its insert.
            sent = [producer.send(destination.topic, value, key, partition=None if key else 0) for key, value in found]
            producer.flush()
            for future in sent:
                future.get()
        finally:
            producer.close(timeout=1)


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
