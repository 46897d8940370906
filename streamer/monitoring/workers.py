"""The refreshes that are waiting or running, and the workers that they have."""

from __future__ import annotations

from collections import Counter
from datetime import datetime, timedelta, timezone

from streamer.catalog.controls import HOME, StoredSettings
from streamer.catalog.records import JobRecord
from streamer.catalog.store import Catalog
from streamer.models import DatabaseStatus, JobStatus, PoolStatus
from streamer.scheduling.board import room_of

# A queued job that is this old, of a process that has run none for as long, will never start.
_LOST_AFTER = timedelta(seconds=10)


def live_jobs(catalog: Catalog, max_age_seconds: float = 0) -> list[JobRecord]:
    """The jobs, less those whose process has died. Unlike `jobs`, it writes nothing to the catalog."""
    lost, since = _lost(catalog), datetime.now(timezone.utc) - timedelta(seconds=max_age_seconds)
    return [job for job in catalog.activity.jobs(since) if job.job_id not in lost]


def note_lost_jobs(catalog: Catalog) -> None:
    if lost := _lost(catalog):
        catalog.activity.update_jobs(lost, status="LOST", finished_at=datetime.now(timezone.utc))


def _lost(catalog: Catalog) -> set[str]:
    now = datetime.now(timezone.utc)
    found = catalog.activity.jobs(now - _LOST_AFTER)
    running = [job for job in found if job.status == "RUNNING" and catalog.locks.is_held(job.members[0])]
    alive = {job.pid for job in found if job in running or (job.finished_at and job.status != "LOST")}

    def is_lost(job: JobRecord) -> bool:
        if job.status == "QUEUED":
            return job.pid not in alive and now - job.enqueued_at > _LOST_AFTER
        return job.status == "RUNNING" and job not in running

    # A job may have finished, and released its lock, since the first read. That one is not lost.
    unfinished = {job.job_id for job in catalog.activity.jobs(now + timedelta(days=1))}
    return {job.job_id for job in found if job.job_id in unfinished and is_lost(job)}


def jobs(catalog: Catalog, max_age_seconds: float) -> list[JobStatus]:
    note_lost_jobs(catalog)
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
        for name in sorted({*sizes, *(stored.name for stored in world.all(StoredSettings))} - {HOME})
    ]
