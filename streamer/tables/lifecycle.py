"""Making, changing and dropping stream tables. Each either happens whole, or leaves nothing behind."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from streamer.catalog.locks import Claims
from streamer.catalog.records import Definition, StreamTable
from streamer.checkpoints.frontier import Frontier
from streamer.errors import DefinitionError, SourceError, StreamerError
from streamer.models.definitions.names import TableName
from streamer.models.definitions.options import TableOptions
from streamer.queries.compilation import CompiledQuery
from streamer.queries.rescans import rescans
from streamer.refresh.indexes import upkeep as indexing
from streamer.refresh.refresher import Refresher
from streamer.refresh.stored import storing_of
from streamer.scheduling import setbacks
from streamer.scheduling.request import RefreshRequest
from streamer.spark import failures, locations
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace
from streamer.tables.checks import Checks
from streamer.tables.defining import Definer

logger = logging.getLogger("streamer")


class Lifecycle:
    """Creates, redefines and drops tables, as the home's one writer. A table's phase says how far that has got."""

    def __init__(self, workspace: Workspace, refresher: Refresher) -> None:
        self._workspace, self._catalog = workspace, workspace.catalog
        self._refresher, self._compiler = refresher, refresher.compiler
        self.definer, self.checks = Definer(workspace), Checks(workspace)

    def create(
        self,
        name: TableName,
        definition: Definition,
        *,
        initialize: bool,
        enable_change_feed: bool,
        bulk: str | None = None,
    ) -> None:
        home, uid = self._workspace.home, uuid.uuid4().hex
        with self._workspace.working():
            self.clear_leftovers(sparing=bulk)
            self._workspace.registry.check_free(name)
            self.checks.schedule(definition)
            query = self.definer.compile(definition, name)
            location = home.portable(home.location("tables", f"{name.table.lstrip('_')[:60]}-{uid[:8]}"))
            if query.options.location is not None:
                location = locations.free(self._workspace, query.options.location)
            table = StreamTable(
                uid=uid,
                name=str(name),
                location=location,
                phase="CREATING",
                definition=definition,
                binding=query.binding,
                bulk=bulk,
            )
            self.checks.sources(table, query, enable_change_feed)
            self._catalog.add(table)
            try:
                locations.claim(self._workspace, table)
                self.checks.options(table, query)
                if why := self._build(table, query, RefreshRequest("INITIAL", populate=initialize)):
                    logger.warning("%s is made empty for now: %s.", name, why)
                    self._build(table, query, RefreshRequest("INITIAL", populate=False))
                self._conform(table, query)
                self._workspace.registry.register(name, home.resolved(location))
                self._catalog.update(uid, phase="READY")
            except BaseException:
                self._clear(table)
                raise
            self._warn_of_rescans(table, query)

    def redefine(
        self, name: TableName, definition: Definition, *, enable_change_feed: bool, changing: Collection[str] = ()
    ) -> None:
        """Give a table a new definition. If that changes its rows, they change in one commit.

        It may break the tables below that are `changing`, since those are about to be redefined or dropped.
        """
        with self._workspace.working(), self._catalog.locks.holding(self._catalog.table(str(name)).uid):
            self._workspace.copies.check_owner(old := self._catalog.table(str(name)))
            if definition.schedule != old.definition.schedule:
                self.checks.schedule(definition)
            if definition.options.location is None:
                options = definition.options.model_copy(update={"location": old.definition.options.location})
                definition = definition.model_copy(update={"options": options})
            query = self.definer.compile(definition, name)
            if self.definer.is_respelled(old, query):
                definition = definition.model_copy(update={"query": old.definition.query})
                query = self.definer.compile(definition, name)
            table = old.model_copy(update={"definition": definition, "binding": query.binding})
            self.checks.stays(old, definition)
            world, heads, compiler = self._catalog.world().with_tables(table), Heads(self._workspace), self._compiler
            compiler.remember(table.uid, query)
            if table.binding.dependencies != old.binding.dependencies or definition.query != old.definition.query:
                compiler.check_cycle(self._workspace, world.graph, table.uid, heads, world.settings())
            query = compiler.query(self._workspace, table, heads, world.graph)
            table = table.model_copy(update={"binding": query.binding})
            self.checks.tables_below(world.graph, table, {table.location: query.schema}, changing)
            self.checks.sources(table, query, enable_change_feed)
            if (definition.query, definition.options) != (old.definition.query, old.definition.options):
                self.checks.options(table, query)
            is_same = self.holds_query(old, query)
            is_partitioned_alike = old.definition.options.partition_by == definition.options.partition_by
            if not (is_partitioned_alike and (is_same or _keeps_waiting(old.definition, definition))):
                is_populated = old.frontier is None or old.frontier.is_populated
                request = RefreshRequest("MANUAL", "a new definition", populate=is_populated)
                try:
                    if why := self._build(table, query, request):
                        raise _not_ready(table, why)
                except StreamerError:
                    self._catalog.update(old.uid, **{name: getattr(old, name) for name in setbacks.CLEARED})
                    raise
            self._conform(table, query, old.definition.options)
            if (definition, query.binding) != (old.definition, old.binding):
                may_rebuild = {} if definition.options.on_rebuild == "wait" else {"rebuild_reason": None}
                self._catalog.update(table.uid, definition=definition, binding=query.binding, **may_rebuild)
            if definition.query != old.definition.query:
                self._warn_of_rescans(table, query)

    def alter(
        self, name: TableName, changes: Mapping[str, Any], options: Mapping[str, Any], *, enable_change_feed: bool
    ) -> None:
        """Change some of `query`, `dialect`, `schedule` and `refresh_mode`, and some options."""
        with self._workspace.working():
            old = self._catalog.table(str(name)).definition
            new = dict(old) | {key: value for key, value in changes.items() if value is not None}
            # The stored location is no longer a path as users write one.
            changed = old.options.model_copy(update={"location": None}).changed(options)
            definition = self.definer.define(
                new["query"], new["schedule"], new["refresh_mode"], new["dialect"], changed
            )
            kept = {"settings": old.settings} | ({} if changes.get("query") else {"namespace": old.namespace})
            self.redefine(name, definition.model_copy(update=kept), enable_change_feed=enable_change_feed)

    def drop(self, name: TableName, *, cascade: bool) -> list[str]:
        """Drop a table, and give the names of all that went."""
        with self._workspace.working(), Claims(self._catalog.locks) as claims:
            self.clear_leftovers()
            table = self._catalog.table(str(name))
            below = self._catalog.world().graph.descendants(table.uid)
            if below and not cascade:
                message = f"{table.name} is read by {', '.join(other.name for other in below)}."
                raise DefinitionError("HAS_DEPENDENTS", message, "Drop those first, or drop with cascade.")
            doomed = [*reversed(below), table]
            uids = [other.uid for other in doomed]
            claims.take(uids, wait=True)
            self._catalog.update(uids, phase="DROPPING")
            claims.give(uids)
            for other in doomed:
                self._clear(other)
            return [other.name for other in doomed]

    def holds_query(self, table: StreamTable, query: CompiledQuery, frontier: Frontier | None = None) -> bool:
        """Whether a table's rows are those of a query, by the catalog's frontier unless another is given."""
        placed = self._refresher.storage.placed(table, query, Heads(self._workspace))
        return placed.query.is_query_of(frontier or table.frontier)

    def check_can_rebuild(self, table: StreamTable) -> None:
        if (table.frontier is None or table.frontier.is_populated) and (why := self._refresher.why_waiting(table)):
            raise _not_ready(table, why)

    def next_refresh(self, table: StreamTable, query: CompiledQuery) -> str:
        """`query` is the table's own, compiled alone. On a cycle, it counts together with the others."""
        heads = Heads(self._workspace)
        if self._catalog.world().graph.is_on_cycle(table.uid):
            query = self._compiler.query(self._workspace, table, heads)
        return self._refresher.foresee(table, query, heads)

    def _warn_of_rescans(self, table: StreamTable, query: CompiledQuery) -> None:
        for rescan in rescans(query, Heads(self._workspace)):
            logger.warning("In %s, %s.", table.name, rescan.text)

    def _conform(self, table: StreamTable, query: CompiledQuery, before: TableOptions | None = None) -> None:
        """Apply the table's properties and clustering. If Delta refuses, this raises, where a refresh only warns."""
        if head := Heads(self._workspace).find(table.location):
            storing = storing_of(query.stages[-1], query.options)
            old = storing_of(query.stages[-1], before) if before else None
            with failures.translating(DefinitionError):
                self._workspace.delta(table.location).upkeep.conform(head, storing, old)

    def _build(self, table: StreamTable, query: CompiledQuery, request: RefreshRequest) -> str | None:
        """Give a table the rows of its new query. If it cannot be refreshed now, do nothing and return why."""
        if not query.cycle:
            self._compiler.remember(table.uid, query)
        report = self._refresher.refresh([table.uid], replace(request, draft=table))
        if why := report.waiting.get(table.uid):
            return why
        if isinstance(outcome := report.outcomes[table.uid], StreamerError):
            raise outcome
        if outcome.action == "NO_DATA" and not self.holds_query(table, query, outcome.frontier):
            raise _not_ready(table, outcome.reason)
        self._workspace.registry.borrow(query.resolution.signatures)
        return None

    def tidy(self) -> None:
        with self._workspace.working():
            self.clear_leftovers()

    def clear_leftovers(self, sparing: str | None = None) -> None:
        """Remove the tables that a dead process left half made or half dropped, but not those of the bulk `sparing`.

        The caller is the one writer, so nobody else is still working on them.
        """
        self._workspace.copies.check()
        graph = self._catalog.world().graph
        abandoned = [table.uid for table in graph.tables.values() if table.bulk not in (None, sparing)]
        if abandoned:
            with Claims(self._catalog.locks) as claims:
                claims.take(abandoned, wait=True)
                self._catalog.update(abandoned, phase="DROPPING")
        for table in self._catalog.tables("CREATING", "DROPPING"):
            self._clear(table)

    def _clear(self, table: StreamTable) -> None:
        home = self._workspace.home
        self._workspace.registry.unregister(TableName.parse(table.name), home.resolved(table.location))
        locations.delete_folder(self._workspace, table)
        self._workspace.delete(self._refresher.storage.state_folder(table))
        self._compiler.forget(table.uid)
        self._catalog.remove(table.uid)
        indexing.drop_unused(self._workspace)


def _not_ready(table: StreamTable, why: str | None) -> SourceError:
    return SourceError("SOURCE_NOT_READY", f"{table.name} cannot be rebuilt now: {why}.", "Try again when it can move.")


def _keeps_waiting(old: Definition, new: Definition) -> bool:
    """Whether a rebuild that waits for approval goes on waiting: a new schedule or option does not approve it."""
    same = {"schedule": old.schedule, "options": old.options}
    return new.options.on_rebuild == "wait" and new.model_copy(update=same) == old
