"""The calls that show what happens. Unless they say otherwise, they read only the catalog."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from streamer.api.base import Base
from streamer.catalog.records import StreamTable, Survey
from streamer.errors import StreamerError, invalid_option, nearest
from streamer.models import (
    Alert,
    Diagnosis,
    Efficiency,
    HealthCheck,
    HealthSummary,
    ModeExplanation,
    Overhead,
    OwnTable,
    PendingChanges,
    Recommendation,
    RefreshRecord,
    RefreshStatistics,
    TableSource,
    TreeLine,
)
from streamer.models.definitions.values import row_count
from streamer.models.tabular import tabular
from streamer.monitoring import diagnosis, graphs, health, self_monitoring, statistics, watch
from streamer.monitoring.listeners import Listener

if TYPE_CHECKING:
    from streamer.monitoring.endpoints import Endpoints


class MonitoringCalls(Base):
    @tabular
    def health_check(self, *, quick: bool = False) -> list[HealthCheck]:
        """What is wrong, or soon will be, with a remedy each.

        Backlogs and retention show only in the sources' logs. If no service has looked there lately, this starts
        Spark to do so, or if it is to be `quick`, leaves those checks out.
        """
        survey: Survey | StreamerError | None = watch.recent_survey(self._catalog)
        if survey is None and not quick and self._catalog.world().graph.tables:
            try:
                survey = self._runtime.housekeeping.survey()
            except StreamerError as error:
                survey = error
        return health.checks(self._catalog, self._statuses(), survey)

    def health_summary(self) -> HealthSummary:
        return health.summary(self._catalog, self._statuses())

    def get_staleness(self, name: str) -> float | None:
        """In seconds. None if the table was never filled."""
        return self._statuses(name)[0].staleness_seconds

    @tabular
    def refresh_timeline(self, max_rows: int = 50) -> list[RefreshRecord]:
        """The latest refreshes of all tables, newest first."""
        return self._catalog.refreshes.latest(None, row_count(max_rows))

    @tabular
    def refresh_stats(self, name: str | None = None) -> list[RefreshStatistics]:
        """Each table's totals since it was made."""
        return statistics.refresh_statistics(self._catalog, self._statuses(name))

    @tabular
    def refresh_efficiency(self) -> list[Efficiency]:
        """How following the changes compares with recomputing."""
        return statistics.efficiency(self._catalog)

    def explain_refresh_mode(self, name: str) -> ModeExplanation:
        """Which way a table's last refresh took, and why."""
        return statistics.explain_mode(self._catalog, self._table(name))

    @tabular
    def recommend_refresh_mode(self, name: str | None = None) -> list[Recommendation]:
        return [statistics.recommend(self._catalog, table) for table in self._chosen(name)]

    @tabular
    def diagnose_errors(self, name: str | None = None) -> list[Diagnosis]:
        """A table's last five errors with a remedy each. With no name, the last of each table that is failing."""
        if name is not None:
            return diagnosis.diagnose(self._catalog, self._table(name))
        failing = (table for table in self._catalog.tables() if table.last_error)
        return [found for table in failing for found in diagnosis.diagnose(self._catalog, table, 1)]

    @tabular
    def pending_changes(self, name: str | None = None, *, quick: bool = False) -> list[PendingChanges]:
        """What each table has yet to read of each source. If no service has looked lately, this starts Spark."""
        names = {table.name for table in self._chosen(name)}
        survey = None if self._started and not quick else watch.recent_survey(self._catalog)
        survey = survey or (self._runtime.housekeeping.survey() if names and not quick else None)
        return [pending for pending in survey.pending if pending.stream_table in names] if survey else []

    @tabular
    def list_sources(self, name: str | None = None) -> list[TableSource]:
        """What a table reads directly."""
        names = {table.name for table in self._chosen(name)}
        return [source for source in graphs.dependencies(self._catalog.world()) if source.stream_table in names]

    @tabular
    def dependency_tree(self) -> list[TreeLine]:
        return graphs.tree(self._catalog.world())

    def explain_dag(self, format: str = "mermaid") -> str:
        """The graph of all tables, for `mermaid` or `dot`."""
        writers = {"mermaid": graphs.mermaid, "dot": graphs.dot}
        if (write := writers.get(str(format).lower())) is None:
            raise invalid_option(f"format cannot be {format!r}.", nearest(format, writers))
        return write(self._catalog.world().graph)

    @tabular
    def alerts(self, max_rows: int = 50) -> list[Alert]:
        """The latest alerts, newest first."""
        return self._catalog.alerts.latest(row_count(max_rows))

    def on_alert(self, callback: Callable[[Alert], object]) -> Listener:
        """Have a function called with each new alert, on a thread of its own, until the listener's `close`."""
        if not callable(callback):
            raise invalid_option(f"{callback!r} is not a function.", "Give one of one argument.")
        return Listener(self._catalog.alerts, callback)

    def serve_metrics(self, host: str | None = None, port: int | None = None) -> Endpoints:
        """Serve /metrics, /healthz and /readyz, until the result's `close`. Port 0 takes a free one."""
        from streamer.monitoring.endpoints import Endpoints

        def trouble() -> str | None:
            return self._started.service.trouble() if self._started else None

        settings = self._catalog.world().settings()
        address = host or settings.metrics_host, settings.metrics_port if port is None else port
        return Endpoints(self._catalog, self._home, trouble, *address)

    def setup_dog_feeding(self) -> list[OwnTable]:
        """Make stream tables over Streamer's own history, in the database `streamer`. It needs Spark."""
        self._runtime.dog_feeding.set_up()
        return self.dog_feeding_status()

    def teardown_dog_feeding(self) -> None:
        self._runtime.dog_feeding.tear_down()

    @tabular
    def dog_feeding_status(self) -> list[OwnTable]:
        found = {totals.name: dict(totals) for totals in self.refresh_stats()}
        return [
            OwnTable.model_validate(found.get(name, {"name": name}) | {"exists": name in found})
            for name in self_monitoring.QUERIES
        ]

    def scheduler_overhead(self) -> Overhead:
        return self_monitoring.overhead(self._catalog, datetime.now(timezone.utc))

    def _chosen(self, name: str | None) -> list[StreamTable]:
        return self._catalog.tables() if name is None else [self._table(name)]
