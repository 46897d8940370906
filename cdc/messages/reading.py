"""What the user has said about a topic's messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator


def _names(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _units(value: object) -> object:
    if isinstance(value, str) and "=" in value:
        value = dict(part.rpartition("=")[::2] for part in value.split(","))
    return {name.strip(): _lower(unit) for name, unit in value.items()} if isinstance(value, Mapping) else _lower(value)


def _fills(value: object) -> object:
    if isinstance(value, str) and "=" in value:
        value = dict([value.partition("=")[::2]])
    if not isinstance(value, Mapping):
        return value
    return {name.strip(): "NULL" if sql is None else str(sql) for name, sql in value.items()}


Unit = Literal["s", "ms", "us", "ns"]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
AnyCase = BeforeValidator(_lower)


class Choice(BaseModel):
    """Which of a source's fields its mirror has."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: Names | None = None
    exclude_columns: Names = ()
    """A name that ends in `?` is optional: the source need not have that column."""

    def keeps(self, field: str) -> bool:
        name = field.lower()
        is_listed = self.columns is None or name in map(str.lower, self.columns) or name.startswith("_st_")
        return is_listed and name not in (excluded.lower().removesuffix("?") for excluded in self.exclude_columns)

    def absent_from(self, fields: Iterable[str]) -> list[str]:
        """The required names of `exclude_columns` that are not among these fields."""
        known = set(map(str.lower, fields))
        return [name for name in self.exclude_columns if name.lower() not in known and not name.endswith("?")]

    @property
    def leaves_out(self) -> bool:
        return self.columns is not None or bool(self.exclude_columns)


class Reading(Choice):
    """A source's options for decoding its messages."""

    format: Annotated[Literal["debezium", "json"], AnyCase] = "debezium"
    key: Names | None = None
    """None takes it from the messages. Empty says that there is none."""
    schema_registry: str | None = None
    decimal_mode: Annotated[Literal["precise", "string", "double"] | None, AnyCase] = None
    binary_mode: Annotated[Literal["bytes", "base64", "base64-url-safe", "hex"], AnyCase] = "bytes"
    time_unit: Annotated[Unit | dict[str, Unit] | None, BeforeValidator(_units)] = None
    unavailable_value: str = "__debezium_unavailable_value"
    fills: Annotated[dict[str, str], BeforeValidator(_fills)] = {}
    """By column, the SQL of its value in the rows from before it came or changed type. Each is used once."""
    new_columns_are_null: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_retired(cls, given: object) -> object:
        """Drop `compressed_binlog`, which catalogs of format 1 store and which is now always on."""
        return {k: v for k, v in given.items() if k != "compressed_binlog"} if isinstance(given, dict) else given

    def unit_of(self, column: str) -> Unit | None:
        if not isinstance(self.time_unit, dict):
            return self.time_unit
        return next((unit for name, unit in self.time_unit.items() if name.lower() == column.lower()), None)
