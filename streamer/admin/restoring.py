"""Making what a dump has and a home lacks."""

from __future__ import annotations

from streamer.admin.controls import Controls
from streamer.admin.dumps import Dump
from streamer.catalog.controls import RefreshGroup, StoredSettings, WatermarkGroup
from streamer.cdc.messages.codecs import ddl
from streamer.checkpoints.delta import read_table
from streamer.models.definitions.names import TableName
from streamer.queries.resolution import without_helpers
from streamer.sources import delta_tables
from streamer.sources.lifecycle import SourceLifecycle
from streamer.spark.workspace import Workspace
from streamer.sql_text import quote
from streamer.tables import bulk
from streamer.tables.lifecycle import Lifecycle


def restore(workspace: Workspace, tables: Lifecycle, sources: SourceLifecycle, dump: Dump) -> list[str]:
    """Returns the names of the stream tables that were created. What the home already has is left as it is."""
    catalog, controls, world = workspace.catalog, Controls(workspace.catalog), workspace.catalog.world()
    stored = {each.name: each.values for each in world.all(StoredSettings)}
    for database, values in dump.settings.items():
        controls.configure(database, values | stored.get(database, {}))
    tables.tidy()
    with workspace.working():
        workspace.registry.add_missing(dump.names)
    for name, source in dump.sources.items():
        if not catalog.find_source(name):
            sources.add(TableName.parse(name), source)
    drafts = [draft for draft in dump.stream_tables if not catalog.find(draft.name)]
    bulk.create_all(workspace, tables, drafts)
    for name, (members, isolation) in dump.refresh_groups.items():
        if not world.find(RefreshGroup, name):
            controls.add_refresh_group(name, [catalog.table(member) for member in members], isolation)
    for name, (marked, tolerance) in dump.watermark_groups.items():
        if not world.find(WatermarkGroup, name):
            controls.add_watermark_group(name, [delta_tables.find(workspace, title)[0] for title in marked], tolerance)
    return [draft.name for draft in drafts]


def seed_of(workspace: Workspace, name: str) -> str:
    """An empty query with a table's columns. A table on a cycle is restored from that."""
    location = workspace.home.resolved(workspace.catalog.location(name))
    columns = without_helpers(read_table(workspace.spark, location)).schema.fields
    return f"SELECT {', '.join(f'CAST(NULL AS {ddl(c.dataType)}) AS {quote(c.name)}' for c in columns)} WHERE FALSE"
