"""What the dashboard reads of a home at one time. It asks only the catalog, so a broker that is down costs no time."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone

from streamer import models
from streamer.api import Streamer

_REFRESHES = 2000


@dataclass(frozen=True)
class Snapshot:
    time: datetime
    summary: models.HealthSummary
    tables: list[models.TableStatus]
    totals: dict[str, models.RefreshStatistics]
    refreshes: list[models.RefreshRecord]
    """Newest first."""
    tree: list[models.TreeLine]
    sources: list[models.SourceStatus]
    pending: list[models.PendingChanges]
    pool: models.PoolStatus
    jobs: list[models.JobStatus]
    fuses: list[models.FuseStatus]
    gates: list[models.GateStatus]
    watermarks: list[models.WatermarkGroupStatus]
    alerts: list[models.Alert]
    health: list[models.HealthCheck]


def take_snapshot(streamer: Streamer, before: Snapshot | None) -> Snapshot:
    """The history of the snapshot `before` is kept, so only the latest refreshes are read again."""
    known, last = (before.refreshes, before.refreshes[0].refresh_id) if before and before.refreshes else ([], 0)
    new = [record for record in streamer.refresh_timeline(200 if known else _REFRESHES) if record.refresh_id > last]
    return Snapshot(
        time=datetime.now(timezone.utc),
        summary=streamer.health_summary(),
        tables=streamer.status(),
        totals={totals.name: totals for totals in streamer.refresh_stats()},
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
