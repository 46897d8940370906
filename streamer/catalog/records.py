"""Stream tables, sources and publications, as the catalog holds them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from streamer.cdc.mirroring.progress import Progress
from streamer.checkpoints.frontier import Frontier
from streamer.models import JobState, Mode, PendingChanges, RefreshMode, UnitKind
from streamer.models.definitions.options import TableOptions
from streamer.models.definitions.source_options import Destination, KafkaSource, SourceDefinition

LOADING, HALF_DONE = "its snapshot is not all mirrored yet", "a source transaction is only partly mirrored"
RELOADING = "its topic has a new snapshot, which has not ended yet"


class Definition(BaseModel):
    """What the user asked for, and the surroundings that give the query its meaning."""

    model_config = ConfigDict(frozen=True)

    query: str
    dialect: str
    namespace: tuple[str, ...]
    settings: dict[str, str]
    schedule: str
    refresh_mode: RefreshMode
    options: TableOptions = TableOptions()

    @property
    def is_ansi(self) -> bool:
        return self.settings["spark.sql.ansi.enabled"].lower() == "true"


class Dependency(BaseModel):
    """A Delta table that a query reads. It may be another stream table."""

    model_config = ConfigDict(frozen=True)

    delta_id: str
    title: str
    location: str


class Binding(BaseModel):
    """What the definition came to when its names were last resolved."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    mode: Mode
    reason: str | None
    dependencies: tuple[Dependency, ...]
    moves_alone: bool
    """Whether the result can change while no source does."""
    name_hashes: Annotated[dict[str, str], Field(alias="meanings")] = {}
    """A hash of what each name of a table, a view or a stored function stood for."""
    time_travel_locations: Annotated[tuple[str, ...], Field(alias="travelled")] = ()
    """The locations of the tables that it reads at a fixed earlier version."""


class StreamTable(BaseModel):
    model_config = ConfigDict(frozen=True)

    uid: str
    name: str
    location: str
    phase: Literal["CREATING", "READY", "DROPPING"]
    """A table that a dead process left in any other phase than READY is cleared away by the next writer."""
    definition: Definition
    binding: Binding
    delta_id: str | None = None
    frontier: Frontier | None = None
    """A copy for those who have no Spark. The table's own commit is the truth."""
    version: int = -1
    """Its Delta version at that frontier."""
    fresh_at: datetime | None = None
    """The time up to which it is known to hold every commit of its base sources."""
    attempted_at: datetime | None = None
    vacuumed_at: datetime | None = None
    consecutive_errors: int = 0
    last_error: str | None = None
    retries: int = 0
    """Its failures in a row, passing ones included."""
    retry_at: datetime | None = None
    suspension: str | None = None
    """Why it is suspended."""
    backoff: int = 1
    strikes: int = 0
    """Its refreshes in a row that were over the fuse's ceiling."""
    blown_at: datetime | None = None
    blow_reason: str | None = None
    iterations: int | None = None
    """Those that its cycle last took."""
    rebuild_reason: str | None = None
    """Why it needs a rebuild, for which it waits to be given leave."""
    is_rebuild_approved: bool = False
    bulk: str | None = None
    """Set until all the tables that are made together with it are ready. A dead process's are cleared away."""
    file: str | None = None
    """The name of the project's file that defines it, as of the last apply."""

    @property
    def database(self) -> str:
        return self.name.rpartition(".")[0] or "default"

    @property
    def is_populated(self) -> bool:
        return self.frontier is not None and self.frontier.is_populated

    @property
    def is_immediate(self) -> bool:
        return self.definition.refresh_mode == "IMMEDIATE"


class Mending(BaseModel):
    """How far a held source's topic has been searched for a new snapshot."""

    model_config = ConfigDict(frozen=True)

    searched: dict[int, int] | None = None
    mark: str | None = None
    """That of the last message, if it is a read that more should follow."""
    is_opened: bool = False
    """Whether a snapshot's start has been marked."""
    asked_at: datetime | None = None


class Source(BaseModel):
    """A source with a mirror, or a pattern of topics, whose tables have it as their `parent`."""

    model_config = ConfigDict(frozen=True)

    uid: str
    name: str
    definition: SourceDefinition
    parent: str | None = None
    dropped: tuple[str, ...] = ()
    """The topics that a pattern is not to add again."""
    delta_id: str | None = None
    """None until its columns are known."""
    progress: Progress = Progress()
    sequence: int = 0
    """The mirror's commit at which `progress` holds."""
    version: int | None = None
    released: int | None = None
    """The mirror's last version that is whole, and agrees with those of its group. Tables read no later one."""
    marks: str | None = None
    """The files of a polled folder, as a hash."""
    held: str | None = None
    """Why its latest version is not released."""
    group: str | None = None
    """Its transaction topic. Mirrors that share one move together."""
    is_left_behind: bool = False
    """Whether its group has gone on without it. The tables that read it wait."""
    doubt: tuple[str, str, str] | None = None
    """The code, the message and the hint of a fault that no later message can clear."""
    mending: Mending = Mending()
    lag: int | None = None
    fresh_at: datetime | None = None
    attempted_at: datetime | None = None
    vacuumed_at: datetime | None = None
    error: str | None = None
    error_code: str = ""
    error_column: str | None = None
    """The code of its last error, and the column that this was about."""

    @property
    def location(self) -> str:
        return f"./sources/{self.uid}/mirror"

    @property
    def kafka(self) -> KafkaSource:
        assert isinstance(self.definition, KafkaSource)
        return self.definition

    @property
    def is_pattern(self) -> bool:
        return isinstance(self.definition, KafkaSource) and self.definition.topic_pattern is not None


class Publication(BaseModel):
    """Its checkpoint is the version of the table that Kafka has acknowledged."""

    model_config = ConfigDict(frozen=True)

    uid: str
    table: str
    destination: Destination
    generation: int
    """It rises each time that every row is sent, and ranks above the version in a message's position."""
    is_restarting: bool = False
    home: str | None = None
    """The root of the home that may send it. A copy of that home may not."""
    ends: dict[int, int] | None = None
    """Its topic's, after the last sending. None during one."""
    delta_id: str | None = None
    version: int | None = None
    sequence: int | None = None
    definition: str | None = None
    sent_at: datetime | None = None
    reason: str | None = None
    error: str | None = None


class JobRecord(BaseModel):
    job_id: str
    members: list[str]
    """The uids of its tables."""
    kind: UnitKind
    status: JobState
    attempt: int
    pid: int
    worker: str | None = None
    enqueued_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    is_cancelled: bool = False


class Header(BaseModel):
    format: int
    revision: int
    identity: str
    is_copied: bool
    copied: int
    is_upgraded: bool
    home: str | None
    """The root of the home that it was last used with."""


class Beat(BaseModel):
    """At this time, a service found the base sources at these versions."""

    time: datetime
    latest: dict[str, int]


class Survey(BaseModel):
    """What the logs of the tables' sources said at this time."""

    time: datetime
    pending: list[PendingChanges]
    overtaken: list[str]
    """Where a source's retention is about to take changes that a table needs."""


class Tally(BaseModel):
    refreshes: int = 0
    duration_ms: float = 0
    rows_inserted: int = 0
    rows_deleted: int = 0


class Delivery(BaseModel):
    receiver: str
    alert_id: int
    error: str | None = None


@dataclass
class Scans:
    """How often tables asked for a table's changes, and how often those were read from its files."""

    requests: int = 0
    scans: int = 0
    bytes_requested: int = 0
    bytes_scanned: int = 0


class Draft(BaseModel):
    """A table that is to be made. One on a cycle starts as its `seed`, an empty query with the right columns."""

    model_config = ConfigDict(extra="forbid")

    name: str
    definition: Definition
    initialize: bool = True
    enable_change_feed: bool = False
    seed: str | None = None
