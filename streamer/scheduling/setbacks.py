"""What a refresh's end does to its table's record: retries, suspension, back-off and the fuse."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

from streamer.catalog.records import StreamTable
from streamer.models.definitions.options import TableOptions
from streamer.models.definitions.settings import Settings

Updates = dict[str, Any]

CLEARED: Updates = {"consecutive_errors": 0, "last_error": None, "retries": 0, "retry_at": None, "strikes": 0}

FREE_RETRIES = 5
"""A passing error counts towards suspension only after so many tries."""

_LONGEST_WAIT_SECONDS = 60
_MOST_BACKOFF = 8


def backoff(interval: float | None, seconds: float, factor: int, *, is_in_the_way: bool = True) -> int:
    """It doubles while a refresh overruns its stretched interval, and ends when one fits the plain interval.

    It also ends when no other table has to wait for a worker, since it would then only make this one staler.
    """
    if not interval or seconds <= interval or not is_in_the_way:
        return 1
    return min(_MOST_BACKOFF, 2 * factor) if seconds > interval * factor else factor


def failed(
    table: StreamTable,
    settings: Settings,
    interval: float | None,
    now: datetime,
    *,
    is_passing: bool,
    is_scheduled: bool,
    jitter: float,
) -> Updates:
    """`jitter` is drawn from 0 to 1. Only the scheduler suspends a table: a user sees the error, and may try again."""
    wait = min(2 ** min(table.retries + 1, 10), _LONGEST_WAIT_SECONDS) * (0.5 + jitter)
    counts = not is_passing or table.retries >= FREE_RETRIES
    errors = table.consecutive_errors + counts
    changes: Updates = {
        "consecutive_errors": errors,
        "retries": table.retries + 1,
        "retry_at": now + timedelta(seconds=wait if is_passing else max(wait, interval or 0)),
    }
    if counts and is_scheduled and errors >= settings.max_consecutive_errors:
        changes["suspension"] = f"{errors} refreshes in a row failed"
    return changes


def cancelled(interval: float | None, now: datetime) -> Updates:
    return {"retry_at": now + timedelta(seconds=max(interval or 0, _LONGEST_WAIT_SECONDS))}


def ceiling_of(options: TableOptions, settings: Settings) -> int:
    return options.fuse_ceiling or settings.fuse_default_ceiling


def overloaded(table: StreamTable, why: str, interval: float | None, now: datetime) -> Updates:
    """The changes wait. The fuse blows once they have been over its ceiling for its sensitivity."""
    if table.strikes + 1 >= table.definition.options.fuse_sensitivity:
        return {"strikes": 0, "retry_at": None, "blown_at": now, "blow_reason": why}
    return {"strikes": table.strikes + 1, "retry_at": now + timedelta(seconds=interval or 1)}
