"""Polled CSV and JSON files. Each is read by Streamer's own rules when it changes, and staged in one plain spelling."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, TypeAdapter
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.catalog.records import Source
from streamer.cdc.faults import Fault
from streamer.cdc.messages.codecs import ddl, struct_type
from streamer.cdc.messages.kinds import wider
from streamer.checkpoints.builds import TIME_TYPES
from streamer.models.definitions.source_options import PolledSource
from streamer.sources.files import values
from streamer.sources.files.records import MOST_BYTES, Records, read_records, unreadable
from streamer.sources.files.text_options import text_options
from streamer.sources.mirror import folder_of
from streamer.sources.session import declared_types
from streamer.spark import failures, plans
from streamer.spark.session import WorkSession
from streamer.sql_text import literal, quote

FORMATS = ("csv", "json")

_INDEX, _NESTED, _TEXT = "index", "nested", T.StringType()
_READ_AS = {"tinyint": "int", "smallint": "int", "float": "double"}
_SETTLING_SECONDS, _TRIES = 2, 3


class _Staged(BaseModel):
    name: str
    """A hash of the file's mark and of the rules, and one of the columns that had to be text."""
    types: dict[str, str | None]
    """None for a column with no value."""
    fields: list[str]
    rows: int
    size: int
    ends_line: bool

    def has_as_text(self, columns: set[str]) -> bool:
        return all(type == "string" for name, type in self.types.items() if name.lower() in columns)


_INDEXED = TypeAdapter(dict[str, _Staged])


def staging_of(source: Source) -> str:
    return f"{folder_of(source)}/staged"


def let_settle(written_millis: int) -> None:
    """A file that may have been cut short is believed once it has been left alone for a moment."""
    time.sleep(max(0, min(_SETTLING_SECONDS, written_millis / 1000 + _SETTLING_SECONDS - time.time())))


def unfinished(name: str, what: str) -> Fault:
    return Fault(
        "FILE_UNFINISHED",
        f"{what}, as after an export that failed.",
        f"If that is meant, run `streamer source resync {name}`.",
    )


class TextFiles:
    """Reads one source's files for one poll, parsing only those that have changed and staging them as JSON Lines.

    `known` are the mirror's columns. If it `is_vouched_for`, files are taken however they have shrunk.
    """

    def __init__(self, workspace: WorkSession, source: Source, known: T.StructType, *, is_vouched_for: bool) -> None:
        assert isinstance(source.definition, PolledSource)
        self._workspace, self._files = workspace, workspace.files
        self._name, self._definition = source.name, source.definition
        self._folder, self._is_vouched_for = workspace.home.resolved(staging_of(source)), is_vouched_for
        self._declared = declared_types(workspace, self._definition.declared)
        self._options = text_options(self._definition.format or "", self._definition.options, self._declared.names)
        self._known = {field.name.lower(): field for field in known.fields}
        self._old: dict[str, _Staged] = {}
        self._index: dict[str, _Staged] = {}
        with suppress(ValueError, *failures.SPARK_FAILURES):
            self._old = _INDEXED.validate_json(b"".join(self._files.pieces(f"{self._folder}/{_INDEX}")))

    @property
    def fields(self) -> list[str]:
        """All that the files have, kept or not."""
        return [name for staged in self._index.values() for name in staged.fields]

    @property
    def count(self) -> int:
        return sum(staged.rows for staged in self._index.values())

    @property
    def origins(self) -> dict[str, str]:
        """Each file, by the name under which it is staged."""
        return {staged.name: file for file, staged in self._index.items()}

    def read(self, files: Sequence[str], *, names_them: str | None = None) -> DataFrame:
        """The column `names_them` has each row's key among the `origins`."""
        texts = {name for name, field in self._known.items() if field.dataType == _TEXT and not self._declared.fields}
        self._index = {file: self._staged(file, texts) for file in files}
        types = self._types()
        for file, staged in self._index.items():
            # A column that is text in one file is text in all, as it is written.
            typed = {name.lower() for name, type in staged.types.items() if type not in (None, "string")}
            if mixed := {name for name in typed if types[name][1] == _TEXT}:
                self._index[file] = self._staged(file, texts | mixed)
        wires = struct_type([(lower, type if _is_nested(type) else _TEXT) for lower, (_, type) in types.items()])
        rows, staged_as = plans.stand_in(self._workspace.session, wires), "''"
        if paths := self._paths:
            reader = self._workspace.session.read.schema(wires)
            rows, staged_as = reader.options(mode="FAILFAST", __globPaths__="false").json(paths), "_metadata.file_name"
        return rows.selectExpr(
            *(f"{self._cast(quote(lower), type)} AS {quote(n)}" for lower, (n, type) in types.items()),
            *([f"{staged_as} AS {names_them}"] if names_them else []),
        )

    def keep(self) -> None:
        """Store the index of staged files, with which the next poll compares. Call it once the mirror has the rows."""
        self._files.write(f"{self._folder}/{_INDEX}", _INDEXED.dump_json(self._index).decode())
        for name in set(self._files.children(self._folder)) - {_INDEX, *(each.name for each in self._index.values())}:
            self._files.delete(f"{self._folder}/{name}")

    @property
    def _paths(self) -> list[str]:
        return [f"{self._folder}/{staged.name}" for staged in self._index.values() if staged.rows]

    def _cast(self, value: str, type: T.DataType) -> str:
        if self._declared.fields and (pattern := self._options.patterns.get(type.simpleString())):
            return f"to_{type.simpleString()}({value}, {literal(pattern)})"
        return f"CAST({value} AS {ddl(type)})"

    def _types(self) -> dict[str, tuple[str, T.DataType]]:
        """By the name in lower case. An inferred type never narrows, which would rebuild the tables below."""
        if self._declared.fields:
            return {
                o.name.lower(): (o.name, o.dataType) for o in self._declared.fields if self._definition.keeps(o.name)
            }
        found: dict[str, tuple[str, set[str]]] = {}
        for name, type in (pair for staged in self._index.values() for pair in staged.types.items()):
            found.setdefault(name.lower(), (name, set()))[1].update(filter(None, [type]))
        if not found:
            return {lower: (field.name, field.dataType) for lower, field in self._known.items()}
        nested = T.StructType()
        if any(_NESTED in kinds for _, kinds in found.values()):
            nested = self._workspace.session.read.options(__globPaths__="false").json(self._paths).schema
        types = {}
        for lower, (name, kinds) in found.items():
            seen = [
                nested[lower].dataType if k == _NESTED else declared_types(self._workspace, f"x {k}")[0].dataType
                for k in sorted(kinds)
            ]
            old = self._known.get(lower)
            fallback = old.dataType if old else _TEXT
            new = reduce(lambda one, other: joined(one, other) or _TEXT, seen) if seen else fallback
            types[lower] = (old.name, joined(old.dataType, new) or new) if old else (name, new)
        # Files may come in any order of their names.
        return {lower: types[lower] for lower in [*self._known, *types] if lower in types}

    def _staged(self, file: str, texts: set[str]) -> _Staged:
        """`texts` are the columns to be taken as they are written."""
        old, shown = self._old.get(file), self._workspace.home.shown(path := self._files.qualified(unquote(file)))
        rules = self._definition.model_dump_json(exclude={"schedule"})
        for _ in range(_TRIES):
            mark = self._files.mark(path) or (0, 0)
            stem = _hashed(file, mark, rules)
            name = f"{stem}-{_hashed(*sorted(texts))}"
            if old and old.name.startswith(stem) and (old.name == name or old.has_as_text(texts)):
                return old
            data = self._bytes(path, shown, mark[1])
            records = read_records(data, shown, self._options.dialect)
            if not records.ends_line or (old and len(records.rows) < old.rows):
                let_settle(mark[0])
                if self._files.mark(path) != mark:
                    continue
            if old and old.rows and not self._is_vouched_for:
                if not records.rows:
                    raise unfinished(self._name, f"{shown} now has no rows")
                if old.ends_line and not records.ends_line and len(data) < old.size:
                    raise unfinished(self._name, f"{shown} has shrunk, and now ends within line {records.rows[-1][0]}")
            types = self._stage(_with_folders(records, self._partitions(path)), shown, name, texts)
            fields, count = [*records.columns, *self._partitions(path)], len(records.rows)
            return _Staged(
                name=name, types=types, fields=fields, rows=count, size=len(data), ends_line=records.ends_line
            )
        raise Fault("FILE_UNFINISHED", f"{shown} is still being written.", "It is read again at the next poll.")

    def _bytes(self, path: str, shown: str, size: int) -> bytes:
        data = bytearray()
        for piece in self._files.pieces(path, unpacks=True):
            data += piece
            if max(size, len(data)) > MOST_BYTES:
                hint = "Split it, or make a table of it and poll that."
                raise Fault("FILE_UNREADABLE", f"{shown} is larger than {MOST_BYTES >> 20} MB.", hint)
        return bytes(data)

    def _partitions(self, path: str) -> dict[str, str]:
        """The columns that folders such as day=2024-03-01 give."""
        root = self._files.qualified(self._workspace.home.resolved(self._definition.path or ""))
        folders = path.removeprefix(root).split("/")[:-1]
        found = (folder.partition("=") for folder in folders if "=" in folder)
        return {name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for name, _, value in found}

    def _stage(self, records: Records, shown: str, name: str, texts: set[str]) -> dict[str, str | None]:
        spelled, columns = {column.lower(): column for column in records.columns}, {}
        if len(spelled) < len(records.columns):
            raise unreadable(shown, "two fields differ only in letter case", "Spell each in one way.")
        stated = {field.name.lower(): field.dataType for field in self._declared.fields}
        absent = [n for n in self._declared.names if n.lower() not in spelled and self._definition.keeps(n)]
        if absent and records.columns and (records.delimiter or len(absent) == len(stated)):
            problem = f"line {records.header_line} names no column {absent[0]}"
            raise unreadable(shown, problem, "Correct the file, or the source's schema.")
        for lower, column in spelled.items():
            if self._definition.keeps(column) and (lower in stated or not stated):
                type = _TEXT if lower in texts or not (stated or self._options.infers) else stated.get(lower)
                columns[column] = self._column(records, shown, column, type)
        parts = [[f"{json.dumps(key.lower())}:{text}" for text in found] for key, (_, found) in columns.items()]
        lines = ("{" + ",".join(row) + "}\n" for row in zip(*parts, strict=True))
        self._files.write(f"{self._folder}/{name}", "".join(lines))
        return {key: type for key, (type, _) in columns.items()}

    def _column(self, records: Records, shown: str, name: str, type: T.DataType | None) -> tuple[str | None, list[str]]:
        """Its type, and its values as JSON."""
        raw = [row.get(name) for _, row in records.rows]
        if _is_nested(type) if type else any(isinstance(value, (dict, list)) for value in raw):
            return _NESTED, list(map(values.as_json, raw))
        declared = _READ_AS.get(type.simpleString(), type.simpleString()) if type else None
        if declared and (declared in self._options.patterns or declared.partition("(")[0] not in values.TYPES):
            declared = "string"
        column = values.column_of(records, shown, name, declared, self._options.value_options)
        given = [value for value in column.values if value is not None]
        is_small = column.type == "bigint" and records.delimiter and all(-(2**31) <= value < 2**31 for value in given)
        return None if not given else "int" if is_small else column.type, list(map(_spelled, column.values))


def _hashed(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def _spelled(value: Any) -> str:
    return "null" if value is None else json.dumps(value) if isinstance(value, str) else f'"{value}"'


def _with_folders(records: Records, folders: Mapping[str, str]) -> Records:
    new = {name: value for name, value in folders.items() if name.lower() not in map(str.lower, records.columns)}
    if not new or not records.columns:
        return records
    return replace(records, columns=[*records.columns, *new], rows=[(line, row | new) for line, row in records.rows])


def _is_nested(type: T.DataType) -> bool:
    return isinstance(type, (T.StructType, T.ArrayType, T.MapType, T.VariantType, T.BinaryType))


def joined(one: T.DataType, other: T.DataType) -> T.DataType | None:
    both = {one, other} if not (_is_nested(one) or _is_nested(other)) else set()
    for widest, kind in ((T.DoubleType(), T.NumericType), (T.TimestampType(), TIME_TYPES)):
        if widest in both and all(isinstance(type, kind) for type in both):
            return widest
    return wider(one, other)
