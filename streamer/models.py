"""What the API gives back."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from checkpoints.frontier import Frontier
from streamer.options import TableOptions
from streamer.tabular import Result

RefreshMode = Literal["AUTO", "DIFFERENTIAL", "FULL", "IMMEDIATE"]
Mode = Literal["DIFFERENTIAL", "FULL"]
Action = Literal["DIFFERENTIAL", "FULL", "REINITIALIZE", "NO_DATA"]
Severity = Literal["OK", "WARN", "ERROR"]
Initiator = Literal["INITIAL", "MANUAL", "STREAM", "SCHEDULER", "CATCH_UP", "IMMEDIATE"]
UnitKind = Literal["immediate_closure", "atomic_group", "singleton", "cyclic_scc"]
JobState = Literal["QUEUED", "RUNNING", "SUCCEEDED", "FAILED", "SKIPPED", "CANCELLED", "LOST"]


class RefreshResult(Result):
    """One refresh. A row that was updated counts as one deleted and one inserted."""

    name: str
    action: Action
    reason: str | None = None
    """Why, whenever the action is not DIFFERENTIAL or NO_DATA; and with NO_DATA, what it waits for."""
    rescanned: list[str] = []
    """The operators that had to read a whole input again."""
    rows_inserted: int = 0
    rows_deleted: int = 0
    duration_ms: float = 0
    change_ratio: float | None = None
    """The share of its inputs that had changed, where AUTO weighed that."""
    frontier: Frontier


class RefreshRecord(Result):
    """A line of a table's history."""

    refresh_id: int = 0
    name: str
    start_time: datetime
    duration_ms: float
    delay_ms: float | None = None
    """From the oldest source commit that it took in, until that showed in the table."""
    status: Literal["COMPLETED", "FAILED", "SKIPPED"] = "COMPLETED"
    """SKIPPED is written once, when a table that is due is first held by a source."""
    action: Action | None = None
    initiated_by: Initiator
    cause: str | None
    """The micro-batch, or the table below, that it ran for."""
    rows_inserted: int = 0
    rows_deleted: int = 0
    reason: str | None = None
    change_ratio: float | None = None
    rescanned: list[str] = []
    error_message: str | None = None
    frontier: Frontier | None = None


class TableStatus(Result):
    name: str
    status: Literal["ACTIVE", "ERROR", "SUSPENDED"]
    refresh_mode: RefreshMode
    """The mode that was asked for."""
    mode: Mode
    """The way in which the query is maintained."""
    reason: str | None
    schedule: str
    effective_schedule_seconds: int | None
    """After tiers, back-off and the tables below. None if it goes by cron, or only when it is pulled."""
    tier: str
    backoff: int
    next_refresh_at: datetime | None
    """It is refreshed from then on, if there is something to do."""
    is_populated: bool
    is_volatile: bool
    has_skipped_changes: bool
    """Whether it, or a table above it, passed over changes and has not been rebuilt since."""
    data_timestamp: datetime | None
    """The time up to which it is known to hold every commit of its base sources."""
    staleness_seconds: float | None
    is_stale: bool
    """Whether it is further behind than its schedule allows."""
    waiting_for: str | None = None
    """What holds it back."""
    consecutive_errors: int
    last_error: str | None
    sources: list[str]
    location: str
    query: str
    options: TableOptions
    frontier: Frontier | None


class SourceStatus(Result):
    name: str
    kind: Literal["debezium", "json", "polled"]
    origin: str
    """Its topic, table or folder."""
    status: Literal["ACTIVE", "WAITING", "HELD", "ERROR"]
    """WAITING is for the first message, which gives it its columns. HELD keeps the tables below it where they are."""
    reason: str | None
    key: list[str]
    lag: int | None
    """The messages that its topic has and its mirror lacks."""
    events: int
    replayed: int
    """The events that came again, and were passed over."""
    quarantined: int
    data_timestamp: datetime | None
    staleness_seconds: float | None
    last_error: str | None
    location: str
    options: dict[str, Any]


class PublicationStatus(Result):
    name: str
    topic: str
    bootstrap_servers: str
    version: int | None
    """The last version of the table that was sent."""
    sent_at: datetime | None
    reason: str | None
    """Why every row was last sent again."""
    last_error: str | None


class OperatorStrategy(Result):
    stage: int
    """The stored table that the operator feeds. The last stage is the stream table."""
    depth: int
    operator: str
    strategy: str


class Validation(Result):
    mode: Mode
    reason: str | None
    columns: dict[str, str]
    sources: list[str]
    operators: list[OperatorStrategy]
    rewrites: list[str] = []


class StagePlan(Result):
    stage: int
    table: str
    helper_columns: list[str]
    steps: list[str]


class StepTiming(Result):
    step: str
    rows: int
    duration_ms: float


class Explanation(Validation):
    name: str
    query: str
    changed: list[str]
    """The sources that the plans take to have changed: those with changes waiting, or else all."""
    plans: list[StagePlan]
    last_refresh: str | None = None
    """Which way the last refresh took, and why."""
    analysis: list[StepTiming] = []


class Verification(Result):
    name: str
    ok: bool
    rows: int = 0
    missing_rows: int = 0
    extra_rows: int = 0
    problem: str | None = None
    not_compared: list[str] = []
    """What SQL leaves open, so that a recompute cannot judge it."""
    frontier: Frontier | None = None


class ServiceStatus(Result):
    role: Literal["ACTIVE", "STANDBY"]
    host: str
    pid: int
    version: str


class Versions(Result):
    client: str
    services: list[str]
    catalog_format: int
    agree: bool


class HealthCheck(Result):
    check_name: str
    severity: Severity
    detail: str | None
    remedy: str | None = None


class Alert(Result):
    alert_id: int
    time: datetime
    event: str
    severity: Severity
    subject: str
    """The table, source or home that it is about."""
    message: str


class PendingChanges(Result):
    stream_table: str
    source_table: str
    pending_commits: int
    pending_rows: int
    """An estimate, from the Delta log."""
    pending_bytes: int | None
    lag_seconds: float | None
    """The age of the oldest commit that the table has not read."""


class Setting(Result):
    name: str
    value: Any
    origin: str
    is_live: bool
    """Whether a running service takes up a new value."""


class Change(Result):
    """What `apply` does to one thing of a project."""

    action: Literal["create", "alter", "rebuild", "drop", "keep"]
    kind: Literal["database", "source", "table", "view", "stream table"]
    name: str
    strategy: str | None = None
    detail: str | None = None


class Repair(Result):
    name: str
    action: str


class Erasure(Result):
    source: str
    tables: list[str]
    files_deleted: int = 0
    beyond: list[str] = []
    """The places that may still have the rows."""
