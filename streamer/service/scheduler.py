"""Giving the pool the tables that are due: when a batch comes, when a job ends, and by the clock."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import partial

from streamer.catalog.controls import Gate, WatermarkGroup
from streamer.catalog.records import StreamTable
from streamer.catalog.world import World
from streamer.checkpoints.frontier import Cut
from streamer.models import RefreshResult
from streamer.refresh import history
from streamer.refresh.pool import Pool
from streamer.refresh.refresher import Refresher, step
from streamer.refresh.rounds import Occasion, Postponed, Round
from streamer.scheduling import holds, planning
from streamer.scheduling.agenda import Agenda, Stream, agenda
from streamer.scheduling.board import Job
from streamer.service.watcher import Lookout
from streamer.spark.workspace import Workspace

# How long a table that was put off is left alone, and how long the scheduler may go without a thought.
_REST, _LONGEST_SLEEP = timedelta(seconds=1), timedelta(seconds=10)


class Scheduler:
    """`workspace` is its own. `changed` is set whenever there may be something new to do."""

    def __init__(self, refresher: Refresher, workspace: Workspace) -> None:
        self._workspace = workspace
        self._catalog = workspace.catalog
        self.pool = Pool(refresher, self._ended)
        self.changed = threading.Event()
        self._lookout = Lookout(workspace)
        self._streams: dict[str, Stream] = {}
        self._urgent: set[str] = set()
        self._unfit: dict[str, object] = {}
        """The tables that could not be read, each as it stood then."""
        self._floors: dict[str, Cut] = {}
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

    def take_batch(self, occasion: Occasion, trigger: int) -> list[Round]:
        """Start the tables that go with a stream's batches."""
        with self.pool.lock:
            now = datetime.now(timezone.utc)
            self.note_streams({id: Stream(trigger, version, now) for id, version in occasion.cut.items()})
            world = self._world(is_pressing=True)
            riders = self._agenda(world, now).riders
            own = [uid for uid in riders if world.graph.base_sources(uid) & occasion.cut.keys()]
            return self._submit(world, own, replace(occasion, cut=self._read), now)

    def tick(self, *, is_pressing: bool) -> None:
        """If it `is_pressing`, the sources are looked at however lately that was done."""
        with self.pool.lock:
            is_changed, now = self.changed.is_set(), datetime.now(timezone.utc)
            self.changed.clear()
            world = self._world(is_pressing=is_pressing)
            if not is_changed and (world, self._lookout.latest) == self._seen and now < self._wake_at:
                return
            # A cron table must find every commit from before its time.
            world = self._world(is_pressing=True) if self._lookout.time < now else world
            due = self._agenda(world, now)
            self._submit(world, due.riders, Occasion("SCHEDULER", cut=self._read, is_scheduled=True), now)
            self._submit(world, due.others, Occasion("SCHEDULER", is_scheduled=True), now)
            if due.passed:
                self._catalog.update(due.passed, attempted_at=now)
            self._report_holds(world, due.held, now)
            self._report_watermarks(world, now)
            self.pool.dispatch()
            is_opening = any(gate.ungated_at and gate.ungated_at > now for gate in world.all(Gate))
            self._seen = None if is_opening else (world, self._lookout.latest)
            self._wake_at = min([now + _LONGEST_SLEEP, *filter(None, [due.wake_at]), *self._resting.values()])

    @property
    def _read(self) -> Cut:
        return {id: stream.version for id, stream in self._streams.items() if stream.version is not None}

    def _world(self, *, is_pressing: bool) -> World:
        """A gate is set before its load. So the catalog is read after the sources."""
        while True:
            self._lookout.look(self._catalog.world(), now=is_pressing)
            if self._lookout.knows(world := self._catalog.world()):
                return world

    def _agenda(self, world: World, now: datetime) -> Agenda:
        self._resting = {uid: until for uid, until in self._resting.items() if until > now}
        self._unfit = {uid: seen for uid, seen in self._unfit.items() if seen == _state(world.graph.tables.get(uid))}
        busy = {*self.pool.queued, *self._resting}
        found = agenda(world, self._lookout.latest, self._streams, now, busy=busy, urgent=self._urgent)
        self._urgent = found.urgent
        return found

    def _submit(self, world: World, targets: Collection[str], occasion: Occasion, now: datetime) -> list[Round]:
        rounds, stepping = [], partial(step, self._workspace, world.graph)
        for batch in planning.in_batches(world, targets):
            queued = self.pool.queued
            known = planning.Circumstances(
                self._lookout.latest, occasion.cut, self._floors | queued, self._unfit, stepping
            )
            plan = planning.plan(world, [uid for uid in batch if uid not in queued], known, holds.SCHEDULED, now)
            rounds.append(self.pool.submit(world, plan, occasion))
        return [round for round in rounds if round]

    def _ended(self, round: Round, job: Job) -> None:
        for uid in job.unit:
            outcome, is_target = round.outcomes[uid], uid not in round.plan.pulled_by
            self._urgent.discard(uid)
            if isinstance(outcome, Postponed):
                self._unfit |= {own: _state(round.graph.tables.get(own)) for own in outcome.unfit}
                self._floors |= {uid: outcome.floor} if outcome.floor else {}
                if not (outcome.is_rebound or outcome.unfit - round.plan.pulled_by.keys()):
                    self._resting[uid] = datetime.now(timezone.utc) + _REST
            elif isinstance(outcome, RefreshResult) and uid in round.pins:
                self._unfit.pop(uid, None)
                self._floors.pop(uid, None)
                if is_target and outcome.frontier == round.graph.tables[uid].frontier:
                    self._resting[uid] = datetime.now(timezone.utc) + _REST
            else:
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


def _state(table: StreamTable | None) -> object:
    return table and (table.delta_id, table.version)
