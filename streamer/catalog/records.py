"""A stream table, as the catalog holds it."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from checkpoints.frontier import Frontier
from streamer.models import Mode, RefreshMode
from streamer.options import TableOptions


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
