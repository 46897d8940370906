"""What the dashboard reads of a home at one time. It asks only the catalog, so a broker that is down costs no time."""

from __future__ import annotations

from datetime import datetime, timezone

from streamer.api import Streamer
from streamer.models import RefreshRecord

_REFRESHES = 2000


class Snapshot:
    """The history of the snapshot `before` is kept, so only the latest refreshes are read again."""

    def __init__(self, streamer: Streamer, before: Snapshot | None) -> None:
        known, last = (before.refreshes, before.refreshes[0].refresh_id) if before and before.refreshes else ([], 0)
        new = [record for record in streamer.refresh_timeline(200 if known else _REFRESHES) if record.refresh_id > last]
        self.refreshes: list[RefreshRecord] = [*new, *known][:_REFRESHES]
        """Newest first."""
        self.time = datetime.now(timezone.utc)
        self.summary = streamer.health_summary()
        self.tables = streamer.status()
        self.totals = {totals.name: totals for totals in streamer.refresh_stats()}
        self.tree = streamer.dependency_tree()
        self.sources = streamer.sources(quick=True)
        self.pending = streamer.pending_changes(quick=True)
        self.pool = streamer.worker_pool_status()
        self.jobs = streamer.parallel_job_status()
        self.fuses = streamer.fuse_status()
        self.gates = streamer.source_gates()
        self.watermarks = streamer.watermark_status()
        self.alerts = streamer.alerts(200)
        self.health = streamer.health_check(quick=True)
