"""The checks that `apply` would make, on the home as its earlier steps would have left it. Nothing is changed."""

from __future__ import annotations

import uuid

from streamer.admin.projects.declarations import PlainTable
from streamer.catalog.records import Definition, StreamTable
from streamer.checkpoints.delta import tuning
from streamer.errors import DefinitionError
from streamer.models.definitions.names import TableName
from streamer.queries.compilation import CompiledQuery
from streamer.queries.compiler import Compiler
from streamer.refresh.stored import Storage
from streamer.spark import locations, settings
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace
from streamer.sql_text import quote, tokens
from streamer.tables import takeover
from streamer.tables.lifecycle import Lifecycle


class Rehearsal:
    """Raises, while a plan is being made, the errors that its steps would raise when they run."""

    def __init__(self, workspace: Workspace, lifecycle: Lifecycle) -> None:
        self._workspace, self._lifecycle, self._checks = workspace, lifecycle, lifecycle.checks
        self._taken: dict[str, TableName] = {}

    def name(self, name: TableName, new: Definition | None = None) -> None:
        """Check that a name is free, or that of the table to take over. Its database may not exist yet."""
        taken = new and takeover.find(self._workspace, name, new)
        if taken and self._workspace.registry.is_named(name, self._workspace.home.resolved(taken)):
            return
        if self._workspace.spark.catalog.databaseExists(quote(name.catalog, name.database)):
            self._workspace.registry.check_free(name)

    def plain_table(self, each: PlainTable) -> None:
        """Try the statement on a scratch table, unless its clauses could make that write to the user's location."""
        workspace, trial = self._workspace, f"./state/{uuid.uuid4().hex}"
        if {token.text.upper() for token in tokens(each.rest)} & {"LOCATION", "USING", "OPTIONS"}:
            return
        try:
            with tuning.temporarily(workspace.session, settings.NEW_TABLES):
                workspace.session.sql(f"CREATE TABLE {quote('delta', workspace.home.resolved(trial))} {each.rest}")
        finally:
            workspace.delete(trial)

    def creation(self, name: TableName, new: Definition, query: CompiledQuery | None) -> None:
        self._checks.schedule(new)
        if taken := takeover.find(self._workspace, name, new):
            if query is not None:
                takeover.check(self._workspace, taken, query)
        elif (location := new.options.location) is not None:
            locations.free(self._workspace, location)
            for other, owner in self._taken.items():
                if f"{location}/".startswith(f"{other}/") or other.startswith(f"{location}/"):
                    message = f"The folder of {name} is, holds or lies in that of {owner}."
                    raise DefinitionError("LOCATION_TAKEN", message, "Give each a folder of its own.")
            self._taken[location] = name
        if query is not None:
            table = StreamTable(
                uid=uuid.uuid4().hex,
                name=str(name),
                location="",
                phase="CREATING",
                definition=new,
                binding=query.binding,
            )
            try:
                self._query(table, query)
            finally:
                self._workspace.delete(Storage.state_folder(table))

    def change(self, old: StreamTable, new: Definition, query: CompiledQuery | None, *, rebuilds: bool) -> None:
        self._workspace.copies.check_owner(old)
        if new.schedule != old.definition.schedule:
            self._checks.schedule(new)
        self._checks.stays(old, new)
        if query is None:
            return
        table = old.model_copy(update={"definition": new, "binding": query.binding})
        self._query(table, query)
        if rebuilds and all(source.seen_schema for source in query.sources):
            world = self._workspace.catalog.world().with_tables(table)
            Compiler().check_cycle(self._workspace, world.graph, table.uid, Heads(self._workspace), world.settings())
            self._lifecycle.check_can_rebuild(table)

    def _query(self, table: StreamTable, query: CompiledQuery) -> None:
        self._checks.sources(table, query)
        self._checks.options(table, query)
