"""How a home is run. A setting comes from an argument, the environment, the catalog or its default, in that order."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cdc.messages.reading import AnyCase
from streamer.errors import DefinitionError

MOST_WORKERS = 64
_DAY = 86_400

FOR_A_DATABASE = (
    "enabled",
    "default_schedule_seconds",
    "max_concurrent_refreshes",
    "per_database_worker_quota",
    "max_consecutive_errors",
    "refresh_timeout_seconds",
    "max_bytes_per_refresh",
    "fuse_default_ceiling",
    "differential_max_change_ratio",
)
"""The settings of which a database can have its own."""


class Settings(BaseModel):
    """Zero turns a limit off."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = True
    min_schedule_seconds: int = Field(default=1, ge=1, le=_DAY)
    default_schedule_seconds: int = Field(default=1, ge=1, le=_DAY)
    tiered_scheduling: bool = True
    auto_backoff: bool = True
    max_consecutive_errors: int = Field(default=3, ge=1, le=100)
    refresh_timeout_seconds: int = Field(default=_DAY, ge=0)
    max_bytes_per_refresh: int = Field(default=0, ge=0)
    fuse_default_ceiling: int = Field(default=0, ge=0)
    watermark_holdback_timeout: int = Field(default=0, ge=0, le=366 * _DAY)
    lease_seconds: int = Field(default=30, ge=2, le=3600)
    allow_circular: bool = False
    max_fixpoint_iterations: int = Field(default=100, ge=1, le=10_000)
    parallel_refresh_mode: Annotated[Literal["on", "off"], AnyCase] = "on"
    max_dynamic_refresh_workers: int = Field(default=4, ge=1, le=MOST_WORKERS)
    max_concurrent_refreshes: int = Field(default=4, ge=1, le=MOST_WORKERS)
    per_database_worker_quota: int = Field(default=0, ge=0, le=MOST_WORKERS)
    differential_max_change_ratio: float | None = Field(default=None, ge=0, le=1)

    @property
    def workers(self) -> int:
        return self.max_dynamic_refresh_workers if self.parallel_refresh_mode == "on" else 1


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Some settings in their own types, less those that are None."""
    given = {name: value for name, value in values.items() if value is not None or name not in Settings.model_fields}
    try:
        return Settings.model_validate(given).model_dump(include=set(given))
    except ValidationError as error:
        problem = error.errors()[0]
        if (name := str(problem["loc"][0])) not in Settings.model_fields:
            hint = f"Use {', '.join(Settings.model_fields)}."
            raise DefinitionError("INVALID_OPTION", f"{name} is not a setting.", hint) from None
        raise DefinitionError("INVALID_OPTION", f"{name} cannot be {given[name]!r}.", f"{problem['msg']}.") from None


def of_this_process(arguments: Mapping[str, Any]) -> dict[str, Any]:
    variables = {name: os.environ.get(f"STREAMER_{name.upper()}") or None for name in Settings.model_fields}
    given = checked(arguments)
    return checked({name: value for name, value in variables.items() if name not in given}) | given
