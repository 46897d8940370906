"""Adding, altering, loading again and dropping sources."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Collection, Mapping
from typing import Any

from cdc.faults import Fault
from cdc.kafka import broker
from cdc.kafka.broker import Extent
from cdc.spelling import quote
from streamer.catalog.graph import Graph
from streamer.catalog.records import LOADING, Source
from streamer.definitions.names import SESSION_CATALOG, TableName
from streamer.definitions.sources import KafkaSource, PolledSource, reporting_faults, stated
from streamer.errors import DefinitionError, invalid_option
from streamer.sources import ledger, polling, topics
from streamer.sources.batches import Ingestion
from streamer.sources.frozen import Frozen
from streamer.sources.intake import Intake
from streamer.sources.mirror import Mirror, folder_of
from streamer.sources.session import declared_types, mirroring
from streamer.spark import jvm, launch
from streamer.tables.lifecycle import Lifecycle
from streamer.workspace import locations
from streamer.workspace.heads import Heads
from streamer.workspace.sessions import Workspace

logger = logging.getLogger("streamer")

FIXED = ("topic", "topic_pattern", "key", "format")


def check_keeps_key(source: Source, definition: KafkaSource | PolledSource) -> None:
    if left_out := [key for key in source.progress.key or () if not definition.keeps(key)]:
        raise invalid_option(f"The key of {source.name} needs {', '.join(left_out)}.", "Keep that column.")


class SourceLifecycle:
    def __init__(self, workspace: Workspace, tables: Lifecycle) -> None:
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._tables = tables

    def add(self, name: TableName, definition: KafkaSource | PolledSource) -> None:
        if isinstance(definition, KafkaSource):
            self._add_topics(name, definition)
            return
        with mirroring(self._workspace), reporting_faults():
            self._add(name, placed := self.placed(definition), None)
            if placed.path and placed.format == "delta" and Heads(self._workspace).of(placed.path).has_change_feed:
                logger.warning("%s is read whole at each poll. As a location, its change feed would be read.", name)

    def check_topics(self, name: TableName, definition: KafkaSource) -> Mapping[str, Extent]:
        """Raise unless the source could be added. Gives its topics that the cluster has."""
        launch.check_kafka()
        if not definition.topic and (name.database != "default" or self._catalog.find_source(name.table)):
            raise DefinitionError("NAME_TAKEN", f"{name} cannot name a pattern's database.", "Give one new word.")
        with reporting_faults(), broker.connected(definition.connection) as cluster:
            names = [definition.topic] if definition.topic else topics.tables(definition, cluster.topics)
            return cluster.extents(names)

    def _add_topics(self, name: TableName, definition: KafkaSource) -> None:
        """With a pattern, the name is that of a database, which gets a table for each topic."""
        if not (extents := self.check_topics(name, definition)):
            logger.warning("Kafka has no topic %s so far.", definition.topic or definition.topic_pattern)
        with mirroring(self._workspace):
            if definition.topic:
                self._add(name, definition, extents.get(definition.topic))
                return
            with self._workspace.registry.recording():
                self._workspace.spark.sql(f"CREATE DATABASE IF NOT EXISTS {quote(name.table)}")
            self._catalog.put_source(pattern := Source(uid=uuid.uuid4().hex, name=name.table, definition=definition))
            self.expand(pattern, extents)

    def expand(self, pattern: Source, extents: Mapping[str, Extent]) -> None:
        """Add a source for each of these topics that has none. One that cannot be read is added with its error."""
        for topic, extent in extents.items():
            others = self._catalog.sources()
            if topic in pattern.dropped or any(s.parent == pattern.uid and s.kafka.topic == topic for s in others):
                continue
            names = (TableName(SESSION_CATALOG, pattern.name, table) for table in topics.table_names(topic))
            taken, tables = {other.name for other in others}, self._workspace.spark.catalog
            name = next(name for name in names if str(name) not in taken and not tables.tableExists(name.sql))
            definition = pattern.kafka.model_copy(update={"topic": topic, "topic_pattern": None})
            self._add(name, definition, extent, pattern.uid)

    def alter(self, name: str, changes: Mapping[str, Any]) -> None:
        """The next batch or poll takes the new options. Those of a pattern also go to its tables."""
        with mirroring(self._workspace), reporting_faults():
            source = self._catalog.source(name)
            if fixed := [option for option in changes if option in FIXED and source.definition.kind == "kafka"]:
                raise invalid_option(f"A source's {fixed[0]} cannot be changed.", "Drop the source, and add it again.")
            for each in [source, *self._children(source)]:
                old = each.definition
                definition = stated(type(old), old.model_dump() | dict(changes))
                declared_types(self._workspace, definition.declared)
                check_keeps_key(each, definition)
                if isinstance(definition, PolledSource) and changes.keys() & {"path", "table"}:
                    definition = self.placed(definition)
                self._catalog.put_source(
                    each.model_copy(update={"definition": definition, "marks": None, "attempted_at": None})
                )

    def resync(self, name: str) -> None:
        with mirroring(self._workspace), reporting_faults():
            named = self._catalog.source(name)
            for source in self._children(named) if named.is_pattern else [named]:
                if isinstance(source.definition, PolledSource):
                    polling.poll(self._workspace, source.model_copy(update={"marks": None}))
                    continue
                topic = source.kafka.topic or ""
                with broker.connected(source.kafka.connection) as cluster:
                    heard_at = cluster.last_sent(*topics.siblings(source.kafka, cluster.topics)) or -1
                    extent = cluster.extents([topic]).get(topic, Extent({}, {}))
                with Frozen() as frozen:
                    self._workspace.tune({})
                    (intake := self._intake(source, extent, frozen)).resync(heard_at)
                ledger.succeeded(intake.mirror, held=None, lag=extent.lag(intake.mirror.progress.offsets))

    def drop(self, name: str, *, cascade: bool) -> list[str]:
        """Give the names of all that went. The topic, the table or the folder itself stays."""
        with self._workspace.working(), self._catalog.locks.writing():
            source = self._catalog.source(name)
            doomed, graph = [*self._children(source), source], Graph(self._catalog.tables())
            ids = {each.delta_id for each in doomed}
            below = [table.name for table in graph.in_order(graph.tables) if graph.base_sources(table.uid) & ids]
            if below and not cascade:
                message = f"{source.name} is read by {', '.join(below)}."
                raise DefinitionError("HAS_DEPENDENTS", message, "Drop those first, or drop with cascade.")
            for table in reversed(below):
                self._tables.drop(TableName.parse(table), cascade=True)
            for pattern in (other for other in self._catalog.sources() if other.uid == source.parent):
                self._catalog.put_source(pattern.model_copy(update={"dropped": (*pattern.dropped, source.kafka.topic)}))
            for each in doomed:
                self._clear(each)
            return [*reversed(below), *(each.name for each in doomed)]

    def _add(
        self, name: TableName, definition: KafkaSource | PolledSource, extent: Extent | None, parent: str | None = None
    ) -> None:
        self._workspace.registry.check_free(name)
        source = Source(uid=uuid.uuid4().hex, name=str(name), definition=definition, parent=parent)
        self._catalog.put_source(source)
        try:
            if isinstance(definition, PolledSource):
                polling.poll(self._workspace, source)
                return
            if extent and any(extent.first.values()):
                logger.warning("The first messages of %s are gone, so %s may lack rows.", definition.topic, name)
            with Frozen() as frozen:
                (intake := self._intake(source, extent or Extent({}, {}), frozen)).sample()
            held = LOADING if intake.mirror.progress.snapshots.is_loading else None
            ledger.succeeded(intake.mirror, held=held, lag=extent.lag({}) if extent else 0)
        except BaseException as failure:
            if parent is not None and isinstance(failure, ledger.FAILURES):
                ledger.failed(self._workspace, source, failure)
                return
            self._clear(source)
            if isinstance(failure, ledger.FAILURES) and not isinstance(failure, DefinitionError):
                raise ledger.as_error(source, failure) from failure
            raise

    def _intake(self, source: Source, extent: Extent, frozen: Frozen) -> Intake:
        decoder = Ingestion(self._workspace, source.kafka.connection).decoder(source)
        return Intake(Mirror(self._workspace, source), decoder, extent, frozen)

    def placed(self, source: PolledSource) -> PolledSource:
        """With its path or its table's name as any process will find it."""
        if source.path is not None:
            path = locations.stored(self._workspace, source.path)
            if not self._workspace.files.exists(location := self._workspace.home.resolved(path)):
                raise Fault("PATH_NOT_FOUND", f"There is nothing at {source.path}.", "Check the path.")
            return source.model_copy(
                update={"path": path, "format": source.format or polling.format_of(self._workspace, location)}
            )
        if source.url is None and source.table is not None and "`" not in source.table:
            name = TableName.parse(source.table, jvm.current_namespace(self._workspace.spark))
            self._workspace.registry.borrow([f"{name.database}.{name.table}"])
            return source.model_copy(update={"table": name.sql})
        return source

    def _children(self, source: Source) -> Collection[Source]:
        return [other for other in self._catalog.sources() if other.parent == source.uid]

    def _clear(self, source: Source) -> None:
        if not source.is_pattern:
            self._workspace.registry.unregister(
                TableName.parse(source.name), self._workspace.home.resolved(source.location)
            )
        self._catalog.remove_source(source.uid)
        self._workspace.delete(folder_of(source))
