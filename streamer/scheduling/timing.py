"""When each table's time comes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache

import networkx as nx

from streamer.catalog.controls import Gate
from streamer.catalog.graph import Graph, Unit
from streamer.catalog.records import StreamTable
from streamer.catalog.world import World
from streamer.models.definitions import schedule
from streamer.scheduling.holds import Holds

TIERS = {"hot": 1, "warm": 2, "cold": 10, "frozen": None}
ALWAYS = datetime.fromtimestamp(0, timezone.utc)


@dataclass(frozen=True)
class Diamond:
    """Tables that must hold one cut, and the `tips` among them that read a source by two routes.

    With `consistency` none, an arm keeps its own schedule, and goes to a tip's cut only when that is due.
    """

    members: tuple[str, ...]
    tips: tuple[str, ...]
    consistency: str
    policy: str


def diamonds(graph: Graph) -> list[Diamond]:
    """Diamonds that overlap are one, under the strictest choice of their tips."""
    tips = {uid: arms for uid in graph.tables if (arms := graph.arms(graph.inputs(uid)))}
    links: nx.Graph[str] = nx.Graph((tip, arm) for tip, arms in tips.items() for arm in arms)
    found = []
    for nodes in nx.connected_components(links):
        members = graph.in_order(nodes)
        chosen = [table.definition.options for table in members if table.uid in tips]
        atomic = [options for options in chosen if options.diamond_consistency == "atomic"]
        found.append(
            Diamond(
                tuple(table.uid for table in members),
                tuple(table.uid for table in members if table.uid in tips),
                "atomic" if atomic else "none",
                "slowest" if any(options.diamond_schedule_policy == "slowest" for options in atomic) else "fastest",
            )
        )
    return found


class Timing:
    """`intervals` are in seconds, after tiers. Zero is at every commit, and None is by cron or only when pulled."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.intervals: dict[str, float | None] = {}
        for unit in reversed(world.graph.units):
            self.intervals |= dict.fromkeys(unit, self._interval(unit))
        schedules = {uid: table.definition.schedule for uid, table in world.graph.tables.items()}
        self.crons = {uid: [text] for uid, text in schedules.items() if schedule.is_cron(text)}
        self.diamonds = diamonds(world.graph)
        self.companions = {uid: d.members for d in self.diamonds if d.consistency == "atomic" for uid in d.members}
        for diamond in self.diamonds:
            if diamond.consistency == "atomic":
                self._pace(diamond)

    def is_frozen(self, table: StreamTable) -> bool:
        return table.definition.options.tier == "frozen" and self._world.settings().tiered_scheduling

    def stretched(self, table: StreamTable) -> float | None:
        """The interval after back-off."""
        interval = self.intervals[table.uid]
        return interval and interval * (table.backoff if self._world.settings().auto_backoff else 1)

    def due_at(self, table: StreamTable) -> datetime | None:
        if self.is_frozen(table):
            return None
        if table.retry_at or table.attempted_at is None:
            return table.retry_at or ALWAYS
        times = [schedule.next_time(cron, table.attempted_at) for cron in self.crons.get(table.uid, ())]
        if (least := self._world.settings().min_schedule_seconds) > 1:
            times = [time and max(time, table.attempted_at + timedelta(seconds=least)) for time in times]
        if (interval := self.stretched(table)) is not None:
            times.append(table.attempted_at + timedelta(seconds=interval))
        return min(filter(None, times), default=None)

    def _interval(self, unit: Unit) -> float | None:
        tables = [self._world.graph.tables[uid] for uid in unit]
        if any(map(self.is_frozen, tables)):
            return None
        if any(table.is_immediate for table in tables):
            return 0
        settings = self._world.settings(tables[0].database)
        wanted = [schedule.seconds(table.definition.schedule) for table in tables]
        calculated = [table.uid for table in tables if table.definition.schedule == schedule.CALCULATED]
        below = [child.uid for uid in calculated for child in self._world.graph.children(uid) if child.uid not in unit]
        if len(calculated) == len(unit) and not below:
            wanted.append(settings.default_schedule_seconds)
        stated = [max(seconds, settings.min_schedule_seconds) for seconds in wanted if seconds]
        tightest = _least([*stated, *(self.intervals[uid] for uid in below)])
        factors = [TIERS[table.definition.options.tier] for table in tables] if settings.tiered_scheduling else []
        return tightest and tightest * (_least(factors) or 1)

    def _pace(self, diamond: Diamond) -> None:
        """The fastest member sets the pace of all. Or else the slowest does, and the tips pull the arms."""
        tables = self._world.graph.tables
        members = [tables[uid] for uid in diamond.members if not self.is_frozen(tables[uid])]
        intervals = [self.intervals[table.uid] for table in members]
        if diamond.policy == "fastest":
            self.intervals |= {table.uid: _least(intervals) for table in members}
            return
        # A tip that is held pulls nothing, so its arms keep their own schedules.
        opened = max((gate.ungated_at or ALWAYS for gate in self._world.all(Gate)), default=ALWAYS)
        holds = Holds(self._world, opened)
        tips = [table for table in members if table.uid in diamond.tips and not holds.of(table.uid)]
        crons = [cron for table in members for cron in self.crons.get(table.uid, ())]
        self.crons |= {tip.uid: crons for tip in tips if crons}
        slowest = None if crons else max((seconds for seconds in intervals if seconds is not None), default=None)
        for table in members if tips else ():
            if self.intervals[table.uid] != 0:
                self.intervals[table.uid] = slowest if table in tips else None


@lru_cache(maxsize=4)
def timing_of(world: World) -> Timing:
    return Timing(world)


def _least(values: Sequence[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)
