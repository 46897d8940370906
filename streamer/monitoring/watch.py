"""The service's periodic check for what no refresh reports: stale tables, backlogs, and history that is too old."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, timezone

from streamer.catalog.home import Home
from streamer.catalog.records import Survey
from streamer.catalog.store import Catalog
from streamer.monitoring.statuses import statuses
from streamer.monitoring.workers import note_lost_jobs

LOOK_SECONDS = 15
_MANY_TABLES = 100


class Watch:
    """Sends one alert when a table goes stale or a backlog builds up, and another when that ends."""

    def __init__(self, catalog: Catalog, home: Home, survey: Callable[[], Survey]) -> None:
        self._catalog = catalog
        self._home = home
        self._survey = survey
        self._looked: float | None = None
        self._pause = LOOK_SECONDS

    def step(self) -> None:
        # A service that has just started has yet to find out which tables are current.
        self._looked = self._looked or time.monotonic()
        if time.monotonic() - self._looked >= self._pause:
            self._looked = time.monotonic()
            # A look costs in proportion to the tables, and an idle service should cost little.
            self._pause = LOOK_SECONDS * (3 if len(self._catalog.world().graph.tables) > _MANY_TABLES else 1)
            self.look()

    def look(self) -> None:
        catalog, settings = self._catalog, self._catalog.world().settings()
        stale = {}
        for status in statuses(catalog, self._home):
            if status.is_stale:
                why = status.waiting_for or "nothing holds it"
                stale[status.name] = f"{status.name} is {status.staleness_seconds:,.0f} s behind: {why}."
        self._report("stale", stale, "fresh", "is fresh again")
        catalog.activity.put_survey(survey := self._survey())
        behind = {
            lag.stream_table: f"{lag.stream_table} has about {lag.pending_rows:,} rows of {lag.source_table} to apply."
            for lag in survey.pending
            if 0 < settings.backlog_alert_rows < lag.pending_rows
        }
        for source in catalog.world().sources:
            if 0 < settings.backlog_alert_rows < (source.lag or 0):
                behind[source.name] = f"{source.name} has {source.lag:,} messages to read."
        self._report("backlog", behind, "backlog_cleared", "has caught up")
        forget_old(catalog)

    def _report(self, event: str, found: Mapping[str, str], ending: str, words: str) -> None:
        world = self._catalog.world()
        present = {*(table.name for table in world.graph.tables.values()), *(source.name for source in world.sources)}
        raised = self._catalog.alerts.unended(event, ending)
        for name in sorted(found.keys() - raised):
            self._catalog.alerts.send(event, name, found[name])
        for name in sorted((raised - found.keys()) & present):
            self._catalog.alerts.send(ending, name, f"{name} {words}.")


def forget_old(catalog: Catalog) -> None:
    note_lost_jobs(catalog)
    if days := catalog.world().settings().history_retention_days:
        oldest = datetime.now(timezone.utc) - timedelta(days=days)
        catalog.refreshes.forget_before(oldest)
        catalog.alerts.forget_before(oldest)


def recent_survey(catalog: Catalog) -> Survey | None:
    """The service's latest survey, unless the service has stopped making them."""
    found = catalog.activity.survey()
    is_recent = found and datetime.now(timezone.utc) - found.time < timedelta(seconds=4 * LOOK_SECONDS)
    return found if is_recent and catalog.services.all() else None
