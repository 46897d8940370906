"""The parts of Streamer that need Spark, put together."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from streamer.admin import restoring, upgrading
from streamer.admin.dumps import Dump
from streamer.admin.erasure import Eraser
from streamer.admin.projects import applying
from streamer.admin.projects.declarations import Declared
from streamer.admin.projects.planning import Planner
from streamer.admin.repair import Repairer
from streamer.api.sql import on_spark, reading
from streamer.catalog.configuration.project import Project
from streamer.catalog.home import Home
from streamer.catalog.records import Dependency, Source, StreamTable, Survey
from streamer.catalog.services import Handover
from streamer.catalog.store import Catalog
from streamer.errors import StreamerError
from streamer.models import (
    Change,
    Erasure,
    Explanation,
    RefreshResult,
    Repair,
    SourceVerification,
    Validation,
    Verification,
)
from streamer.models.definitions.names import TableName
from streamer.models.definitions.options import TableOptions
from streamer.models.definitions.source_options import DeltaTable
from streamer.monitoring import explanation, surveying, views, watch
from streamer.monitoring.couriers import couriers
from streamer.monitoring.dog_feeding import DogFeeding
from streamer.refresh import manual
from streamer.refresh.refresher import Refresher
from streamer.service import handover
from streamer.service.catch_up import CatchUp
from streamer.service.consistency import Together
from streamer.service.drift import Patrol
from streamer.service.publishing import Publisher
from streamer.service.service import Service
from streamer.sources import comparing, dead_letters, delta_tables
from streamer.sources.keeper import Keeper
from streamer.sources.lifecycle import SourceLifecycle
from streamer.spark import failures, jvm
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace
from streamer.tables import bulk, changes, renaming, verification
from streamer.tables.lifecycle import Lifecycle

logger = logging.getLogger("streamer")

_INDEX_SECONDS = 600


class Runtime:
    """Each part that must not wait for the others works in a session of its own, which is made on first use."""

    def __init__(
        self, spark: SparkSession | None, home: Home, catalog: Catalog, project: Project | None = None
    ) -> None:
        self.workspace = Workspace(spark, home, catalog, project)
        self.refresher = Refresher(self.workspace)
        self.refresh = partial(manual.refresh, self.refresher)
        self._tidied, self._is_upgraded = -1, False
        self._indexes_seen = float("-inf")
        self.lifecycle = Lifecycle(self.refresher)
        self._lookout, mirroring = self.workspace.twin(), self.workspace.twin("sources")
        self._mirroring = mirroring
        self.sources = SourceLifecycle(mirroring, self.lifecycle)
        self.publisher = Publisher(self.refresher, self.workspace.twin("publications"))
        self.together = Together(self.refresher, self._lookout)
        self._keeper = Keeper(mirroring, self.sources)
        self._eraser = Eraser(self.refresher, mirroring, self.publisher)
        self.dog_feeding = DogFeeding(self.workspace.twin("monitoring"), self.lifecycle)
        self._surveyor, self._couriers = self.workspace.twin(), couriers(catalog)
        chores: Sequence[Callable[[], object]] = (
            watch.Watch(catalog, home, self.survey).step,
            self.dog_feeding.step,
            *(courier.step for courier in self._couriers),
            partial(self.publisher.send_all, is_patient=True),
            partial(handover.serve, catalog.services, self._serve, partial(failures.is_alive, self.workspace.spark)),
            Patrol(self._lookout, self.refresher.storage).step,
            self._tidy,
            self._see_to_indexes,
        )
        self.service = Service(self.refresher, self._lookout, self._keeper, chores)

    @property
    def namespace(self) -> tuple[str, ...]:
        return jvm.current_namespace(self.workspace.spark)

    def sql(self, statement: str, readable: Mapping[str, views.View]) -> DataFrame:
        """A statement of Spark's own."""
        return on_spark.run(self.workspace, self.together, statement, readable)

    def bulk_create(self, definitions: Sequence[Mapping[str, Any]]) -> list[str]:
        drafts = bulk.drafts_of(self.lifecycle, self.namespace, definitions)
        bulk.create_all(self.workspace, self.lifecycle, drafts)
        return [draft.name for draft in drafts]

    def rename(self, old: TableName, new: TableName) -> None:
        renaming.rename(self.workspace, old, new)

    def seed_of(self, table: StreamTable) -> str:
        return restoring.seed_of(self.workspace, table.name)

    def restore(self, dump: Dump) -> list[str]:
        return restoring.restore(self.workspace, self.lifecycle, self.sources, dump)

    def repair(self) -> list[Repair]:
        done = Repairer(self.refresher).run()
        self._is_upgraded = False
        return done

    def upgrade(self) -> None:
        if not self._is_upgraded:
            upgrading.finish(self.workspace, self._mirroring)
            self._is_upgraded = True

    def purge(self, source: str) -> Erasure:
        self.lifecycle.tidy()
        return self._eraser.purge(self.base_source(source)[0])

    def survey(self) -> Survey:
        return surveying.survey(self._surveyor)

    def follow_project(
        self, declared: Mapping[TableName, Declared], own: Mapping[str, str], *, prune: bool, applies: bool
    ) -> list[Change]:
        planner = Planner(self.workspace, self.lifecycle, self.sources, partial(self.sql, readable={}), declared, own)
        if not applies:
            return [step.change for step in planner.plan(prune=prune)]
        with self.workspace.catalog.locks.holding("project"):
            self.lifecycle.tidy()
            try:
                return applying.apply(planner.plan(prune=prune))
            finally:
                applying.note_files(self.workspace.catalog, declared)

    def catch_up(self) -> list[RefreshResult]:
        self._tidy()
        try:
            self.dog_feeding.step(now=True)
        except StreamerError as error:
            logger.warning("The history could not be fed to the tables over it: %s", error.message)
        try:
            return CatchUp(self.refresher, self._lookout, self._keeper, self.publisher).run()
        finally:
            self._see_to_indexes()
            self.refresher.indexer.wait()
            watch.forget_old(self.workspace.catalog)
            for courier in () if self.workspace.catalog.services.all() else self._couriers:
                courier.step()

    def add_delta_table(self, name: TableName, table: DeltaTable, *, if_not_exists: bool = False) -> None:
        delta_tables.add(self.workspace, name, table, if_not_exists=if_not_exists)

    def base_source(self, name: str) -> tuple[Dependency, int]:
        return delta_tables.find(self._lookout, name)

    def read(self, name: TableName) -> DataFrame:
        return reading.read(self.workspace, self.together, str(name))

    def changes(self, name: TableName, since: int | datetime | str | None) -> DataFrame:
        return changes.since(self.workspace, str(name), since)

    def dead_letters(self, source: Source) -> DataFrame:
        with failures.translating():
            return dead_letters.read(self.workspace, self.workspace.spark, source)

    def verify(self, table: StreamTable) -> Verification:
        return verification.verify(self.refresher, table)

    def verify_source(self, source: Source, original: comparing.Original, patience: float) -> SourceVerification:
        def catch_up() -> None:
            """A running service does that itself."""
            if not (services := self.workspace.catalog.services).is_leading() and services.lead():
                try:
                    self._keeper.read_topics(source.kafka.connection)
                finally:
                    services.resign()

        return comparing.verify(self._mirroring, source.name, original, patience, catch_up)

    def validate(self, query: str, dialect: str) -> Validation:
        definition = self.lifecycle.definer.define(query, None, "AUTO", dialect, TableOptions())
        with self.workspace.working():
            return explanation.validation(self.lifecycle.definer.compile(definition), Heads(self.workspace))

    def explain(self, table: StreamTable, *, analyze: bool) -> Explanation:
        return (explanation.analyze if analyze else explanation.explain)(self.refresher, table)

    def _serve(self, asked: Handover) -> RefreshResult:
        return self.refresh(asked.name, force_full=asked.force_full, ignore_gates=asked.ignore_gates)

    def _see_to_indexes(self) -> None:
        """Refreshes call for that themselves. This is for the indexes that none reads any more."""
        if time.monotonic() - self._indexes_seen >= _INDEX_SECONDS:
            self._indexes_seen = time.monotonic()
            if self.workspace.catalog.indexes.all():
                self.refresher.indexer.wake()

    def _tidy(self) -> None:
        """Finish what a dead process left half made, and copy what a process with no Spark has defined."""
        catalog = self.workspace.catalog
        if (revision := catalog.revision()) != self._tidied and not catalog.locks.is_held("writer"):
            self.lifecycle.tidy()
            self._tidied = revision
