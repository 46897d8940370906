"""Where a stage gets an input's changes: from the table above, from the micro-batch, or from the feed."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame

from cdc import feed
from cdc.feed import CHANGE_TYPE, Changes
from cdc.stream import Batch
from checkpoints.delta_log import Head
from checkpoints.entries import live_rows
from operators.plan import WEIGHT, Apply
from streamer.queries.environment import as_plans_read
from streamer.refresh.engine import BROADCAST_BYTES, Materialised, SparkEngine, Table
from streamer.refresh.stored import Version
from streamer.refresh.writes import with_feed
from streamer.spark import jvm

# What waits in memory for the tables below. Past it, they read the feed.
_HANDED_BYTES = 4 * BROADCAST_BYTES
_USUAL_ROW_BYTES = 50


@dataclass(frozen=True)
class _Written:
    step: Apply
    changes: Materialised

    def feed(self) -> DataFrame:
        return with_feed(self.step, self.changes.rows()).where(f"{CHANGE_TYPE} IS NOT NULL")


class ChangeReader:
    """It serves one round of refreshes, and must be closed after it."""

    def __init__(self, batch: Batch | None) -> None:
        self._batch = batch
        self._handed: dict[tuple[str, int], _Written] = {}

    def table(self, version: Version, changes: Changes) -> Table:
        made = list(changes.commits or ())
        if len(made) == 1 and (written := self._handed.get((version.head.id, made[0]))):
            return Table(lambda: _signed(written.feed()), written.changes.size, is_changes=True)
        return Table(lambda: _signed(self._feed(version, changes)), changes.size, is_changes=True)

    def hand_down(self, head: Head, version: int, step: Apply, engine: SparkEngine) -> None:
        """Keep the changes that made a version, for the tables that read it."""
        self._handed[head.id, version] = _Written(step, engine.keep(step.relation))
        while sum(written.changes.size for written in self._handed.values()) > _HANDED_BYTES:
            jvm.release(self._handed.pop(next(iter(self._handed))).changes.checkpoint)

    def close(self) -> None:
        while self._handed:
            jvm.release(self._handed.popitem()[1].changes.checkpoint)

    def _feed(self, version: Version, changes: Changes) -> DataFrame:
        rows = self._batch.feed(version.head.id, changes.after, changes.through) if self._batch else None
        return feed.read_changes(version.log, version.head, changes) if rows is None else rows


def _signed(rows: DataFrame) -> DataFrame:
    return feed.signed(as_plans_read(rows), WEIGHT.name)


def changed_bytes(version: Version, changes: Changes) -> float:
    """The part of a table's bytes that the changed rows stand for. A small file is mostly its footer, so rows count."""
    rows = live_rows(version.files() or ())
    per_row = version.head.size / rows if rows else _USUAL_ROW_BYTES
    return changes.rows(per_row) * per_row
