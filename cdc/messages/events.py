"""Decodes framed messages into change events, with the mirror's columns as c0, c1 and so on.

An update that must delete its old row becomes two events: `half` 0 is the delete, and `half` 1 the new row. In the SQL,
`said` is the op as the message gives it, and `goes` says that an event removes a row. Events have these columns:

| Column | Meaning |
|---|---|
| `partition`, `offset`, `half`, `sent_at` | Its place in Kafka. An update may be a delete and then an insert. |
| `op` | Debezium's op; `x` for a tombstone; `o` for a replay in an older schema. An incremental read is a `u`. |
| `position`, `snapshot`, `committed_at`, `server`, `collection` | From the source block |
| `origin` | A number for its connector and its table, of which a topic may have several |
| `processed_at`, `run`, `detail` | With no key: the connector's clock, and numbers for its run and its log record |
| `is_signalled` | With no key: whether a read is of a signalled snapshot, since its connector was already streaming |
| `txn`, `txn_order` | Its transaction, and its number among that one's events on this table |
| `lacking` | The numbers of the columns for which it has only a placeholder |
| `is_rekeyed` | Whether it is the delete with which a change of key begins |
| `has_key`, `has_old`, `is_foreseen` | Whether its message has a key, an old row, and the frames that were expected |
| `image` | Of an update that keeps its key: the old row's columns that `images` compares |
| `fault` | Why it cannot be applied. It never quotes a value, which may be one that the user has left out. |
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.cdc.messages import images, kinds
from streamer.cdc.messages.about import About
from streamer.cdc.messages.codecs import Codec, ddl, struct_type
from streamer.cdc.messages.foresight import OTHER, verbatim
from streamer.cdc.messages.layouts import CORRUPT, Layout
from streamer.cdc.messages.placeholders import is_placeholder
from streamer.cdc.messages.reading import Reading
from streamer.cdc.messages.shape import FORMER, HELD, Shape, field_of, is_hidden, value_type
from streamer.sql_text import literal, quote

_KAFKA = ("partition", "offset", "sent_at", "is_rekeyed", "run")
_NO_OLD_ROW = "it has no old row, which a table with no key needs: set REPLICA IDENTITY FULL, or give key="
_NO_OLD_KEY = "it has no old row to show whether the stated key has changed: set REPLICA IDENTITY FULL"
_BEFORE, _AFTER = "before", "after"
_HAS_ROW = "said IN ('r', 'c', 'u')"


@dataclass(frozen=True)
class _Column:
    """The SQL of a column's value, of whether that could not be decoded, and of whether it is a placeholder."""

    value: str
    failed: str
    is_lacking: str | None


@dataclass(frozen=True)
class Decoding:
    """Builds the query that decodes the messages of one value frame into events.

    `keys` has the layouts of the key frames that hold the whole key. With `keeps_old_rows`, a delete has all its
    columns, though the database may have sent NULL or zero for those that it does not log.
    """

    layout: Layout
    keys: Mapping[str, Layout]
    shape: Shape
    reading: Reading
    all_have_keys: bool
    keeps_old_rows: bool = False

    def events(self, framed: DataFrame) -> DataFrame:
        layout, shape, about = self.layout, self.shape, About(self.layout, not self.shape.key)
        is_in_row = layout.is_envelope and not layout.avro and all(map(layout.find, shape.key))
        needs_key = """(value IS NULL OR contains(value, '"d"'))""" if is_in_row else "TRUE"
        parsed = (
            f"IF(key_frame = {literal(frame)} AND {needs_key}, {_parsed_key(key_layout)}, NULL) AS key{number}"
            for number, (frame, key_layout) in enumerate(self.keys.items())
        )
        # Spark generates no code for a step that parses, so one step does all the parsing.
        rows = framed.selectExpr(
            *_KAFKA,
            "key IS NOT NULL AS has_key",
            "key_frame",
            "value_frame",
            f"{about.parsed(self._wires)} AS body",
            f"{self._misreading} AS misreading",
            *parsed,
        )
        rows = rows.selectExpr("*", f"{about.op} AS said", *(f"{sql} AS {n}" for n, sql in about.columns.items()))
        rows = rows.selectExpr("*", f"{self._halves()} AS half")
        is_outdated = f"said IN ('c', 'u') AND {shape.is_older} AND {shape.was_seen}" if shape.key else "FALSE"
        rows = rows.selectExpr("*", "(said IN ('d', 'x') OR half = 0) AS goes", f"{is_outdated} AS is_outdated")
        columns = [self._column(number, column) for number, column in enumerate(shape.schema.fields)]
        rows = rows.selectExpr("*", *(f"{column.value} AS c{number}" for number, column in enumerate(columns)))
        lacking = [f"IF({c.is_lacking}, {number}, -1)" for number, c in enumerate(columns) if c.is_lacking]
        op = "WHEN is_outdated THEN 'o' WHEN half = 0 THEN 'd' WHEN said = 'r' AND snapshot = 'incremental' THEN 'u'"
        return rows.selectExpr(
            *_KAFKA,
            *about.columns,
            "half",
            "has_key",
            f"{'TRUE' if layout.is_document else f'NOT {self._lacks_image(_BEFORE)}'} AS has_old",
            f"key_frame <> '{OTHER}' AND value_frame <> '{OTHER}' AS is_foreseen",
            f"CASE {op} ELSE said END AS op",
            f"IF({' OR '.join(c.is_lacking for c in columns if c.is_lacking) or 'FALSE'}, "
            f"array_remove(array({', '.join(lacking) or '0'}), -1), NULL) AS lacking",
            f"{self._image} AS image",
            f"{self._fault(columns)} AS fault",
            *shape.values,
        )

    @property
    def _wires(self) -> dict[str, T.DataType]:
        wires = {name: codec.wire for name, codec in self.layout.fields.items()}
        if self.layout.is_document:
            return {_BEFORE: T.StringType(), _AFTER: T.StringType()}
        if not self.layout.is_envelope:
            return wires
        compared = {self._field(column.name) for column in images.compared(self.shape).values()}
        old = [(name, wire) for name, wire in wires.items() if self._is_old_read(name) or name in compared]
        return {_BEFORE: struct_type(old or [(CORRUPT, T.StringType())]), _AFTER: struct_type(list(wires.items()))}

    def _is_old_read(self, name: str) -> bool:
        return self.keeps_old_rows or not self.shape.key or self.shape.is_key(name)

    @property
    def _image(self) -> str:
        layout, parts = self.layout, []
        has_images = layout.is_envelope and not layout.is_document and layout.has(_BEFORE) and layout.has(_AFTER)
        for name, column in images.compared(self.shape).items():
            value = "NULL"
            if has_images and (field := self._field(column.name)):
                codec, wire = layout.fields[field], f"body.{quote(_BEFORE, field)}"
                is_lacking = is_placeholder(wire, codec.wire, self.reading.unavailable_value)
                value = f"IF({is_lacking}, NULL, {codec.value(wire)})" if is_lacking else codec.value(wire)
            parts.append(f"try_cast({value} AS {ddl(column.dataType)}) AS {name}")
        keys = filter(self.shape.is_key, layout.fields)
        stays = [f"body.{quote(_BEFORE, key)} <=> body.{quote(_AFTER, key)}" for key in keys]
        is_given = " AND ".join(["said = 'u'", "body.before IS NOT NULL", *stays]) if has_images and parts else "FALSE"
        return f"IF({is_given}, struct({', '.join(parts) or 0}), NULL)"

    @property
    def _misreading(self) -> str:
        """Why `from_json` would misread a message of bare JSON, and not say so."""
        fields = {} if self.layout.schema or self.layout.is_document else self.layout.fields
        text, tests = "CAST(value AS STRING)", {}
        for name in sorted({name for codec in fields.values() for name in _nested_names(codec.type)}):
            spelled = json.dumps(name, ensure_ascii=False)
            is_other = f"contains(lower({text}), {literal(spelled.lower() + ':')})"
            test = f"NOT contains({text}, {literal(spelled)}) AND {is_other}"
            tests[test] = f"its {name} is in another letter case than in `schema`"
        for name, codec in fields.items() if self.reading.format == "json" else ():
            if isinstance(codec.type, T.DecimalType):
                pattern = verbatim(json.dumps(name, ensure_ascii=False)) + r'\s*:\s*"[^",]*,'
                tests[f"{text} RLIKE {literal(pattern)}"] = f"its {name} has a comma, which may be a decimal mark"
        arms = " ".join(f"WHEN {test} THEN {literal(why)}" for test, why in tests.items())
        return f"CASE {arms} END" if arms else "CAST(NULL AS STRING)"

    def _lacks_image(self, side: str) -> str:
        return f"(body.{side} IS NULL)" if self.layout.is_envelope and self.layout.has(side) else "TRUE"

    def _halves(self) -> str:
        """SQL for `half`. An update splits in two if there is no key, or if it changes a key that Kafka's key lacks."""
        layout = self.layout
        if self.all_have_keys or layout.is_document or not layout.is_envelope or not layout.has(_BEFORE):
            return "1"
        splits = "said = 'u' AND body.before IS NOT NULL"
        if self.shape.key:
            names = [name for name in layout.fields if self.shape.is_key(name)]
            old, new = (", ".join(f"body.{quote(side, name)}" for name in names) for side in (_BEFORE, _AFTER))
            splits += f" AND NOT {self._has_whole_key} AND to_json(struct({old})) <> to_json(struct({new}))"
        return f"explode(IF({splits}, array(0, 1), array(1)))"

    @property
    def _has_whole_key(self) -> str:
        return f"(key_frame IN ({', '.join(map(literal, self.keys)) or literal('')}))"

    def _field(self, column: str) -> str | None:
        """The message field that fills a column. None if it is absent, or of a kind that may not keep the values."""
        name = None if self.layout.fault else self.layout.find(field_of(column))
        kind = self.layout.kinds.get(name or "", kinds.UNSTATED)
        return name if kinds.keeps_values(kind, self.shape.kinds.get(column, kinds.UNSTATED)) else None

    def _column(self, number: int, column: T.StructField) -> _Column:
        shape, type, is_key = self.shape, column.dataType, self.shape.is_key(column.name)
        is_held, alias = column.name.startswith(HELD), f"c{number}"
        value, failed, is_lacking = f"CAST(NULL AS {ddl(type)})", "FALSE", None
        if name := self._field(column.name):
            codec, plain = self.layout.fields[name], value_type(column.name, type)
            wire = self._wire(name, codec)
            value, is_null = f"try_cast({codec.value(wire)} AS {ddl(plain)})", f"{alias} IS NULL"
            if is_held:
                value = f"IF({shape.since.get(column.name, 'TRUE')}, array({value}), NULL)"
                is_null = f"{alias} IS NOT NULL AND get({alias}, 0) IS NULL"
            if self.reading.format == "debezium" and shape.key and not is_key and not self.layout.is_document:
                is_lacking = is_placeholder(wire, codec.wire, self.reading.unavailable_value)
            if (codec.decode or codec.type != plain) and not column.name.startswith(FORMER):
                is_used = "TRUE" if is_key or not shape.key else "NOT goes"
                is_real = f"NOT coalesce({is_lacking or 'FALSE'}, FALSE)"
                failed = f"{is_null} AND {is_used} AND {codec.is_present(wire)} AND {is_real}"
            if is_key and codec.rounds:
                failed += f" OR {codec.rounds(wire)}"
        for position, layout in enumerate(self.keys.values() if is_key else ()):
            field = layout.find(column.name) or ""
            codec, part = layout.fields[field], f"key{position}.{quote(field)}"
            is_taken = f"key{position} IS NOT NULL" + " AND said IN ('d', 'x')" * bool(name)
            value = f"IF({is_taken}, try_cast({codec.value(part)} AS {ddl(type)}), {value})"
            is_lost = f"{alias} IS NULL" + (f" OR {codec.rounds(part)}" if codec.rounds else "")
            failed += f" OR ({is_taken} AND {codec.is_present(part)} AND ({is_lost}))"
        return _Column(value, failed, is_lacking and f"(NOT goes AND {is_lacking})")

    def _wire(self, name: str, codec: Codec) -> str:
        layout = self.layout
        if layout.is_document or not layout.is_envelope:
            return f"body.{_AFTER if layout.is_document else quote(name)}"
        old, new = (f"body.{quote(side, name)}" if layout.has(side) else "NULL" for side in (_BEFORE, _AFTER))
        if self.shape.key:
            return f"IF(goes, {old}, {new})" if self._is_old_read(name) else new
        is_kept = is_placeholder(new, codec.wire, self.reading.unavailable_value) or "FALSE"
        return f"IF(goes OR (said = 'u' AND {is_kept}), {old}, {new})"

    def _fault(self, columns: Sequence[_Column]) -> str:
        arms = (f"WHEN {test} THEN {'NULL' if why is None else literal(why)}" for test, why in self._tests(columns))
        return f"CASE {' '.join(arms)} ELSE misreading END"

    def _tests(self, columns: Sequence[_Column]) -> Iterator[tuple[str, str | None]]:
        """Pairs of a condition and a fault, in order. The first true one decides, and None means no fault."""
        layout, shape, keys = self.layout, self.shape, [f"key{number}" for number in range(len(self.keys))]
        has_key = f"({' OR '.join(f'{key} IS NOT NULL' for key in keys) or 'FALSE'})"
        if layout.fault:
            yield "TRUE", layout.fault
        for key, key_layout in zip(keys, self.keys.values(), strict=True):
            if not key_layout.avro:
                is_taken = "said IN ('d', 'x')" if all(map(self._field, shape.key)) else "TRUE"
                yield (
                    f"{is_taken} AND {key}.{CORRUPT} IS NOT NULL",
                    "its key does not have the types of the key's columns",
                )
        yield f"said = 'x' AND has_key AND NOT {has_key}", "it is a tombstone whose key lacks a key column"
        is_whole = "TRUE" if layout.avro else f"body.{CORRUPT} IS NULL"
        yield f"NOT said <=> 'x' AND (body IS NULL OR NOT {is_whole})", "it is not valid, or a field has another type"
        yield (
            "NOT coalesce(said IN ('r', 'c', 'u', 'd', 't', 'm'), FALSE) AND value_frame <> 'none'",
            "it has no known op",
        )
        yield "said IN ('t', 'm') OR is_outdated", None
        if layout.is_envelope:
            old = self._lacks_image(_BEFORE)
            yield f"{_HAS_ROW} AND {self._lacks_image(_AFTER)}", "it has no new row"
            if shape.key:
                yield f"said = 'd' AND {old} AND NOT {has_key}", "it has neither a key nor an old row"
                yield f"said = 'u' AND {old} AND has_key AND NOT {self._has_whole_key}", _NO_OLD_KEY
            else:
                yield f"said IN ('u', 'd') AND {old}", _NO_OLD_ROW
        absent = [name for name in shape.schema.names if not is_hidden(name) and not self._field(name)]
        if keys_absent := [name for name in absent if shape.is_key(name)]:
            yield f"said <> 'x' AND NOT {has_key}", f"it lacks {', '.join(keys_absent)}, of the key"
        if (absent := [name for name in absent if name not in keys_absent]) and self.reading.format == "debezium":
            if layout.schema is None:
                yield _HAS_ROW, f"it has no field {absent[0]}, which `schema` names"
            elif shape.key:
                yield f"{_HAS_ROW} AND {shape.is_older}", f"it is from before {absent[0]} came or changed type"
        for field, column in zip(shape.schema.fields, columns, strict=True):
            yield (
                column.failed,
                _unreadable(field, is_bare=layout.schema is None, is_key=shape.is_key(field.name)),
            )
        if (layout.schema is None or layout.avro) and not (layout.is_envelope and not shape.key):
            is_empty = " AND ".join(f"{value} IS NULL" for value in shape.values)
            yield f"said <> 'x' AND {is_empty}", "it has none of the source's columns"


def _unreadable(column: T.StructField, *, is_bare: bool, is_key: bool) -> str:
    type = ddl(value_type(column.name, column.dataType))
    why = f"its {field_of(column.name)} cannot be read as {type} in just one way" + " that keeps every digit" * is_key
    return why + ": a count since 1970 needs time_unit" * (is_bare and "TIMESTAMP" in type)


def _parsed_key(layout: Layout) -> str:
    wires, body = {name: codec.wire for name, codec in layout.fields.items()}, "key"
    if layout.schema is None and layout.names is None and len(wires) == 1:
        # A plain producer's key is often just the value.
        ((name, wire),) = wires.items()
        text, opening = "CAST(key AS STRING)", literal("{" + json.dumps(name) + ":")
        is_json = f"startswith({text}, '\"')" if wire == T.StringType() else f"try_parse_json({text}) IS NOT NULL"
        either = f"IF({is_json}, concat({opening}, {text}, '}}'), to_json(map({literal(name)}, {text})))"
        body = f"IF(startswith(ltrim({text}), '{{'), {text}, {either})"
    return layout.parse(body, wires)


def _nested_names(type: T.DataType) -> Iterator[str]:
    match type:
        case T.StructType():
            for field in type.fields:
                yield from (field.name, *_nested_names(field.dataType))
        case T.ArrayType():
            yield from _nested_names(type.elementType)
        case T.MapType():
            yield from _nested_names(type.valueType)
