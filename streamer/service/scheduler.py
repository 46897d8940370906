"""Giving the pool the tables that are due: when a batch comes, when a job ends, and by the clock."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from streamer.catalog.controls import Gate, WatermarkGroup
from streamer.catalog.graph import Unit
from streamer.catalog.world import World
from streamer.checkpoints.frontier import Cut
from streamer.models import RefreshResult
from streamer.refresh import history
from streamer.refresh.driver import Driver
from streamer.refresh.job import RefreshContext
from streamer.refresh.rounds import Postponed, Round
from streamer.scheduling import holds
from streamer.scheduling.agenda import Agenda, Stream, agenda
from streamer.scheduling.request import SCHEDULED, RefreshRequest
from streamer.service.watcher import SourceWatcher
from streamer.spark.workspace import Workspace

# How long a table that was put off is left alone, and how long the scheduler may go without planning.
_REST, _LONGEST_SLEEP = timedelta(seconds=1), timedelta(seconds=10)


class Scheduler:
    """Decides which tables are due. No refresh may hold up its `workspace`.

    `changed` is set whenever there may be something new to do.
    """

    def __init__(self, context: RefreshContext, workspace: Workspace) -> None:
        self._catalog = workspace.catalog
        self._driver = Driver(context, workspace, self._ended)
        self.pool = self._driver.pool
        self.changed = threading.Event()
        self._watcher = SourceWatcher(workspace)
        self._streams: dict[str, Stream] = {}
        self._urgent: set[str] = set()
        self._resting: dict[str, datetime] = {}
        self._stuck = self._catalog.alerts.unended("watermark_stuck", "watermark_resumed")
        self._held: dict[str, str] = {}
        self._seen: object = None
        self._wake_at = datetime.now(timezone.utc)

    def note_streams(self, streams: Mapping[str, Stream | None]) -> None:
        """None is for a source that is no longer streamed."""
        with self.pool.lock:
            self._streams = {id: stream for id, stream in {**self._streams, **streams}.items() if stream}
            self._seen = None

    def take_batch(self, request: RefreshRequest, trigger: float) -> list[Round]:
        """Start the tables that go with a stream's batches."""
        with self.pool.lock:
            now = datetime.now(timezone.utc)
            self.note_streams({id: Stream(trigger, version, now) for id, version in request.cut.items()})
            world = self._world(is_pressing=True)
            due = self._agenda(world, now).with_stream
            fed = [uid for uid in due if world.graph.base_sources(uid) & request.cut.keys()]
            return self._driver.submit(world, fed, replace(request, cut=self._read), self._watcher.latest, now)

    def tick(self, *, is_pressing: bool) -> None:
        """Start what is due. If it `is_pressing`, the sources are looked at now, and not just once a second."""
        with self.pool.lock:
            is_changed, now = self.changed.is_set(), datetime.now(timezone.utc)
            self.changed.clear()
            world = self._world(is_pressing=is_pressing)
            if not is_changed and (world, self._watcher.latest) == self._seen and now < self._wake_at:
                return
            # A cron table must find every commit from before its time.
            world = self._world(is_pressing=True) if self._watcher.time < now else world
            due = self._agenda(world, now)
            self._driver.submit(world, due.with_stream, replace(SCHEDULED, cut=self._read), self._watcher.latest, now)
            self._driver.submit(world, due.others, SCHEDULED, self._watcher.latest, now)
            if due.passed:
                self._catalog.update(due.passed, attempted_at=now)
            self._report_holds(world, due.held, now)
            self._report_watermarks(world, now)
            self.pool.dispatch()
            is_opening = any(gate.ungated_at and gate.ungated_at > now for gate in world.all(Gate))
            self._seen = None if is_opening else (world, self._watcher.latest)
            self._wake_at = min([now + _LONGEST_SLEEP, *filter(None, [due.wake_at]), *self._resting.values()])

    @property
    def _read(self) -> Cut:
        return {id: stream.version for id, stream in self._streams.items() if stream.version is not None}

    def _world(self, *, is_pressing: bool) -> World:
        """A gate is set before its load. So the catalog is read after the sources."""
        while True:
            self._watcher.look(self._catalog.world(), now=is_pressing)
            if self._watcher.knows(world := self._catalog.world()):
                return world

    def _agenda(self, world: World, now: datetime) -> Agenda:
        self._resting = {uid: until for uid, until in self._resting.items() if until > now}
        busy = {*self.pool.queued, *self._resting}
        found = agenda(world, self._watcher.latest, self._streams, now, busy=busy, urgent=self._urgent)
        self._urgent = found.urgent
        return found

    def _ended(self, round: Round, unit: Unit) -> None:
        """A table that a new plan could not help yet rests, and one that has further to go is urgent."""
        for uid in unit:
            outcome, is_target = round.outcomes[uid], uid not in round.plan.pulled_by
            self._urgent.discard(uid)
            if isinstance(outcome, Postponed):
                rests = not (outcome.is_rebound or outcome.unfit - round.plan.pulled_by.keys())
            elif isinstance(outcome, RefreshResult) and uid in round.pins:
                rests = is_target and outcome.frontier == round.graph.tables[uid].frontier
            else:
                rests = True
            if rests:
                self._resting[uid] = datetime.now(timezone.utc) + _REST
            if is_target and (isinstance(outcome, Postponed) or (round.plan.is_partial and uid in round.pins)):
                self._urgent.add(uid)
        self.changed.set()

    def _report_holds(self, world: World, held: dict[str, str], now: datetime) -> None:
        for uid, why in held.items() - self._held.items():
            history.skipped(self._catalog, world.graph.tables[uid], why, now)
        self._held = held

    def _report_watermarks(self, world: World, now: datetime) -> None:
        groups = world.all(WatermarkGroup)
        stuck = {source: group.name for group in groups for source in holds.stuck(world, group, now)}
        for source in sorted(stuck.keys() - self._stuck):
            self._catalog.alerts.send(
                "watermark_stuck", source, f"The watermark of {source} is stuck, so the tables of {stuck[source]} wait."
            )
        for source in sorted(self._stuck - stuck.keys()):
            self._catalog.alerts.send("watermark_resumed", source, f"The watermark of {source} is no longer stuck.")
        self._stuck = set(stuck)
