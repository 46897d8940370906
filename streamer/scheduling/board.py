"""The jobs that are waiting or running, and the order in which workers take them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import get_args

from streamer.catalog.graph import Unit
from streamer.catalog.world import World
from streamer.checkpoints.frontier import Cut
from streamer.models import UnitKind
from streamer.scheduling.planning import RoundPlan
from streamer.scheduling.timing import TIERS, Timing, timing_of

# A job that has waited this long is level with a new one of the next higher rank. So none starves.
_RANK_SECONDS = 5
_BURST, _BUSY = 1.5, 0.8


@dataclass(eq=False)
class Job:
    unit: Unit
    cut: Cut
    database: str
    kind: UnitKind
    place: datetime
    """Its place in the queue: when it came, put off by its rank."""
    after: list[Job]
    is_running: bool = False
    is_done: bool = False


def kind_of(world: World, timing: Timing, uid: str) -> UnitKind:
    if timing.intervals[uid] == 0:
        return "immediate_closure"
    if world.graph.is_on_cycle(uid):
        return "cyclic_scc"
    return "atomic_group" if uid in timing.companions or uid in world.refresh_groups else "singleton"


def room_of(world: World, database: str, running: int) -> int:
    """The workers that a database may have, while so many are busy in all."""
    settings = world.settings(database)
    if not (quota := settings.per_database_worker_quota):
        return settings.max_concurrent_refreshes
    return math.ceil(quota * _BURST) if running < _BUSY * world.settings().workers else quota


class Board:
    """A job starts when its parents' jobs of the same plan have ended, and the earlier ones of its refresh group."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self._last: dict[str, Job] = {}

    @property
    def queued(self) -> dict[str, Cut]:
        """The last cut to which each busy table is on its way."""
        return {uid: job.cut for uid, job in self._last.items()}

    def add(self, world: World, plan: RoundPlan, now: datetime) -> list[Job]:
        graph, timing, added = world.graph, timing_of(world), dict[str, Job]()
        ranks: dict[Unit, int] = {}
        # What a table waits for is as pressing as it is.
        for unit in reversed(plan.units):
            kind = get_args(UnitKind).index(kind_of(world, timing, unit[0]))
            tier = min(list(TIERS).index(graph.tables[uid].definition.options.tier) for uid in unit)
            below = (ranks.get(graph.unit(child.uid)) for uid in unit for child in graph.children(uid))
            ranks[unit] = min([kind * len(TIERS) + tier, *(rank for rank in below if rank is not None)])
        for unit in plan.units:
            after = [added[parent.uid] for parent in graph.parents(unit[0]) if parent.uid in added]
            after += [self._last[uid] for uid in world.mates(unit[0]) if uid in self._last]
            place = now + timedelta(seconds=_RANK_SECONDS * ranks[unit])
            job = Job(unit, plan.cut, graph.tables[unit[0]].database, kind_of(world, timing, unit[0]), place, after)
            added |= dict.fromkeys(unit, job)
            self.jobs.append(job)
        self._last |= added
        return list(dict.fromkeys(added.values()))

    def start(self, world: World) -> list[Job]:
        """The jobs for which there are workers now."""
        running, started = Counter(job.database for job in self.jobs if job.is_running), []
        ready = (job for job in self.jobs if not job.is_running and all(other.is_done for other in job.after))
        for job in sorted(ready, key=lambda job: job.place):
            if running.total() >= world.settings().workers:
                break
            if running[job.database] < room_of(world, job.database, running.total()):
                running[job.database] += 1
                job.is_running, job.after = True, []
                started.append(job)
        return started

    def in_the_way(self) -> list[Job]:
        """After `start`, the running jobs for whose workers some other job waits."""
        is_waiting = any(not job.is_running and all(other.is_done for other in job.after) for job in self.jobs)
        return [job for job in self.jobs if job.is_running and is_waiting]

    def finish(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            job.is_running, job.is_done = False, True
        self.jobs = [job for job in self.jobs if not job.is_done]
        self._last = {uid: job for uid, job in self._last.items() if not job.is_done}
