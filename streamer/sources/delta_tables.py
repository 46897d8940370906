"""Delta tables as sources. They need no mirror."""

from __future__ import annotations

from streamer.catalog.records import Dependency
from streamer.errors import DefinitionError, SourceError
from streamer.models.definitions.names import TableName
from streamer.models.definitions.source_options import DeltaSource
from streamer.spark import jvm, locations, plans
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace
from streamer.tables.checks import Checks


def add(workspace: Workspace, name: TableName, table: DeltaSource, *, if_not_exists: bool = False) -> None:
    with workspace.working():
        if if_not_exists and workspace.spark.catalog.tableExists(name.sql):
            return
        workspace.registry.check_free(name)
        location = locations.qualified(workspace, table.location)
        Heads(workspace).of(location)
        if table.enable_change_feed:
            Checks(workspace).turn_feed_on(location)
        workspace.registry.register(name, location)


def find(workspace: Workspace, name: str) -> tuple[Dependency, int]:
    """The base source that a name means, and its latest version."""
    text = name if "`" in name else TableName.parse(name, jvm.current_namespace(workspace.spark)).sql
    with workspace.working():
        leaves = plans.leaves(rows := workspace.session.table(text))
        if plans.as_view(rows) or len(leaves) != 1 or leaves[0].location is None:
            raise SourceError("NOT_A_DELTA_TABLE", f"{name} is not a Delta table.", "Name the table that is loaded.")
        head = Heads(workspace).of(leaves[0].location)
    source = Dependency(delta_id=head.id, title=leaves[0].title, location=workspace.home.portable(leaves[0].location))
    if workspace.catalog.world().graph.stream_table(source):
        raise DefinitionError("IS_STREAM_TABLE", f"{name} is a stream table, not a source.", "Suspend it instead.")
    return source, head.version
