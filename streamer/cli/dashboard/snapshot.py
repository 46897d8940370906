"""One look at a home. It reads only the catalog, so a broker that is down does not slow it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone

from streamer.api import Streamer
from streamer.models import (
    Alert,
    FuseStatus,
    GateStatus,
    HealthCheck,
    HealthSummary,
    JobStatus,
    PendingChanges,
    PoolStatus,
    RefreshRecord,
    RefreshStatistics,
    SourceStatus,
    TableStatus,
    TreeLine,
    WatermarkGroupStatus,
)

_REFRESHES = 2000


@dataclass(frozen=True)
class Snapshot:
    time: datetime
    summary: HealthSummary
    tables: list[TableStatus]
    totals: dict[str, RefreshStatistics]
    refreshes: list[RefreshRecord]
    """Newest first."""
    tree: list[TreeLine]
    sources: list[SourceStatus]
    pending: list[PendingChanges]
    pool: PoolStatus
    jobs: list[JobStatus]
    fuses: list[FuseStatus]
    gates: list[GateStatus]
    watermarks: list[WatermarkGroupStatus]
    alerts: list[Alert]
    health: list[HealthCheck]


def look(streamer: Streamer, before: Snapshot | None) -> Snapshot:
    """Only the history that is new since the look `before` is read."""
    known, last = (before.refreshes, before.refreshes[0].refresh_id) if before and before.refreshes else ([], 0)
    new = [own for own in streamer.refresh_timeline(200 if known else _REFRESHES) if own.refresh_id > last]
    return Snapshot(
        time=datetime.now(timezone.utc),
        summary=streamer.health_summary(),
        tables=streamer.status(),
        totals={own.name: own for own in streamer.refresh_stats()},
        refreshes=[*new, *known][:_REFRESHES],
        tree=streamer.dependency_tree(),
        sources=streamer.sources(quick=True),
        pending=streamer.pending_changes(quick=True),
        pool=streamer.worker_pool_status(),
        jobs=streamer.parallel_job_status(),
        fuses=streamer.fuse_status(),
        gates=streamer.source_gates(),
        watermarks=streamer.watermark_status(),
        alerts=streamer.alerts(200),
        health=streamer.health_check(quick=True),
    )
