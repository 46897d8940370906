"""Feeding the history into two Delta tables, making the stream tables over those, and acting on their advice."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

from pydantic import BaseModel

from streamer.checkpoints.delta import CHANGE_FEED, DeltaTable, Storing
from streamer.models.definitions.names import TableName
from streamer.models.definitions.options import TableOptions
from streamer.monitoring import self_monitoring, surveying, views
from streamer.monitoring.self_monitoring import (
    ADVICE,
    BACKLOG,
    PREFIX,
    QUERIES,
    REFRESHES,
    WINDOW,
    FedBacklog,
    FedRefresh,
)
from streamer.refresh.costs import DEFAULT_RATIO
from streamer.spark.frames import frame
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace
from streamer.tables.lifecycle import Lifecycle

_FEEDS: dict[str, tuple[type[BaseModel], str]] = {REFRESHES: (FedRefresh, "start_time"), BACKLOG: (FedBacklog, "time")}
_FEED_SECONDS, _TRIM_SECONDS = 60, 3600
_APPLIED, _COOLDOWN, _LEAST_STEP = "threshold_applied", timedelta(minutes=10), 0.05


class DogFeeding:
    """Runs Streamer's self-monitoring. It has a `workspace` to itself, so that feeding holds up no refresh."""

    def __init__(self, workspace: Workspace, lifecycle: Lifecycle) -> None:
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._lifecycle = lifecycle
        self._fed_at = self._trimmed_at = float("-inf")
        self._behind: set[tuple[str, str]] = set()
        self._last_id: int | None = None

    def set_up(self) -> None:
        """Create whichever of the tables are missing."""
        workspace = self._workspace
        with workspace.working():
            with workspace.registry.recording():
                workspace.spark.sql(f"CREATE DATABASE IF NOT EXISTS {views.DATABASE}")
            for name, (kind, _) in _FEEDS.items():
                if not workspace.registry.is_named(table := TableName.parse(name), location := self._location(name)):
                    workspace.registry.check_free(table)
                    workspace.delta(location).replace(frame(workspace.session, kind, []), {CHANGE_FEED: "true"})
                    workspace.registry.register(table, location)
            self._feed()
        for name, query in QUERIES.items():
            if not self._catalog.find(name):
                definition = self._lifecycle.definer.define(
                    query, self_monitoring.SCHEDULE, "AUTO", "spark", TableOptions()
                )
                self._lifecycle.create(TableName.parse(name), definition, initialize=True, enable_change_feed=False)

    def tear_down(self) -> None:
        """Drop the tables. That is refused while a user's table reads one of the stream tables."""
        for name in reversed(QUERIES):
            if self._catalog.find(name):
                self._lifecycle.drop(TableName.parse(name), cascade=False)
        read = {source.location for source in self._catalog.world().graph.sources.values()}
        with self._workspace.working():
            for name in (name for name in _FEEDS if self._workspace.home.portable(self._location(name)) not in read):
                self._workspace.registry.unregister(TableName.parse(name), self._location(name))
                self._workspace.delete(self._location(name))
        self._last_id = None

    def step(self, *, now: bool = False) -> None:
        """Feed the tables and apply their advice: once a minute, unless it is wanted `now`."""
        if not now and time.monotonic() - self._fed_at < _FEED_SECONDS:
            return
        self._fed_at = time.monotonic()
        if any(table.name in QUERIES for table in self._catalog.world().graph.tables.values()):
            with self._workspace.working():
                self._feed()
                advice = self._advice()
            for name, ratio in advice.items():
                self._apply(name, ratio)

    def _feed(self) -> None:
        session, oldest = self._workspace.session, datetime.now(timezone.utc) - WINDOW
        self._workspace.tune({})
        # Another process may have fed it since, so the table itself is asked before anything is added.
        if self._last_id is None or self._new_refreshes(self._last_id, oldest):
            # After a repair, refresh ids start again, and the old rows must go.
            newest = max((record.refresh_id for record in self._catalog.refreshes.latest(None, 1)), default=0)
            last = session.sql(f"SELECT coalesce(max(refresh_id), 0) FROM {REFRESHES}").collect()[0][0]
            self._last_id = last if last <= newest else 0
            if self._last_id != last:
                self._delta(REFRESHES).delete("TRUE")
            self._append(REFRESHES, news := self._new_refreshes(self._last_id, oldest))
            self._last_id = news[-1].refresh_id if news else self._last_id
        survey, was_behind = surveying.survey(self._workspace), self._behind
        pending = {(o.stream_table, o.source_table): o for o in survey.pending if not o.stream_table.startswith(PREFIX)}
        self._behind = {key for key, backlog in pending.items() if backlog.pending_rows}
        sampled = (pending[key] for key in (self._behind | was_behind) & pending.keys())
        self._append(BACKLOG, [FedBacklog(time=survey.time, **dict(backlog)) for backlog in sampled])
        if time.monotonic() - self._trimmed_at >= _TRIM_SECONDS:
            self._trimmed_at = time.monotonic()
            for name, (_, column) in _FEEDS.items():
                if not session.table(name).where(old := f"{column} < TIMESTAMP'{oldest.isoformat()}'").isEmpty():
                    self._delta(name).delete(old)
                    self._delta(name).upkeep.vacuum()

    def _new_refreshes(self, after: int, since: datetime) -> list[FedRefresh]:
        """Leaves out the refreshes of the monitoring tables, each of which would otherwise cause another."""
        found = self._catalog.refreshes.after(after, since, limit=100_000)
        return [FedRefresh(**dict(r)) for r in found if not r.name.startswith(PREFIX) and r.status != "SKIPPED"]

    def _append(self, name: str, rows: Sequence[BaseModel]) -> None:
        if rows:
            (delta := self._delta(name)).append(frame(self._workspace.session, _FEEDS[name][0], rows))
            delta.upkeep.compact(Heads(self._workspace).of(delta.location), Storing())

    def _delta(self, name: str) -> DeltaTable:
        return self._workspace.delta(self._location(name))

    def _advice(self) -> dict[str, float]:
        if self._catalog.world().settings().dog_feeding_auto_apply == "off" or not self._catalog.find(ADVICE):
            return {}
        sure = self._workspace.session.table(ADVICE).where("confidence = 'HIGH' AND recommended_threshold IS NOT NULL")
        return {row["name"]: row["recommended_threshold"] for row in sure.collect()}

    def _apply(self, name: str, ratio: float) -> None:
        if (table := self._catalog.find(name)) is None or table.definition.refresh_mode != "AUTO":
            return
        # An alter would also do a rebuild that is due.
        if table.suspension or table.blown_at or table.last_error:
            return
        shared = self._catalog.world().settings(table.database).differential_max_change_ratio
        old = next(
            r for r in (table.definition.options.differential_max_change_ratio, shared, DEFAULT_RATIO) if r is not None
        )
        # Zero says that the table is never to be recomputed for cost.
        if old and abs(ratio - old) > _LEAST_STEP and not self._catalog.alerts.was_sent(_APPLIED, name, _COOLDOWN):
            changes = {"differential_max_change_ratio": ratio}
            self._lifecycle.alter(TableName.parse(name), {}, changes, enable_change_feed=False)
            self._catalog.alerts.send(_APPLIED, name, f"The change ratio of {name} has gone from {old:g} to {ratio:g}.")

    def _location(self, name: str) -> str:
        return self._workspace.home.location("monitoring", name.removeprefix(PREFIX))
