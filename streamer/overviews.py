"""How scheduling stands, from the catalog alone: holds, groups, cycles, fuses, workers and scans."""

from __future__ import annotations

from collections import Counter
from datetime import datetime, timedelta, timezone
from itertools import count
from typing import Literal

from streamer.catalog.controls import HOME, Gate, RefreshGroup, StoredSettings, Watermark, WatermarkGroup
from streamer.catalog.records import JobRecord
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.models import JobState, UnitKind
from streamer.scheduling import holds, planning, setbacks
from streamer.scheduling.board import Board, room_of
from streamer.scheduling.timing import timing_of
from streamer.tabular import Result

# A queued job that is this old, of a process that has run none for as long, will never start.
_LOST_AFTER = timedelta(seconds=10)


class GateStatus(Result):
    source_table: str
    gated: bool
    gated_at: datetime
    ungated_at: datetime | None
    gated_by: str
    gate_duration: float
    """In seconds."""
    affected_stream_tables: list[str]


class WatermarkStatus(Result):
    source_table: str
    watermark: datetime
    version: int
    updated_at: datetime
    advanced_by: str


class WatermarkGroupStatus(Result):
    group_name: str
    sources: list[str]
    tolerance_secs: float
    min_watermark: datetime | None
    max_watermark: datetime | None
    lag_secs: float
    aligned: bool
    sources_with_watermark: int
    sources_total: int
    stuck: list[str]


class RefreshGroupStatus(Result):
    group_name: str
    members: list[str]
    isolation: str
    created_at: datetime


class DiamondMember(Result):
    group_id: int
    member_name: str
    is_convergence: bool
    epoch: int
    """The commits that the diamond's tips have made."""
    consistency: str
    schedule_policy: str


class CycleStatus(Result):
    scc_id: int
    member_count: int
    members: list[str]
    last_iterations: int | None
    last_converged_at: datetime | None


class FuseStatus(Result):
    name: str
    fuse_mode: str
    fuse_state: Literal["armed", "blown"]
    fuse_ceiling: int | None
    fuse_sensitivity: int
    strikes: int
    blown_at: datetime | None
    blow_reason: str | None


class PoolStatus(Result):
    active_workers: int
    queued_jobs: int
    max_workers: int
    per_db_cap: int
    parallel_mode: str


class DatabaseStatus(Result):
    database: str
    enabled: bool
    stream_tables: int
    active_workers: int
    worker_quota: int
    worker_limit: int
    """What it may have now, with any burst."""


class JobStatus(Result):
    job_id: str
    members: list[str]
    unit_kind: UnitKind
    status: JobState
    """LOST is for a job whose process has died."""
    attempt_no: int
    pid: int
    worker: str | None
    enqueued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    duration_ms: float | None


class ScanStatistics(Result):
    source_table: str
    requests: int
    """How often a table needed a range of its changes."""
    scans: int
    """How often one was read."""
    scans_saved: int
    bytes_scanned: int
    bytes_saved: int


class PlannedRefresh(Result):
    wave: int | None
    """Those of one wave could run side by side. None for a table that cannot move."""
    name: str
    unit_kind: UnitKind | None
    tier: str
    schedule: str
    waiting_for: str | None


def gates(world: World) -> list[GateStatus]:
    graph = world.graph
    return [
        GateStatus(
            source_table=gate.name,
            gated=gate.ungated_at is None,
            gate_duration=round(((gate.ungated_at or _now()) - gate.gated_at).total_seconds(), 1),
            affected_stream_tables=sorted(
                {t.name for id in graph.sources_at(gate.location) for t in graph.descendants(id)}
            ),
            **gate.model_dump(include={"gated_at", "ungated_at", "gated_by"}),
        )
        for gate in sorted(world.all(Gate), key=lambda gate: (gate.ungated_at is not None, gate.name))
    ]


def watermarks(world: World) -> list[WatermarkStatus]:
    return [WatermarkStatus(source_table=mark.name, **dict(mark)) for mark in world.all(Watermark)]


def watermark_groups(world: World) -> list[WatermarkGroupStatus]:
    return [
        WatermarkGroupStatus(
            group_name=group.name,
            sources=[source.title for source in group.sources],
            tolerance_secs=group.tolerance_secs,
            min_watermark=min((mark.watermark for mark in marks), default=None),
            max_watermark=max((mark.watermark for mark in marks), default=None),
            lag_secs=holds.lag_of(marks),
            aligned=holds.is_aligned(group, marks),
            sources_with_watermark=len(marks),
            sources_total=len(group.sources),
            stuck=holds.stuck(world, group, _now()),
        )
        for group in world.all(WatermarkGroup)
        for marks in [world.watermarks(group)]
    ]


def refresh_groups(world: World) -> list[RefreshGroupStatus]:
    return [
        RefreshGroupStatus(
            group_name=group.name,
            members=sorted(table.name for table in world.graph.in_order(group.members)),
            isolation=group.isolation,
            created_at=group.created_at,
        )
        for group in world.all(RefreshGroup)
    ]


def diamonds(world: World) -> list[DiamondMember]:
    graph = world.graph
    found = sorted(timing_of(world).diamonds, key=lambda own: min(graph.tables[uid].name for uid in own.members))
    return [
        DiamondMember(
            group_id=number,
            member_name=table.name,
            is_convergence=table.uid in diamond.tips,
            epoch=sum(tip.frontier.sequence for tip in graph.in_order(diamond.tips) if tip.frontier),
            consistency=diamond.consistency,
            schedule_policy=diamond.policy,
        )
        for number, diamond in enumerate(found, 1)
        for table in graph.in_order(diamond.members)
    ]


def cycles(world: World) -> list[CycleStatus]:
    units = (world.graph.in_order(unit) for unit in world.graph.units if world.graph.is_on_cycle(unit[0]))
    return [
        CycleStatus(
            scc_id=number,
            member_count=len(tables),
            members=sorted(table.name for table in tables),
            last_iterations=max(filter(None, (table.iterations for table in tables)), default=None),
            last_converged_at=min((table.frontier.evaluated_at for table in tables if table.frontier), default=None),
        )
        for number, tables in enumerate(sorted(units, key=lambda own: min(table.name for table in own)), 1)
    ]


def fuses(world: World) -> list[FuseStatus]:
    return [
        FuseStatus(
            name=table.name,
            fuse_mode=options.fuse,
            fuse_state="blown" if table.blown_at else "armed",
            fuse_ceiling=setbacks.ceiling_of(options, world.settings(table.database)) or None,
            fuse_sensitivity=options.fuse_sensitivity,
            strikes=table.strikes,
            blown_at=table.blown_at,
            blow_reason=table.blow_reason,
        )
        for table in sorted(world.graph.tables.values(), key=lambda table: table.name)
        if (options := table.definition.options).fuse != "off" or table.blown_at
    ]


def live_jobs(catalog: Catalog, max_age_seconds: float = 0) -> list[JobRecord]:
    now = _now()
    found = catalog.activity.jobs(now - _LOST_AFTER)
    running = [job for job in found if job.status == "RUNNING" and catalog.locks.is_held(job.members[0])]
    alive = {job.pid for job in found if job in running or (job.finished_at and job.status != "LOST")}

    def is_lost(job: JobRecord) -> bool:
        if job.status == "QUEUED":
            return job.pid not in alive and now - job.enqueued_at > _LOST_AFTER
        return job.status == "RUNNING" and job not in running

    # One may have ended since it was read.
    unfinished = {job.job_id for job in catalog.activity.jobs(now + timedelta(days=1))}
    if lost := [job.job_id for job in found if job.job_id in unfinished and is_lost(job)]:
        catalog.activity.update_jobs(lost, status="LOST", finished_at=now)
    return catalog.activity.jobs(now - timedelta(seconds=max_age_seconds))


def jobs(catalog: Catalog, max_age_seconds: float) -> list[JobStatus]:
    tables = catalog.world().graph.tables
    return [
        JobStatus(
            members=[tables[uid].name for uid in job.members if uid in tables],
            unit_kind=job.kind,
            attempt_no=job.attempt,
            duration_ms=round((job.finished_at - job.started_at).total_seconds() * 1000, 1)
            if job.finished_at and job.started_at
            else None,
            **job.model_dump(exclude={"members"}),
        )
        for job in live_jobs(catalog, max_age_seconds)
    ]


def pool(catalog: Catalog) -> PoolStatus:
    settings, states = catalog.world().settings(), Counter(job.status for job in live_jobs(catalog))
    return PoolStatus(
        active_workers=states["RUNNING"],
        queued_jobs=states["QUEUED"],
        max_workers=settings.workers,
        per_db_cap=settings.per_database_worker_quota or settings.max_concurrent_refreshes,
        parallel_mode=settings.parallel_refresh_mode,
    )


def databases(catalog: Catalog) -> list[DatabaseStatus]:
    world = catalog.world()
    tables = world.graph.tables
    sizes = Counter(table.database for table in tables.values())
    running = (job.members[0] for job in live_jobs(catalog) if job.status == "RUNNING")
    active = Counter(tables[uid].database for uid in running if uid in tables)
    return [
        DatabaseStatus(
            database=name,
            enabled=world.settings(name).enabled,
            stream_tables=sizes[name],
            active_workers=active[name],
            worker_quota=world.settings(name).per_database_worker_quota,
            worker_limit=min(room_of(world, name, active.total()), world.settings().workers),
        )
        for name in sorted({*sizes, *(own.name for own in world.all(StoredSettings))} - {HOME})
    ]


def scans(catalog: Catalog) -> list[ScanStatistics]:
    graph = catalog.world().graph
    names = {id: source.title for id, source in graph.sources.items()}
    names |= {table.delta_id: table.name for table in graph.tables.values() if table.delta_id}
    found = [
        ScanStatistics(
            source_table=names[id],
            scans_saved=own.requests - own.scans,
            bytes_saved=own.bytes_requested - own.bytes_scanned,
            **vars(own),
        )
        for id, own in catalog.activity.scans().items()
        if id in names
    ]
    return sorted(found, key=lambda own: own.source_table)


def dispatch_order(world: World) -> list[PlannedRefresh]:
    """The order in which workers would take the tables, if all were due at once and took equally long."""
    board, tables, now = Board(), world.graph.tables, _now()
    plan = planning.plan(world, tables, planning.Circumstances({}), holds.Manner(), now)
    board.add(world, plan, now)
    waves: dict[str, tuple[int | None, UnitKind | None]] = {}
    for wave in count(1):
        if not (started := board.start(world)):
            break
        waves |= {uid: (wave, job.kind) for job in started for uid in job.unit}
        board.finish(started)
    waves |= dict.fromkeys(plan.waiting, (None, None))
    return [
        PlannedRefresh(
            wave=number,
            name=tables[uid].name,
            unit_kind=kind,
            tier=tables[uid].definition.options.tier,
            schedule=tables[uid].definition.schedule,
            waiting_for=plan.waiting.get(uid),
        )
        for uid, (number, kind) in waves.items()
    ]


def _now() -> datetime:
    return datetime.now(timezone.utc)
