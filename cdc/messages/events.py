"""Framed messages as change events, with the mirror's columns as c0, c1 and so on.

| Column | Meaning |
|---|---|
| `partition`, `offset`, `half`, `sent_at` | Its place in Kafka. An update may be a delete and then an insert. |
| `op` | Debezium's, or `x` for a tombstone. An incremental snapshot's read is a `u`. |
| `position`, `snapshot`, `committed_at`, `collection` | From the source block |
| `processed_at`, `run` | The connector's clock in nanoseconds, and a number for the run of it that sent the event |
| `txn`, `txn_order` | Its transaction, and its number among that one's events on this table |
| `lacking` | The numbers of the columns for which it has only a placeholder |
| `is_rekeyed` | Whether it is the delete with which a change of key begins |
| `fault` | Why it cannot be applied. It never quotes a value, which may be one that the user has left out. |
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from cdc.messages import frames, positions
from cdc.messages.codecs import Codec, ddl, struct_type
from cdc.messages.layouts import CORRUPT, Layout
from cdc.messages.placeholders import is_placeholder
from cdc.messages.reading import Reading
from cdc.spelling import literal, quote

_KAFKA = ("partition", "offset", "sent_at", "is_rekeyed", "run")
_ABOUT = ("position", "snapshot", "committed_at", "collection", "processed_at", "txn", "txn_order")
_SOURCE_FIELDS: dict[str, T.DataType] = {
    **dict.fromkeys(("sequence", "file", "snapshot", "db", "schema", "table"), T.StringType()),
    **dict.fromkeys(("lsn", "pos", "row", "ts_ms"), T.LongType()),
}
_TRANSACTION = {"id": T.StringType(), "data_collection_order": T.LongType()}
_CLOCKS = {"ts_ns": 1, "ts_us": 1000, "ts_ms": 1_000_000}
_NO_OLD_ROW = "it has no old row, which a table with no key needs: set REPLICA IDENTITY FULL, or give key="


@dataclass(frozen=True)
class Shape:
    """A mirror's columns, and the names of those that are its key."""

    schema: T.StructType
    key: tuple[str, ...]

    @property
    def values(self) -> list[str]:
        return [f"c{number}" for number in range(len(self.schema))]

    @property
    def keys(self) -> list[str]:
        return [f"c{self.schema.names.index(name)}" for name in self.key]

    def numbered(self) -> list[str]:
        """The SQL that gives a row of the mirror the columns of an event."""
        return [f"{quote(name)} AS {value}" for name, value in zip(self.schema.names, self.values, strict=True)]

    def named(self) -> list[str]:
        return [f"{value} AS {quote(name)}" for name, value in zip(self.schema.names, self.values, strict=True)]


def transaction_of(id: str) -> str:
    """PostgreSQL's has the event's own LSN after its colon."""
    return f"IF({id} RLIKE '^[0-9]+:[0-9]+$', substring_index({id}, ':', 1), {id})"


class Decoding:
    """The events of the messages of one frame. `keys` has the layouts of those key frames that hold the whole key."""

    def __init__(
        self,
        frame: str,
        layout: Layout,
        keys: Mapping[str, Layout],
        shape: Shape,
        reading: Reading,
        fills: Mapping[str, str],
        *,
        all_have_keys: bool,
    ) -> None:
        self._all_have_keys = all_have_keys
        self._is_tombstone = frame == frames.NONE
        self._layout = layout
        self._keys = keys
        self._shape = shape
        self._reading = reading
        self._fills = fills
        self._fields = {name.lower(): (name, codec) for name, codec in layout.fields.items()}

    def events(self, framed: DataFrame) -> DataFrame:
        # Spark generates no code for a step that parses, so one step does all the parsing.
        is_json_envelope = self._layout.is_envelope and not self._layout.avro
        may_go = """contains(value, '"d"')""" if is_json_envelope else "TRUE"
        parsed = (
            f"IF(key_frame = {literal(frame)} AND {may_go}, {self._parsed_key(layout)}, NULL) AS parsed{number}"
            for number, (frame, layout) in enumerate(self._keys.items())
        )
        rows = framed.selectExpr(
            *_KAFKA, "key IS NOT NULL AS has_key", "key_frame", f"{self._parsed()} AS body", *parsed
        )
        rows = rows.selectExpr("*", f"{self._op()} AS said", *self._about())
        keys = (f"IF(said IN ('d', 'x'), parsed{number}, NULL) AS key{number}" for number in range(len(self._keys)))
        rows = rows.selectExpr("*", f"{self._halves()} AS half", *keys)
        rows = rows.selectExpr("*", "(said IN ('d', 'x') OR half = 0) AS goes")
        columns = [self._column(number, column) for number, column in enumerate(self._shape.schema.fields)]
        rows = rows.selectExpr("*", *(f"{column.value} AS c{number}" for number, column in enumerate(columns)))
        lacking = [f"IF({c.is_lacking}, {number}, -1)" for number, c in enumerate(columns) if c.is_lacking]
        op = "CASE WHEN half = 0 THEN 'd' WHEN said = 'r' AND snapshot = 'incremental' THEN 'u' ELSE said END"
        return rows.selectExpr(
            *_KAFKA,
            *_ABOUT,
            "half",
            f"{op} AS op",
            f"IF({' OR '.join(c.is_lacking for c in columns if c.is_lacking) or 'FALSE'}, "
            f"array_remove(array({', '.join(lacking) or '0'}), -1), NULL) AS lacking",
            f"{self._fault(columns)} AS fault",
            *self._shape.values,
        )

    def _parsed(self) -> str:
        layout = self._layout
        wires = {name: codec.wire for name, codec in layout.fields.items()}
        if layout.is_envelope:
            old = {name: wire for name, wire in wires.items() if not self._shape.key or self._is_key(name)}
            blocks: dict[str, Mapping[str, T.DataType]] = {
                "before": old,
                "after": wires,
                "source": _SOURCE_FIELDS,
                "transaction": _TRANSACTION,
            }
            wanted: dict[str, T.DataType] = {name: struct_type(list(part.items())) for name, part in blocks.items()}
            wanted |= {"op": T.StringType()} | dict.fromkeys(_CLOCKS, T.LongType())
        else:
            added = {f"__{via}{name}": type for name, type in _SOURCE_FIELDS.items() for via in ("", "source_")}
            wanted = added | dict.fromkeys(("__op", "__deleted"), T.StringType()) | wires
        return layout.parse("IF(FALSE, value, NULL)" if self._is_tombstone or layout.fault else "value", wanted)

    def _parsed_key(self, layout: Layout) -> str:
        wires, body = {name: codec.wire for name, codec in layout.fields.items()}, "key"
        if layout.schema is None and len(wires) == 1:
            # A plain producer's key is often just the value.
            ((name, wire),) = wires.items()
            text, opening = "CAST(key AS STRING)", literal("{" + _json_name(name))
            is_json = f"startswith({text}, '\"')" if wire == T.StringType() else f"try_parse_json({text}) IS NOT NULL"
            either = f"IF({is_json}, concat({opening}, {text}, '}}'), to_json(map({literal(name)}, {text})))"
            body = f"IF(startswith(ltrim({text}), '{{'), {text}, {either})"
        return layout.parse(body, wires)

    def _get(self, type: T.DataType, *path: str) -> str:
        return f"CAST({f'body.{quote(*path)}' if self._layout.has(*path) else 'NULL'} AS {ddl(type)})"

    def _source(self, name: str) -> str:
        type = _SOURCE_FIELDS[name]
        if self._layout.is_envelope:
            return self._get(type, "source", name)
        # A flattened record's own __ts_ms is the connector's.
        spellings = [f"__source_{name}", *([] if name == "ts_ms" else [f"__{name}"])]
        return f"coalesce({', '.join(self._get(type, spelling) for spelling in spellings)})"

    def _op(self) -> str:
        text = T.StringType()
        if self._is_tombstone:
            return "'x'"
        if self._layout.is_envelope:
            return self._get(text, "op")
        return f"IF({self._get(text, '__deleted')} = 'true', 'd', coalesce({self._get(text, '__op')}, 'u'))"

    def _about(self) -> list[str]:
        def own(type: T.DataType, *path: str) -> str:
            return self._get(type, *path) if self._layout.is_envelope else f"CAST(NULL AS {ddl(type)})"

        clocks = (f"try_multiply({own(T.LongType(), name)}, {factor})" for name, factor in _CLOCKS.items())
        txn = own(T.StringType(), "transaction", "id")
        collection = f"concat(coalesce({self._source('schema')}, {self._source('db')}), '.', {self._source('table')})"
        values = (
            positions.of_event(self._source, counts_rows=not self._reading.compressed_binlog),
            self._source("snapshot"),
            self._source("ts_ms"),
            f"IF({txn} IS NULL, NULL, {collection})",
            f"coalesce({', '.join(clocks)})",
            transaction_of(txn),
            own(T.LongType(), "transaction", "data_collection_order"),
        )
        return [f"{value} AS {name}" for value, name in zip(values, _ABOUT, strict=True)]

    def _halves(self) -> str:
        """An update also deletes its old row where there is no key, or where it changes a key that Kafka lacks."""
        if self._all_have_keys or not self._layout.is_envelope or not self._layout.has("before"):
            return "1"
        splits = "said = 'u' AND body.before IS NOT NULL"
        if self._shape.key:
            names = [name for name in self._layout.fields if self._is_key(name)]
            old, new = (", ".join(f"body.{quote(side, name)}" for name in names) for side in ("before", "after"))
            known = ", ".join(map(literal, self._keys)) or "''"
            splits += f" AND key_frame NOT IN ({known}) AND to_json(struct({old})) <> to_json(struct({new}))"
        return f"explode(IF({splits}, array(0, 1), array(1)))"

    def _column(self, number: int, column: T.StructField) -> _Column:
        name, codec = self._fields.get(column.name.lower(), ("", None))
        value, failed, is_lacking = self._fills.get(column.name, "NULL"), "FALSE", None
        if codec is not None and not self._layout.fault:
            wire = self._wire(name, codec)
            value = codec.value(wire)
            if self._reading.format == "debezium" and self._shape.key and not self._is_key(name):
                is_lacking = is_placeholder(wire, codec.wire, self._reading.unavailable_value)
            if codec.decode or codec.type != column.dataType:
                is_used = "TRUE" if self._is_key(name) or not self._shape.key else "NOT goes"
                is_real = f"NOT coalesce({is_lacking or 'FALSE'}, FALSE)"
                failed = f"c{number} IS NULL AND {is_used} AND {codec.is_present(wire)} AND {is_real}"
        value = f"try_cast({value} AS {ddl(column.dataType)})"
        for position, layout in enumerate(self._keys.values() if self._is_key(column.name) else ()):
            own, key_codec = next((n, c) for n, c in layout.fields.items() if n.lower() == column.name.lower())
            part = f"key{position}.{quote(own)}"
            decoded = f"try_cast({key_codec.value(part)} AS {ddl(column.dataType)})"
            value = f"IF(key{position} IS NULL, {value}, {decoded})"
            failed += f" OR (c{number} IS NULL AND {key_codec.is_present(part)})"
        return _Column(value, failed, is_lacking and f"(NOT goes AND {is_lacking})")

    def _wire(self, name: str, codec: Codec) -> str:
        if not self._layout.is_envelope:
            return f"body.{quote(name)}"
        old, new = (f"body.{quote(s, name)}" if self._layout.has(s) else "NULL" for s in ("before", "after"))
        if self._shape.key:
            return f"IF(goes, {old}, {new})" if self._is_key(name) else new
        is_kept = is_placeholder(new, codec.wire, self._reading.unavailable_value) or "FALSE"
        return f"IF(goes OR (said = 'u' AND {is_kept}), {old}, {new})"

    def _fault(self, columns: Sequence[_Column]) -> str:
        layout, keys = self._layout, [f"key{number}" for number in range(len(self._keys))]
        has_key = " OR ".join(f"{key} IS NOT NULL" for key in keys) or "FALSE"
        bad_keys = [
            f"{key}.{CORRUPT} IS NOT NULL" for key, own in zip(keys, self._keys.values(), strict=True) if not own.avro
        ]
        tests: list[tuple[str, str | None]] = [("TRUE", layout.fault)] if layout.fault else []
        tests.append((" OR ".join(bad_keys) or "FALSE", "its key does not have the types of the key's columns"))
        if self._is_tombstone:
            tests.append((f"has_key AND NOT ({has_key})", "it is a tombstone whose key lacks a key column"))
        else:
            is_whole = "TRUE" if layout.avro else f"body.{CORRUPT} IS NULL"
            tests.append((f"body IS NULL OR NOT ({is_whole})", "it is not valid, or a field has another type"))
            tests.append(("NOT coalesce(said IN ('r', 'c', 'u', 'd', 't', 'm'), FALSE)", "it has no known op"))
            tests.append(("said IN ('t', 'm')", None))
        if layout.is_envelope and not self._is_tombstone:
            old, new = (f"body.{s} IS NULL" if layout.has(s) else "TRUE" for s in ("before", "after"))
            tests.append((f"said <> 'd' AND {new}", "it has no new row"))
            if self._shape.key:
                tests.append((f"said = 'd' AND {old} AND NOT ({has_key})", "it has neither a key nor an old row"))
            else:
                tests.append((f"said IN ('u', 'd') AND {old}", _NO_OLD_ROW))
        for own, column in zip(self._shape.schema.fields, columns, strict=True):
            tests.append((column.failed, f"its {own.name} cannot be read as {ddl(own.dataType)} in just one way"))
        if (layout.schema is None and not self._is_tombstone) or layout.avro:
            is_empty = " AND ".join(f"{value} IS NULL" for value in self._shape.values)
            is_keyless = layout.is_envelope and not self._shape.key
            tests.append(("FALSE" if is_keyless else is_empty, "it has none of the source's columns"))
        arms = (f"WHEN {test} THEN {'NULL' if why is None else literal(why)}" for test, why in tests)
        return f"CASE {' '.join(arms)} END"

    def _is_key(self, name: str) -> bool:
        return name.lower() in map(str.lower, self._shape.key)


@dataclass(frozen=True)
class _Column:
    """The SQL of a column's value, of whether that could not be decoded, and of whether it is a placeholder."""

    value: str
    failed: str
    is_lacking: str | None


def _json_name(name: str) -> str:
    return json.dumps(name) + ":"
