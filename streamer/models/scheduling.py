"""Holds, groups, cycles, fuses, workers and scans."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from streamer.models.tabular import Result

UnitKind = Literal["immediate_closure", "atomic_group", "singleton", "cyclic_scc"]
JobState = Literal["QUEUED", "RUNNING", "SUCCEEDED", "FAILED", "SKIPPED", "CANCELLED", "LOST"]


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
