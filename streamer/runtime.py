"""The parts of Streamer that need Spark, put together."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

from checkpoints.delta_log import DeltaLog
from streamer.catalog.records import Source, StreamTable
from streamer.catalog.store import Catalog
from streamer.errors import SourceError, StreamerError
from streamer.home import Home
from streamer.lifecycle import Lifecycle
from streamer.models import Explanation, RefreshResult, Validation, Verification
from streamer.names import TableName
from streamer.options import TableOptions
from streamer.outputs import changes
from streamer.outputs.publishing import Publisher
from streamer.pipelines.service import Service
from streamer.queries.sources import without_helpers
from streamer.refresh import explanation, verification
from streamer.refresh.refresher import Occasion, Refresher
from streamer.sources import dead_letters
from streamer.sources.keeper import Keeper
from streamer.sources.lifecycle import SourceLifecycle
from streamer.spark import failures, jvm
from streamer.statements.execution import execute
from streamer.workspace import Workspace

if TYPE_CHECKING:
    from streamer.api import Streamer


class Runtime:
    def __init__(self, spark: SparkSession | None, home: Home, catalog: Catalog, change_ratio: float | None) -> None:
        self.workspace = Workspace(spark, home, catalog)
        self.refresher = Refresher(self.workspace, change_ratio)
        self.lifecycle = Lifecycle(self.refresher)
        self.sources = SourceLifecycle(self.workspace, self.lifecycle)
        self.publisher = Publisher(self.refresher)
        self.service = Service(self.refresher, Keeper(self.workspace, self.sources), self.publisher)

    @property
    def namespace(self) -> tuple[str, ...]:
        return jvm.current_namespace(self.workspace.spark)

    def sql(self, streamer: Streamer, statement: str) -> DataFrame:
        return execute(streamer, self.workspace, statement)

    def refresh(self, table: StreamTable, *, force_full: bool) -> RefreshResult:
        outcomes = self.refresher.refresh([table.uid], Occasion("MANUAL", pull_all=True, force_full=force_full))
        if table.uid not in outcomes:
            # Another process dropped it meanwhile.
            return self.refresh(self.workspace.catalog.table(table.name), force_full=force_full)
        if isinstance(outcome := outcomes[table.uid], StreamerError):
            raise outcome
        return outcome

    def read(self, name: TableName) -> DataFrame:
        location = self.workspace.home.resolved(self.workspace.catalog.location(str(name)))
        with failures.translating():
            return without_helpers(self.workspace.spark.read.format("delta").load(location))

    def changes(self, name: TableName, since: int | datetime | str | None) -> DataFrame:
        location = self.workspace.home.resolved(self.workspace.catalog.location(str(name)))
        with failures.translating():
            log = DeltaLog(self.workspace.spark, location, self.workspace.files)
            if (head := log.head()) is None:
                raise SourceError("NOT_A_DELTA_TABLE", f"The Delta table of {name} is gone.", "Refresh it.")
            return changes.shown(changes.feed(log, changes.version_at(log, head, since), head.version))

    def dead_letters(self, source: Source) -> DataFrame:
        with failures.translating():
            return dead_letters.read(self.workspace, self.workspace.spark, source)

    def verify(self, table: StreamTable) -> Verification:
        return verification.verify(self.refresher, table)

    def validate(self, query: str, dialect: str) -> Validation:
        definition = self.lifecycle.define(query, None, "AUTO", dialect, TableOptions())
        return explanation.validation(self.lifecycle.compile(definition))

    def explain(self, table: StreamTable) -> Explanation:
        return explanation.explain(self.refresher, table)
