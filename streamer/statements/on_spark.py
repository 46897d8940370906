"""Running a statement of Spark's own, in the user's session."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import nullcontext, suppress

from pyspark.sql import DataFrame

from cdc.spelling import quote
from operators.errors import Unsupported
from operators.text.tables import replace_tables
from streamer.definitions.names import TableName
from streamer.errors import DefinitionError
from streamer.queries.sources import is_helper
from streamer.refresh.together import Together
from streamer.spark import failures, jvm, plans, settings
from streamer.statements import views
from streamer.workspace.sessions import Workspace

_NEW_TABLES = {
    "spark.sql.sources.default": "delta",
    "spark.sql.legacy.createHiveTableByDefault": "false",
    "spark.databricks.delta.properties.defaults.enableChangeDataFeed": "true",
}
_CHANGES_NAMES = re.compile(r"Create|Replace(Table|View)|Drop|Rename|AlterView|Set\w*Location|Clone|Convert|Compound")
_READS_A_QUERY = re.compile(r"InsertInto|\w+AsSelect")


def run(workspace: Workspace, together: Together, text: str, readable: Mapping[str, views.View]) -> DataFrame:
    with failures.translating():
        rows = _run(workspace, together, text, readable)
    workspace.copies.update()
    return rows


def _run(workspace: Workspace, together: Together, text: str, readable: Mapping[str, views.View]) -> DataFrame:
    workspace.registry.restore()
    kind = plans.statement_kind(workspace.spark, text)
    if kind is not None and not _READS_A_QUERY.match(kind):
        return _run_as_written(workspace, together, text, kind)
    with views.resolved(
        workspace.spark, readable, _hiding_helpers(workspace, text, writes=kind is not None)
    ) as resolved:
        return _run_as_written(workspace, together, resolved, kind)


def _run_as_written(workspace: Workspace, together: Together, text: str, kind: str | None) -> DataFrame:
    spark = workspace.spark
    if kind is None:
        return spark.sql(text)
    if not _CHANGES_NAMES.match(kind):
        with together.writing():
            return spark.sql(text)
    if kind in ("DropTable", "RenameTable", "DropNamespace", "ReplaceTable", "ReplaceTableAsSelect"):
        _refuse_on_stream_tables(workspace, plans.subject(spark, text), kind)
    # A table that is dropped is often made again by the next statement.
    shown = nullcontext() if kind.startswith(("Drop", "Rename")) else together.writing()
    with shown, workspace.registry.recording(), settings.temporarily(spark, _NEW_TABLES):
        return spark.sql(text)


def _hiding_helpers(workspace: Workspace, text: str, *, writes: bool) -> str:
    """The text with each stream table and mirror that it reads narrowed to its own columns."""
    spark, namespace = workspace.spark, jvm.current_namespace(workspace.spark)
    target = TableName.of(plans.subject(spark, text), namespace) if writes else None

    world = workspace.catalog.world()
    own = {table.name for table in world.graph.tables.values()} | {s.name for s in world.sources if s.delta_id}

    def narrowed(parts: tuple[str, ...]) -> str | None:
        name = TableName.of(parts, namespace)
        if name == target or str(name) not in own or plans.is_temporary_view(spark, quote(*parts)):
            return None
        columns = [quote(column) for column in spark.table(name.sql).columns if not is_helper(column)]
        return f"(SELECT {', '.join(columns)} FROM {name.sql})"

    # One who names a helper column wants to see it.
    if "_st_" not in text.lower() and own:
        with suppress(Unsupported, RecursionError):
            return replace_tables(text, narrowed)
    return text


def _refuse_on_stream_tables(workspace: Workspace, subject: tuple[str, ...], kind: str) -> None:
    parts = (*subject, "*") if kind == "DropNamespace" else subject
    named = TableName.of(parts, jvm.current_namespace(workspace.spark))
    for table in workspace.catalog.tables():
        own = TableName.parse(table.name)
        if (own.catalog, own.database) == (named.catalog, named.database) and named.table in (own.table, "*"):
            hint = f"Use DROP STREAM TABLE {table.name}, or CREATE OR REPLACE STREAM TABLE."
            raise DefinitionError("IS_STREAM_TABLE", f"This would remove the stream table {table.name}.", hint)
    for source in workspace.catalog.sources():
        own = TableName.parse(f"{source.name}.any" if source.is_pattern else source.name)
        is_named = named.table == "*" or (named.table == own.table and not source.is_pattern)
        if (own.catalog, own.database) == (named.catalog, named.database) and is_named:
            message = f"This would remove the source {source.name}."
            raise DefinitionError("IS_SOURCE", message, f"Use DROP SOURCE {source.name}.")
