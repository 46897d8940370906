"""Running a statement of Spark SQL in the user's session.

A query's table names are first replaced as `reading` says. DDL is recorded in the home, and is refused if it would
drop a stream table or a mirror, or change its columns. `kind` names the statement's plan node, or is None for a query.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import nullcontext

from pyspark.sql import DataFrame

from streamer.api.sql.reading import Names
from streamer.catalog.records import Source, StreamTable
from streamer.checkpoints.delta import tuning
from streamer.errors import DefinitionError
from streamer.models.definitions.names import TableName
from streamer.monitoring import views
from streamer.service.consistency import ConsistentReads
from streamer.spark import failures, jvm, plans, settings
from streamer.spark.workspace import Workspace

_CHANGES_NAMES = re.compile(r"Create|Replace(Table|View)|Drop|Rename|AlterView|Set\w*Location|Clone|Convert|Compound")
_READS_A_QUERY = re.compile(r"InsertInto|\w+AsSelect")


def run(workspace: Workspace, consistent: ConsistentReads, text: str, readable: Mapping[str, views.View]) -> DataFrame:
    with failures.translating():
        rows = _run(workspace, consistent, text, readable)
    workspace.copies.update()
    return rows


def _run(workspace: Workspace, consistent: ConsistentReads, text: str, readable: Mapping[str, views.View]) -> DataFrame:
    workspace.registry.restore()
    kind = plans.statement_kind(workspace.spark, text)
    if kind is not None and not _READS_A_QUERY.match(kind):
        if "Column" in kind and plans.reshapes(workspace.spark, text):
            _refuse_reshaping(Names(workspace, consistent).managed(plans.subject(workspace.spark, text)))
        return _run_as_written(workspace, consistent, text, kind)
    shown = Names(workspace, consistent).as_shown(text, plans.subject(workspace.spark, text) if kind else None)
    with views.resolved(workspace.spark, readable, shown) as resolved:
        return _run_as_written(workspace, consistent, resolved, kind)


def _run_as_written(workspace: Workspace, consistent: ConsistentReads, text: str, kind: str | None) -> DataFrame:
    spark = workspace.spark
    if kind is None:
        return spark.sql(text)
    if not _CHANGES_NAMES.match(kind):
        with consistent.writing():
            return spark.sql(text)
    if kind in ("DropTable", "RenameTable", "DropNamespace", "ReplaceTable", "ReplaceTableAsSelect"):
        _refuse_on_stream_tables(workspace, plans.subject(spark, text), kind)
    # A table that is dropped is often made again by the next statement.
    writing = nullcontext() if kind.startswith(("Drop", "Rename")) else consistent.writing()
    with writing, workspace.registry.recording(text), tuning.temporarily(spark, settings.NEW_TABLES):
        return spark.sql(text)


def _refuse_reshaping(table: StreamTable | Source | None) -> None:
    if isinstance(table, StreamTable):
        message = f"The columns of the stream table {table.name} are those of its query."
        raise DefinitionError("IS_STREAM_TABLE", message, f"Give it another: ALTER STREAM TABLE {table.name} AS ...")
    if table is not None:
        message = f"The columns of the mirror {table.name} are those of its source."
        raise DefinitionError("IS_SOURCE", message, f"Choose among them with ALTER SOURCE {table.name} OPTIONS (...).")


def _refuse_on_stream_tables(workspace: Workspace, subject: tuple[str, ...], kind: str) -> None:
    parts = (*subject, "*") if kind == "DropNamespace" else subject
    target = TableName.of(parts, jvm.current_namespace(workspace.spark))
    for table in workspace.catalog.tables():
        name = TableName.parse(table.name)
        if (name.catalog, name.database) == (target.catalog, target.database) and target.table in (name.table, "*"):
            hint = f"Use DROP STREAM TABLE {table.name}, or CREATE OR REPLACE STREAM TABLE."
            raise DefinitionError("IS_STREAM_TABLE", f"This would remove the stream table {table.name}.", hint)
    for source in workspace.catalog.sources():
        name = TableName.parse(f"{source.name}.any" if source.is_pattern else source.name)
        is_named = target.table == "*" or (target.table == name.table and not source.is_pattern)
        if (name.catalog, name.database) == (target.catalog, target.database) and is_named:
            message = f"This would remove the source {source.name}."
            raise DefinitionError("IS_SOURCE", message, f"Use DROP SOURCE {source.name}.")
