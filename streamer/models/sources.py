"""Mirrors and publications."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from streamer.tabular import Result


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
