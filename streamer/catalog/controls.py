"""What users have said about when tables may move: settings, gates, watermarks and groups."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from streamer.catalog.records import Dependency

HOME = ""
"""The name of the settings that hold for every database."""


class _Control(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str


class StoredSettings(_Control):
    kind: Literal["settings"] = "settings"
    values: dict[str, Any]


class Gate(_Control):
    """Holds back a source's readers. It is keyed by location, so it outlasts a drop and reload of the source."""

    kind: Literal["gate"] = "gate"
    location: str
    gated_at: datetime
    ungated_at: datetime | None = None
    gated_by: str


class Watermark(_Control):
    """A loader's promise that, at this version, a source is complete through the time `watermark`."""

    kind: Literal["watermark"] = "watermark"
    source: Dependency
    version: int
    watermark: datetime
    updated_at: datetime
    advanced_by: str
    replaces: tuple[str, ...] = ()
    """The ids of earlier Delta tables at the same location, which some stream table was still bound to."""


class WatermarkGroup(_Control):
    kind: Literal["watermark group"] = "watermark group"
    sources: tuple[Dependency, ...]
    tolerance_secs: float
    created_at: datetime
    aligned_cut: dict[str, int] = {}
    """The versions at which its watermarks were last aligned."""


class RefreshGroup(_Control):
    kind: Literal["refresh group"] = "refresh group"
    members: tuple[str, ...]
    isolation: Literal["read_committed", "repeatable_read"]
    created_at: datetime


Control = StoredSettings | Gate | Watermark | WatermarkGroup | RefreshGroup
_ByKind = Annotated[Control, Field(discriminator="kind")]
CONTROL: TypeAdapter[Control] = TypeAdapter(_ByKind)
