"""The parts of Streamer that need Spark, put together."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

from streamer.catalog.records import StreamTable
from streamer.catalog.store import Catalog
from streamer.errors import StreamerError
from streamer.home import Home
from streamer.lifecycle import Lifecycle
from streamer.models import Explanation, RefreshResult, Validation, Verification
from streamer.names import TableName
from streamer.options import TableOptions
from streamer.pipelines.service import Service
from streamer.queries.sources import without_helpers
from streamer.refresh import explanation, verification
from streamer.refresh.refresher import Occasion, Refresher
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
        self.service = Service(self.refresher)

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
        location = self.workspace.home.resolved(self.workspace.catalog.table(str(name)).location)
        with failures.translating():
            return without_helpers(self.workspace.spark.read.format("delta").load(location))

    def verify(self, table: StreamTable) -> Verification:
        return verification.verify(self.refresher, table)

    def validate(self, query: str, dialect: str) -> Validation:
        definition = self.lifecycle.define(query, None, "AUTO", dialect, TableOptions())
        return explanation.validation(self.lifecycle.compile(definition))

    def explain(self, table: StreamTable) -> Explanation:
        return explanation.explain(self.refresher, table)
