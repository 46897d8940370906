"""The scheduling policy on a fake clock. A job only takes time, fails at times, and checks what it is given."""

import random
from collections import Counter
from dataclasses import dataclass, field

from streamer.catalog.controls import HOME, Gate, RefreshGroup, StoredSettings
from streamer.catalog.world import World
from streamer.scheduling import planning, setbacks
from streamer.scheduling.agenda import Stream, agenda
from streamer.scheduling.board import Board
from streamer.scheduling.request import SCHEDULED
from streamer.scheduling.timing import timing_of
from tests.harness.records import at, frontier, having, table

SOURCES = ("s0", "s1", "s2", "s3")
TICK = 0.5


@dataclass
class Round:
    plan: planning.RoundPlan
    is_disturbed: bool
    """Whether a job of it has failed, or a table that it leaves out was still moving when it was planned."""
    were_busy: set
    pins: dict = field(default_factory=dict)
    ended: set = field(default_factory=set)


class Simulation:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.seconds, self.made = 0.0, 0
        self.latest, self.streams = dict.fromkeys(SOURCES, 0), {}
        self.workers = draw.choice([1, 2, 4])
        self.settings = [
            StoredSettings(name=HOME, values={"max_dynamic_refresh_workers": self.workers}),
            StoredSettings(name="b", values={"per_database_worker_quota": 1}),
        ]
        self.world = World.of([], controls=self.settings)
        self.board, self.rounds, self.running, self.commits = Board(), {}, {}, Counter()
        for _ in range(draw.randint(4, 12)):
            self._create()
        if draw.random() < 0.5:
            members = tuple(draw.sample(sorted(self.tables), 2))
            self.settings.append(RefreshGroup(name="g", members=members, isolation="read_committed", created_at=at(0)))
            self._control()

    @property
    def tables(self):
        return self.world.graph.tables

    def run(self, seconds, *, writes, troubles=False):
        for _ in range(int(seconds / TICK)):
            self.seconds += TICK
            for name in SOURCES if writes else ():
                self.latest[name] += self.draw.random() < 0.5
            if self.seconds % 1 == 0:
                self._stream()
            if troubles and self.draw.random() < 0.05:
                self.draw.choice([self._create, self._create, self._drop, self._suspend, self._gate, self.mend])()
            for job in [job for job, (end, _) in self.running.items() if end <= self.seconds]:
                self._end(job, fails=troubles and self.draw.random() < 0.1)
            self._schedule()

    def mend(self):
        self.world = self.world.with_tables(*(having(t, suspension=None) for t in self.tables.values()))
        self._control()

    def _stream(self):
        for name, version in self.latest.items():
            if name not in self.streams or self.streams[name].version != version:
                self.streams[name] = Stream(1, version, at(self.seconds))

    def _create(self):
        draw, self.made = self.draw, self.made + 1
        reads = draw.sample([*SOURCES, *sorted(self.tables), *sorted(self.tables)], draw.randint(1, 3))
        new = table(
            f"{draw.choice('ab')}.t{self.made}",
            draw.choice(["calculated", "calculated", "1s", "3s", "7s", "*/10 * * * * *"]),
            *dict.fromkeys(reads),
            mode=draw.choice(["AUTO"] * 9 + ["IMMEDIATE"]),
            tier=draw.choice(["hot", "hot", "hot", "warm"]),
            diamond_consistency=draw.choice(["atomic", "none"]),
            diamond_schedule_policy=draw.choice(["fastest", "slowest"]),
        )
        empty = frontier({}).model_copy(update={"is_populated": False})
        self.world = self.world.with_tables(having(new, frontier=empty, attempted_at=None))

    def _drop(self):
        leaves = [uid for uid in sorted(self.tables) if not self.world.graph.children(uid)]
        if len(self.tables) > 2 and (uid := self.draw.choice(leaves)) not in self.board.queued:
            self.world = World.of([t for t in self.tables.values() if t.uid != uid], controls=self.world.controls)

    def _suspend(self):
        self.world = self.world.with_tables(having(self.tables[self.draw.choice(sorted(self.tables))], suspension="x"))

    def _gate(self):
        name = self.draw.choice(SOURCES)
        self._control(Gate(name=name, location=name, gated_at=at(self.seconds), gated_by=""))

    def _control(self, *more):
        self.world = self.world.updated([], (), [*self.settings, *more])

    def _schedule(self):
        now, world = at(self.seconds), self.world
        due = agenda(world, self.latest, self.streams, now, busy=self.board.queued)
        for targets, wanted in (
            (due.with_stream, {s: own.version for s, own in self.streams.items()}),
            (due.others, {}),
        ):
            queued = self.board.queued
            known = planning.Observations(dict(self.latest), wanted, queued)
            plan = planning.plan(world, [uid for uid in targets if uid not in queued], known, SCHEDULED, now)
            for gate in world.all(Gate):
                assert gate.location not in plan.cut, "a gated source was read"
            assert not any(self.tables[uid].suspension for uid in plan.tables)
            left_out = {arm for uid in plan.tables for arm in planning.arms_of(world, uid)} - set(plan.tables)
            round = Round(plan, bool(left_out & queued.keys()), set(queued))
            self.rounds |= dict.fromkeys(self.board.add(world, plan, now), round)
        self.world = world.with_tables(*(having(self.tables[uid], attempted_at=now) for uid in due.passed))
        for job in self.board.start(self.world):
            self.running[job] = self.seconds + self.draw.choice([0.5, 0.5, 1, 3]), self._read(job)
        assert len(self.running) <= self.workers
        assert len(self.board.jobs) <= len(self.tables) ** 2, "the queue grows without end"
        assert len({job.unit for job in self.running}) == len(self.running), "a table has two writers"
        assert sum(job.database == "b" for job in self.running) <= 2, "a database is past its burst"

    def _read(self, job):
        """The job's cut and inputs, or None if they do not go together."""
        (uid,), round, cut, inputs = job.unit, self.rounds[job], {}, {}
        for node in self.world.graph.inputs(uid):
            assert node not in round.plan.tables or node in round.ended, "a table started before its parent"
            if node in round.plan.tables and node not in round.pins:
                return None
            parent = round.pins.get(node) or self.tables.get(node)
            assert parent is None or parent.is_populated
            bases = parent.frontier.cut if parent else {node: round.plan.cut[node]}
            inputs[node] = parent.version if parent else bases[node]
            if any(cut.setdefault(base, version) != version for base, version in bases.items()):
                assert round.is_disturbed, f"the plan splits the diamond of {uid}"
                return None
        if any(inputs[node] < version for node, version in self.tables[uid].frontier.inputs.items()):
            # Its job of an earlier round may have found a parent further on than this round pins it.
            assert uid in round.were_busy and inputs.keys() & round.pins.keys(), f"{uid} would go back"
            return None
        return cut, inputs, at(self.seconds)

    def _end(self, job, *, fails):
        (uid,), round, (_, read) = job.unit, self.rounds.pop(job), self.running.pop(job)
        old, interval = self.tables[uid], timing_of(self.world).intervals[uid]
        if fails:
            how = {"is_passing": self.draw.random() < 0.5, "is_scheduled": True, "jitter": self.draw.random()}
            new = having(old, **setbacks.failed(old, self.world.settings(), interval, at(self.seconds), **how))
        elif read:
            cut, inputs, start = read
            backoff = setbacks.backoff(interval, (at(self.seconds) - start).total_seconds(), old.backoff)
            version = old.version + (inputs != old.frontier.inputs)
            state = {"frontier": frontier(cut, inputs, time=start), "version": version, "backoff": backoff}
            new = having(old, attempted_at=start, fresh_at=start, **state, **setbacks.CLEARED)
        if fails or read:
            self.world = self.world.with_tables(new)
        if read and not fails:
            round.pins[uid] = new
            self.commits[uid] += 1
        round.is_disturbed |= uid not in round.pins
        round.ended.add(uid)
        self.board.finish([job])
