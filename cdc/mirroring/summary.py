"""What one pass over a batch's events tells, and what that does to a mirror's progress."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdc.kafka.broker import Offsets
from cdc.messages import positions
from cdc.messages.positions import NOWHERE, Position
from cdc.mirroring.progress import Progress, Snapshots

FIRST_MARKS, LAST_MARKS = "('first', 'first_in_data_collection')", "('last', 'last_in_data_collection')"

_RUNNING = f"op = 'r' AND (snapshot = 'true' OR snapshot IN {FIRST_MARKS})"
_COMMON = {
    "events": "count_if(op NOT IN ('x', 'm') AND half = 1)",
    "reads": "count_if(op = 'r')",
    "removals": "count_if(op IN ('d', 'x'))",
    "truncates": "count_if(op = 't')",
    "placeholders": "count(lacking)",
    "in_transactions": "count(txn)",
    "starts": f"count_if(op = 'r' AND snapshot IN {FIRST_MARKS})",
    "running_at": f"max(IF({_RUNNING}, sent_at, -1))",
    "running_offset": f"max(IF({_RUNNING}, offset, -1))",
    "ended_at": f"max(IF({_RUNNING}, -1, sent_at))",
    "ended_offset": f"max(IF({_RUNNING}, -1, offset))",
    "last_delete": "max(IF(op = 'd', offset, NULL))",
    "committed_at": "max(coalesce(committed_at, sent_at))",
    "lowest_commit": "min(IF(op = 'x', NULL, position.commit))",
    "lowest_place": "min(IF(op = 'x', NULL, position.place))",
    "fault_offset": "min(IF(fault IS NULL, NULL, offset))",
    "faults": "count_if(fault IS NOT NULL AND half = 1)",
}


@dataclass(frozen=True)
class Truncate:
    position: Position
    sent_at: int
    partition: int
    offset: int

    @property
    def covers(self) -> str:
        """SQL that is true of the events that it came after."""
        own, place = positions.literal(self.position), self.position[1]
        is_lower = f"IF(op = 'r', position.place < {place}, position < {own})"
        is_earlier = f"IF(partition = {self.partition}, offset < {self.offset}, sent_at < {self.sent_at})"
        return f"IF(position.place = 0 OR {place} = 0 OR position = {own}, {is_earlier}, {is_lower})"


class Summary:
    """All its aggregates are of numbers, so Spark need not sort for them."""

    def __init__(self, events: DataFrame) -> None:
        measures = [F.expr(f"{value} AS {name}") for name, value in _COMMON.items()]
        self._events = events
        self._parts = {row["partition"]: row for row in events.groupBy("partition").agg(*measures).collect()}

    def total(self, name: str) -> int:
        return sum(int(row[name]) for row in self._parts.values())

    def _all(self, name: str) -> dict[int, Any]:
        return {partition: row[name] for partition, row in self._parts.items() if row[name] is not None}

    @property
    def first_faults(self) -> Offsets:
        return self._all("fault_offset")

    def may_revive(self, progress: Progress) -> bool:
        """Whether an event may be older than a delete that the mirror has applied."""
        lowest = min(self._all("lowest_commit").values(), default=0), min(self._all("lowest_place").values(), default=0)
        is_known = progress.last_gone != NOWHERE
        return is_known and (bool(self.total("reads")) or lowest <= progress.last_gone[:2])

    def truncate(self, progress: Progress) -> Truncate | None:
        """The last one, unless the mirror has applied it."""
        if not self.total("truncates"):
            return None
        rows = self._events.where("op = 't'").select("position", "sent_at", "partition", "offset")
        position, *place = rows.orderBy(*(F.desc(name) for name in ("position", "sent_at", "offset"))).take(1)[0]
        found = Truncate(tuple(position), *place)
        return found if found.position == NOWHERE or found.position > progress.truncated_at else None

    def advance(self, progress: Progress, offsets: Offsets, ends: Offsets, *, is_keyed: bool) -> Progress:
        """The progress once these events, which run up to `offsets`, are applied. `ends` are the topic's own."""
        if progress.collection is None and self.total("in_transactions"):
            named = self._events.where("collection IS NOT NULL").select("collection").take(1)
            progress = progress.changed(collection=named[0][0] if named else "")
        return progress.changed(
            offsets=progress.offsets | offsets,
            last_deletes=progress.last_deletes | {p: n + 1 for p, n in self._all("last_delete").items()},
            committed_at=max([*self._all("committed_at").values(), progress.committed_at or 0]) or None,
            events=progress.events + self.total("events"),
            snapshots=self._snapshots(progress, progress.offsets | offsets, ends, is_keyed),
        )

    def _snapshots(self, progress: Progress, offsets: Offsets, ends: Offsets, is_keyed: bool) -> Snapshots:
        old = progress.snapshots
        running_at = max([old.running_at, *self._all("running_at").values()])
        ended_at = max([old.ended_at, *self._all("ended_at").values()])
        if len(ends) == 1 and self._parts:
            # In one partition, offsets give the order exactly.
            (part,) = self._parts.values()
            running_at, ended_at = (
                (ended_at + 1, ended_at) if part.running_offset > part.ended_offset else (-1, ended_at)
            )
        is_again = bool(self.total("reads")) and not is_keyed and progress.events > 0 and not old.is_loading
        is_loading = old.is_loading or is_again or (progress.events == 0 and bool(self.total("reads")))
        starts = 2 if is_again else old.starts + self.total("starts") if is_loading else 0
        reach = (old.ends or ends) if is_loading and running_at <= ended_at else None
        if reach is not None and starts < 2 and (len(ends) == 1 or has_reached(offsets, reach)):
            return Snapshots(running_at=running_at, ended_at=ended_at)
        return Snapshots(is_loading=is_loading, starts=starts, running_at=running_at, ended_at=ended_at, ends=reach)


def has_reached(offsets: Offsets, ends: Offsets) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in ends.items())
