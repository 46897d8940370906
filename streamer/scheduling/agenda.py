"""Which tables are to be refreshed now."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum

from streamer.catalog.graph import Graph
from streamer.catalog.records import StreamTable
from streamer.catalog.world import World
from streamer.checkpoints.frontier import REPEAT_FRONTIER_AFTER, Cut
from streamer.scheduling.holds import Holds
from streamer.scheduling.planning import arms_of, pulled
from streamer.scheduling.request import SCHEDULED
from streamer.scheduling.timing import ALWAYS, Timing, timing_of


class Work(IntEnum):
    """What a refresh of a table would have to take in."""

    NONE = 0
    CLOCK = 1
    """Only the time has moved."""
    DATA = 2


@dataclass(frozen=True)
class Stream:
    """How a streaming query reads one source. `version` is None until it has tried its first batch."""

    trigger: float
    version: int | None = None
    arrived_at: datetime = ALWAYS


@dataclass
class Agenda:
    """What the scheduler is to do at one moment."""

    with_stream: list[str] = field(default_factory=list)
    """The tables whose schedule is that of their stream. They go as far as it has read."""
    others: list[str] = field(default_factory=list)
    """These go to the latest versions."""
    passed: list[str] = field(default_factory=list)
    """Tables whose cron time has come with nothing to do."""
    held: dict[str, str] = field(default_factory=dict)
    """Why a source keeps back each of some tables that are due and have something to do."""
    urgent: set[str] = field(default_factory=set)
    """Those of the urgent tables that nobody else has brought up to date."""
    wake_at: datetime | None = None
    """When the next is due, if nothing changes."""


def work(world: World, cut: Cut, holds: Holds, now: datetime) -> dict[str, Work]:
    """What a refresh of each table could do. A source that the cut lacks has been replaced, or is gone."""
    graph, cut = world.graph, {**cut, **{s: v for s, v in holds.fixed.items() if s in cut}}
    found: dict[str, Work] = {}

    def can_move(uid: str) -> bool:
        return not (holds.of(uid) or any(found.get(arm) and holds.of(arm) for arm in arms_of(world, uid)))

    for unit in graph.units:
        direct = max(_own_work(world, graph.tables[uid], cut, now) for uid in unit)
        above = (found[other] for other in pulled(world, unit[0]) if found.get(other) and can_move(other))
        found |= dict.fromkeys(unit, direct if direct is Work.DATA else max([direct, *above]))
    return found


def agenda(
    world: World,
    latest: Cut,
    streams: Mapping[str, Stream],
    now: datetime,
    *,
    busy: Collection[str] = (),
    urgent: Collection[str] = (),
) -> Agenda:
    """An `urgent` table has not reached what it was last due for."""
    graph, timing, holds, found = world.graph, timing_of(world), Holds(world, now, SCHEDULED), Agenda()
    read = {**latest, **{s: each.version for s, each in streams.items() if each.version is not None and s in latest}}
    to_latest = work(world, latest, holds, now)
    to_read = to_latest if read == latest else work(world, read, holds, now)
    found.urgent = urgent = {uid for uid in urgent if to_latest.get(uid)}
    wakes, ready = [], dict[str, list[str]]()
    for uid, table in graph.tables.items():
        feeding = [streams[source] for source in graph.base_sources(uid) if source in streams]
        goes_with_stream = uid not in urgent and any(timing.intervals[uid] == stream.trigger for stream in feeding)
        if uid in busy or (goes_with_stream and any(stream.version is None for stream in feeding)):
            continue
        to_do = (to_read if goes_with_stream else to_latest)[uid]
        arrived_at = max(stream.arrived_at for stream in feeding) if goes_with_stream else None
        due_at = _due_at(world, timing, table, to_do, arrived_at)
        due_at = ALWAYS if uid in urgent and not table.retry_at else due_at
        is_due = due_at is not None and due_at <= now
        is_cron = timing.intervals[uid] is None and uid in timing.crons
        wakes += [due_at] if due_at and not is_due and (to_do or is_cron) else []
        if to_do and not holds.of(uid):
            ready[uid] = found.with_stream if goes_with_stream else found.others
            ready[uid] += [uid] if is_due else []
        elif is_due and is_cron and not to_do:
            found.passed.append(uid)
        elif is_due and to_do and (why := holds.on_sources(uid)):
            found.held[uid] = why
    for due in (found.with_stream, found.others):
        # A diamond goes as one, less a table that is backing off.
        mates = {mate for uid in due for mate in timing.companions.get(uid, ())} - {*found.with_stream, *found.others}
        due += sorted(mate for mate in mates if mate in ready and graph.tables[mate].backoff == 1)
    found.wake_at = min(wakes, default=None)
    return found


def _due_at(
    world: World, timing: Timing, table: StreamTable, to_do: Work, arrived_at: datetime | None
) -> datetime | None:
    if table.attempted_at and not table.retry_at:
        if arrived_at and arrived_at > table.attempted_at and table.backoff == 1:
            return arrived_at
        # The clock moves all the time.
        if timing.intervals[table.uid] == 0 and to_do is Work.CLOCK:
            return table.attempted_at + timedelta(seconds=world.settings(table.database).default_schedule_seconds)
    return timing.due_at(table)


def _own_work(world: World, table: StreamTable, cut: Cut, now: datetime) -> Work:
    frontier = table.frontier
    if frontier is None or not frontier.is_populated or table.retry_at:
        return Work.DATA
    for node in world.graph.inputs(table.uid):
        if (parent := world.graph.tables.get(node)) is None:
            has_moved = node not in cut or cut[node] > frontier.cut.get(node, -1)
        else:
            # A parent also moves with the clock, a rebuild or a new query, none of which shows in its cut.
            has_moved = (above := parent.frontier) is not None and (
                parent.version > frontier.inputs.get(parent.delta_id or "", -1)
                or any(version > frontier.cut.get(source, -1) for source, version in above.cut.items())
            )
        if has_moved:
            return Work.DATA
    is_to_be_repeated = now - frontier.evaluated_at >= REPEAT_FRONTIER_AFTER
    return Work.CLOCK if table.binding.moves_alone or is_to_be_repeated else Work.NONE


def is_current(graph: Graph, table: StreamTable, latest: Cut) -> bool:
    """Whether a table holds these versions of its base sources, and would not change with time alone."""
    if table.frontier is None or not table.is_populated or table.binding.moves_alone or table.retry_at:
        return False
    cut = table.frontier.cut
    return all(source in latest and cut.get(source, -1) >= latest[source] for source in graph.base_sources(table.uid))
