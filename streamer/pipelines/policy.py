"""Which tables are to be refreshed now. Pure: the caller gives the time."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from checkpoints.frontier import REPEAT_FRONTIER_AFTER, Cut
from streamer.catalog.records import StreamTable

_LONGEST_RETRY_SECONDS = 60


def is_due(table: StreamTable, interval: int, now: datetime, *, batch_interval: int = 0) -> bool:
    """Whether a table's time has come. One whose schedule is that of the batches takes every batch."""
    if table.attempted_at is None:
        return True
    waited = (now - table.attempted_at).total_seconds()
    if table.consecutive_errors:
        return waited >= min(2 ** min(table.consecutive_errors, 10), _LONGEST_RETRY_SECONDS)
    return waited >= interval or interval <= batch_interval


def has_work(table: StreamTable, ancestors: Iterable[StreamTable], cut: Cut, now: datetime) -> bool:
    """Whether a refresh could do anything. `cut` has the table's base sources, and no others."""
    frontier = table.frontier
    if frontier is None or not frontier.is_populated or table.consecutive_errors:
        return True
    if frontier.is_volatile or table.binding.moves_alone or now - frontier.evaluated_at >= REPEAT_FRONTIER_AFTER:
        return True
    # An ancestor also moves with the clock, a rebuild or a new query, none of which shows in the cut.
    for ancestor in ancestors:
        has_moved = ancestor.frontier and table.attempted_at and ancestor.frontier.evaluated_at > table.attempted_at
        if has_moved or ancestor.binding.moves_alone:
            return True
    return any(version > frontier.cut.get(source, -1) for source, version in cut.items())
