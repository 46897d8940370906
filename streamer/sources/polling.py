"""A source with no change feed is read whole, and its mirror takes the difference."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from datetime import datetime, timezone
from itertools import islice
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from cdc import secrets
from cdc.faults import Fault
from cdc.mirroring.columns import wider
from cdc.spelling import quote
from streamer import progress
from streamer.catalog.records import Source
from streamer.definitions.sources import PolledSource
from streamer.queries.outputs import check_outputs
from streamer.queries.sources import helpers_among
from streamer.sources import ledger
from streamer.sources.mirror import Mirror
from streamer.sources.session import declared_types
from streamer.text.records import delimiter_of
from streamer.workspace.sessions import Workspace

_SUFFIXES = {
    "parquet": "parquet",
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "orc": "orc",
}
# A row that does not fit the columns must fail the poll, and never become NULLs.
_STRICT = {
    "csv": {"header": "true", "mode": "FAILFAST", "enforceSchema": "false", "multiLine": "true", "escape": '"'},
    "json": {"mode": "FAILFAST"},
    "parquet": {"mergeSchema": "true"},
}
_MOST_MARKED = 1000
_PATTERN_MARKS = set("[]{}*?\\")


def poll(workspace: Workspace, source: Source) -> None:
    definition = source.definition
    assert isinstance(definition, PolledSource)
    progress.report(f"Polling {source.name}")
    start, mirror = datetime.now(timezone.utc), Mirror(workspace, source)
    workspace.tune({})
    rows = _read(workspace, definition, mirror.schema)
    marks = _marks(workspace, definition, rows)
    if marks is None or marks != source.marks or mirror.sequence != source.sequence or not mirror.is_intact:
        kept = _kept(source.name, definition, rows).fields
        # Types that are inferred from text would else narrow, as rows go, and rebuild the tables below.
        old = (
            {own.name: own.dataType for own in mirror.schema.fields}
            if definition.path and not definition.declared
            else {}
        )
        types = {own.name: wider(old.get(own.name, own.dataType), own.dataType) or own.dataType for own in kept}
        rows = rows.select(*(rows[quote(name)].cast(type).alias(name, metadata={}) for name, type in types.items()))
        mirror.shape(rows.schema, mirror.progress, {})
        mirror.reconcile(rows, mirror.progress)
    ledger.succeeded(mirror, marks=marks, fresh_at=start)


def columns_of(workspace: Workspace, name: str, source: PolledSource) -> T.StructType:
    """Those that a new mirror would get."""
    check_outputs(kept := _kept(name, source, _read(workspace, source, T.StructType())))
    return T.StructType([T.StructField(field.name, field.dataType) for field in kept.fields])


def _kept(name: str, source: PolledSource, rows: DataFrame) -> T.StructType:
    helpers = helpers_among(rows.columns)
    if kept := [field for field in rows.schema.fields if source.keeps(field.name) and field.name not in helpers]:
        return T.StructType(kept)
    raise Fault("SCHEMA_NEEDED", f"{name} would have no columns.", "Check columns, or give schema.")


def _read(workspace: Workspace, source: PolledSource, known: T.StructType) -> DataFrame:
    session = workspace.session
    options = {name: secrets.resolved(value) for name, value in source.options.items()}
    if source.url is not None:
        own = {"url": secrets.resolved(source.url), "fetchsize": "10000", "preferTimestampNTZ": "true"}
        own |= {"dbtable": source.table} if source.table else {}
        own |= {"customSchema": source.declared} if source.declared else {}
        return session.read.format("jdbc").options(**own | options).load()
    if source.table is not None:
        session.catalog.refreshTable(source.table)
        return session.read.options(**options).table(source.table)
    location = workspace.home.resolved(source.path or "")
    format = source.format or ""
    settings = _STRICT.get(format, {}) | options
    reader = session.read.format(format).options(**settings).option("__globPaths__", "false")
    if format != "delta":
        files = session.read.format("binaryFile").option("__globPaths__", "false").load(location).inputFiles()
        if not files and not source.declared and known.fields:
            return session.createDataFrame([], known)
        if files and format == "csv" and not {"sep", "delimiter"} & options.keys():
            lines = list(islice(workspace.files.lines(unquote(min(files)), errors="replace"), 20))
            reader = reader.option("sep", delimiter_of("\n".join(lines)))
    if source.declared:
        return reader.schema(declared_types(workspace, source.declared)).load(location)
    if format == "csv" and any(_PATTERN_MARKS & set(unquote(file)) for file in files):
        # To infer types from records of several lines, Spark would take each file's name for a pattern.
        schema = reader.load(location, inferSchema="true", multiLine="false").schema
        return reader.schema(schema).load(location, multiLine=settings["multiLine"])
    return (reader.option("inferSchema", "true") if format == "csv" else reader).load(location)


def format_of(workspace: Workspace, location: str) -> str:
    if workspace.files.exists(f"{location}/_delta_log"):
        return "delta"
    files = workspace.session.read.format("binaryFile").option("__globPaths__", "false").load(location).inputFiles()
    found = Counter(_SUFFIXES.get(file.lower().removesuffix(".gz").rpartition(".")[2]) for file in files)
    if len(found) != 1 or (format := next(iter(found))) is None:
        message = f"The format of {workspace.home.shown(location)} cannot be told from its files' names."
        raise Fault("INVALID_OPTION", message, 'Give format="parquet", "csv" or "json".')
    return format


def _marks(workspace: Workspace, source: PolledSource, rows: DataFrame) -> str | None:
    """What is the same for as long as a folder's files are. A deletion vector would change a table under them."""
    if source.path is None or source.format == "delta" or len(files := sorted(rows.inputFiles())) > _MOST_MARKED:
        return None
    return hashlib.sha256(
        json.dumps([(file, workspace.files.mark(unquote(file))) for file in files]).encode()
    ).hexdigest()
