"""What the user has said about a topic's messages."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict


def _names(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
AnyCase = BeforeValidator(_lower)


class Choice(BaseModel):
    """Which of a source's fields its mirror has."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: Names | None = None
    exclude_columns: Names = ()

    def keeps(self, field: str) -> bool:
        name = field.lower()
        is_listed = self.columns is None or name in map(str.lower, self.columns) or name.startswith("_st_")
        return is_listed and name not in map(str.lower, self.exclude_columns)

    @property
    def leaves_out(self) -> bool:
        return self.columns is not None or bool(self.exclude_columns)


class Reading(Choice):
    format: Annotated[Literal["debezium", "json"], AnyCase] = "debezium"
    key: Names | None = None
    """None takes it from the messages. Empty says that there is none."""
    schema_registry: str | None = None
    decimal_mode: Annotated[Literal["precise", "string", "double"] | None, AnyCase] = None
    binary_mode: Annotated[Literal["bytes", "base64", "base64-url-safe", "hex"], AnyCase] = "bytes"
    time_unit: Annotated[Literal["s", "ms", "us", "ns"] | None, AnyCase] = None
    compressed_binlog: bool = False
    unavailable_value: str = "__debezium_unavailable_value"
