"""Stream tables, sources and publications, as the catalog holds them."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from cdc.mirroring.progress import Progress
from checkpoints.frontier import Frontier
from streamer.models import Mode, RefreshMode
from streamer.options import TableOptions
from streamer.sources.definitions import Destination, KafkaSource, SourceDefinition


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

    model_config = ConfigDict(frozen=True)

    mode: Mode
    reason: str | None
    dependencies: tuple[Dependency, ...]
    moves_alone: bool
    """Whether the result can change while no source does."""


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
    fresh_at: datetime | None = None
    attempted_at: datetime | None = None
    vacuumed_at: datetime | None = None
    consecutive_errors: int = 0
    last_error: str | None = None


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
    marks: str | None = None
    """The files of a polled folder, as a hash."""
    held: str | None = None
    """Why the tables below it must wait."""
    group: str | None = None
    """Its transaction topic. Mirrors that share one move together."""
    lag: int | None = None
    fresh_at: datetime | None = None
    attempted_at: datetime | None = None
    vacuumed_at: datetime | None = None
    error: str | None = None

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
    delta_id: str | None = None
    version: int | None = None
    sequence: int | None = None
    definition: str | None = None
    sent_at: datetime | None = None
    reason: str | None = None
    error: str | None = None
