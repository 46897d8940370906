"""Each table's state and staleness, and each publication's."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import Literal

from streamer.catalog.home import Home
from streamer.catalog.indexes import Index
from streamer.catalog.records import Heartbeat, StreamTable
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.models import IndexStatus, PublicationStatus, TableStatus
from streamer.models.definitions import schedule
from streamer.operators.key_names import shown
from streamer.scheduling.agenda import is_current
from streamer.scheduling.holds import Holds
from streamer.scheduling.timing import ALWAYS, Timing, timing_of


def publications(catalog: Catalog) -> list[PublicationStatus]:
    names = {table.uid: table.name for table in catalog.tables()}
    return [
        PublicationStatus(
            name=names[publication.table],
            topic=publication.destination.topic,
            bootstrap_servers=publication.destination.bootstrap_servers,
            version=publication.version,
            sent_at=publication.sent_at,
            reason=publication.reason,
            last_error=publication.error,
        )
        for publication in catalog.publications()
        if publication.table in names
    ]


def statuses(catalog: Catalog, home: Home, name: str | None = None) -> list[TableStatus]:
    # The beat is read first: the service records which tables have fallen behind before it writes a new one.
    beat, world, now = catalog.activity.beat(), catalog.world(), datetime.now(timezone.utc)
    timing, times, waits = timing_of(world), data_timestamps(world, beat), waiting(world, beat, now)
    delays, indexes = _delays(world, timing, now), catalog.indexes.all()
    return [
        TableStatus(
            name=table.name,
            status=status_of(table),
            refresh_mode=table.definition.refresh_mode,
            mode=table.binding.mode,
            reason=table.binding.reason,
            schedule=table.definition.schedule,
            effective_schedule_seconds=timing.stretched(table),
            tier=table.definition.options.tier,
            backoff=table.backoff,
            next_refresh_at=now if (due_at := timing.due_at(table)) == ALWAYS else due_at,
            is_populated=table.is_populated,
            is_volatile=table.frontier is not None and table.frontier.is_volatile,
            has_skipped_changes=table.frontier is not None and table.frontier.is_inexact,
            data_timestamp=(time := times[table.uid]),
            staleness_seconds=max(0, round((now - time).total_seconds(), 1)) if time else None,
            is_stale=_is_stale(world, timing, table, time, now - delays[table.uid]),
            waiting_for=waits[table.uid],
            consecutive_errors=table.consecutive_errors,
            last_error=table.last_error,
            violations=table.frontier.violations if table.frontier else {},
            sources=[dependency.title for dependency in table.binding.dependencies],
            indexes=indexes_of(table, indexes),
            location=home.shown(table.location),
            query=table.definition.query,
            options=table.definition.options,
            frontier=table.frontier,
        )
        for table in world.graph.by_name()
        if name in (None, table.name)
    ]


def indexes_of(table: StreamTable, indexes: Iterable[Index]) -> list[IndexStatus]:
    return [
        IndexStatus(
            source=index.title,
            key=list(map(shown, index.key)),
            columns=list(map(shown, index.columns)),
            size_bytes=index.size,
            version=index.version,
            reason=None if index.version is not None else index.note or "it has been asked for",
        )
        for index in indexes
        if table.uid in index.users
    ]


def data_timestamps(world: World, beat: Heartbeat | None) -> dict[str, datetime | None]:
    """A table with quiet sources is as fresh as the service's last poll of them, but never fresher than its inputs."""
    graph, found = world.graph, dict[str, datetime | None]()
    mirrors = {source.delta_id: source.fresh_at for source in world.sources}
    for table in graph.in_order(graph.tables):
        time = table.fresh_at
        if time and beat and is_current(graph, table, beat.latest):
            time = max(time, beat.time)
        above = (found.get(node) or mirrors.get(node) for node in graph.inputs(table.uid))
        found[table.uid] = time and min([time, *filter(None, above)])
    return found


def waiting(world: World, beat: Heartbeat | None, now: datetime) -> dict[str, str | None]:
    """What holds each table back: a hold on itself, a table above it that cannot move, or a watermark."""
    graph, holds, found = world.graph, Holds(world, now), dict[str, str | None]()
    blockers: dict[str, str | None] = {}
    for table in graph.in_order(graph.tables):
        hold, latest = holds.of(table.uid), beat.latest if beat else {}
        above = next(filter(None, (blockers[parent.uid] for parent in graph.parents(table.uid))), None)
        why = hold or (table.last_error and "its last refresh failed")
        blockers[table.uid] = above or (why and f"it waits for {table.name}, which cannot move: {why}")
        sources = graph.base_sources(table.uid) & holds.watermarked.keys()
        groups = sorted({holds.watermarked[s] for s in sources if latest.get(s, -1) > holds.fixed[s]})
        withheld = f"it waits for the watermarks of {', '.join(groups)}" if groups else None
        found[table.uid] = hold or (None if is_current(graph, table, latest) else above or withheld)
    return found


def _delays(world: World, timing: Timing, now: datetime) -> dict[str, timedelta]:
    """How old the slowest schedule above each table lets its inputs be."""
    graph, found = world.graph, dict[str, timedelta]()
    passed = {
        source.delta_id: _period(source.definition.schedule, schedule.seconds(source.definition.schedule), now)
        for source in world.sources
        if source.definition.kind != "kafka"
    }
    for table in graph.in_order(graph.tables):
        found[table.uid] = max((passed.get(node, timedelta()) for node in graph.inputs(table.uid)), default=timedelta())
        # A calculated table moves with those below it.
        when = table.definition.schedule
        period = _period(when, timing.intervals[table.uid], now) if when != schedule.CALCULATED else timedelta()
        passed[table.uid] = max(period, found[table.uid])
    return found


def _period(when: str, interval: float | None, now: datetime) -> timedelta:
    if not schedule.is_cron(when):
        return timedelta(seconds=2 * (interval or 0))
    first = schedule.next_time(when, now.replace(second=0, microsecond=0))
    second = first and schedule.next_time(when, first)
    return 2 * (second - first) if first and second else timedelta()


def _is_stale(world: World, timing: Timing, table: StreamTable, time: datetime | None, now: datetime) -> bool:
    """A change may wait for one interval, and take another to be applied."""
    if time is None or timing.is_frozen(table):
        return False
    limits = [schedule.next_time(cron, time) for cron in timing.crons.get(table.uid, ())]
    if (interval := timing.intervals[table.uid]) is not None:
        limits.append(time + timedelta(seconds=2 * interval))
    grace = timedelta(seconds=world.settings().stale_after_seconds)
    return any(limit and limit + grace < now for limit in limits)


def status_of(table: StreamTable) -> Literal["ACTIVE", "ERROR", "SUSPENDED"]:
    if table.suspension or table.blown_at:
        return "SUSPENDED"
    return "ERROR" if table.consecutive_errors else "ACTIVE"
