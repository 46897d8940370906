"""One aggregation over a batch's events. It advances the mirror's progress, and tells which costlier checks to run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.messages import positions
from streamer.cdc.messages.positions import NOWHERE, Position
from streamer.cdc.mirroring.progress import Progress, Snapshots, Top

FIRST_MARKS, LAST_MARKS = "('first', 'first_in_data_collection')", "('last', 'last_in_data_collection')"
IS_LIVE = "op IN ('c', 'u', 'd', 't', 'o') AND position.place <> 0 AND NOT snapshot <=> 'incremental'"
"""Whether an event is a change with a position."""

_MOST_TOPS = 500
_LIVE_OFFSET = f"IF({IS_LIVE}, offset, NULL)"
_ENDS = f"op IN ('c', 'u', 'd', 't') OR snapshot IN {LAST_MARKS}"
IS_RUNNING = f"op = 'r' AND (snapshot = 'true' OR snapshot IN {FIRST_MARKS})"
_COMMON = {
    "events": "count_if(op NOT IN ('x', 'm') AND half = 1)",
    "messages": "count_if(half = 1)",
    "unforeseen": "count_if(NOT is_foreseen)",
    "outdated": "count_if(op = 'o' AND half = 1)",
    "rereads": "count_if(snapshot = 'incremental')",
    "reads": "count_if(op = 'r')",
    "read_place": "max(IF(op = 'r', position.place, NULL))",
    "last_read_offset": "max(IF(op = 'r', offset, NULL))",
    "last_read_sent_at": "max(IF(op = 'r', sent_at, NULL))",
    "first_end_offset": f"min(IF({_ENDS}, offset, NULL))",
    "first_end_sent_at": f"min(IF({_ENDS}, sent_at, NULL))",
    "last_sent_at": "max(sent_at)",
    "unkeyed_offset": "min(IF(op IN ('r', 'c', 'u', 'd') AND NOT has_key AND fault IS NULL, offset, NULL))",
    **{f"first_{part}": f"min_by(position.{part}, {_LIVE_OFFSET})" for part in ("commit", "place")},
    **{f"last_{part}": f"max_by(position.{part}, {_LIVE_OFFSET})" for part in ("commit", "place", "row")},
    **{f"most_{part}": f"max(IF({IS_LIVE}, position.{part}, NULL))" for part in ("commit", "place")},
    "server": f"max_by(server, {_LIVE_OFFSET})",
    "first_change": f"min(IF({IS_LIVE}, committed_at, NULL))",
    "last_change": f"max(IF({IS_LIVE}, committed_at, NULL))",
    "removals": "count_if(op IN ('d', 'x'))",
    "truncates": "count_if(op = 't')",
    "truncate_offset": "min(IF(op = 't', offset, NULL))",
    "placeholders": "count(lacking)",
    "images": "count(image)",
    "in_transactions": "count(txn)",
    "starts": f"count_if(op = 'r' AND snapshot IN {FIRST_MARKS})",
    "running_at": f"max(IF({IS_RUNNING}, sent_at, -1))",
    "running_offset": f"max(IF({IS_RUNNING}, offset, -1))",
    "ended_at": f"max(IF({IS_RUNNING}, -1, sent_at))",
    "ended_offset": f"max(IF({IS_RUNNING}, -1, offset))",
    "last_delete": "max(IF(op = 'd', offset, NULL))",
    "committed_at": "max(coalesce(committed_at, sent_at))",
    "lowest_commit": "min(IF(op = 'x', NULL, position.commit))",
    "lowest_place": "min(IF(op = 'x', NULL, position.place))",
    "fault_offset": "min(IF(fault IS NULL, NULL, offset))",
    "faults": "count_if(fault IS NOT NULL AND half = 1)",
}


@dataclass(frozen=True)
class Truncate:
    """A TRUNCATE event: its position in the log, and its place in Kafka."""

    position: Position
    sent_at: int
    partition: int
    offset: int

    @property
    def covers(self) -> str:
        """SQL that is true of the events before the truncate, which it undoes."""
        position, place = positions.literal(self.position), self.position[1]
        is_lower = f"IF(op = 'r', position.place < {place}, position < {position})"
        is_earlier = f"IF(partition = {self.partition}, offset < {self.offset}, sent_at < {self.sent_at})"
        return f"IF(position.place = 0 OR {place} = 0 OR position = {position}, {is_earlier}, {is_lower})"


class Summary:
    """A batch's measures, by partition and source table. All are numeric, so Spark needs no sort to aggregate them."""

    def __init__(self, events: DataFrame) -> None:
        measures = [F.expr(f"{value} AS {name}") for name, value in _COMMON.items()]
        self._events = events
        self._parts = events.groupBy("partition", "origin").agg(*measures).collect()

    def total(self, name: str) -> int:
        return sum(int(row[name]) for row in self._parts)

    def all(self, name: str) -> list[Any]:
        return [row[name] for row in self._parts if row[name] is not None]

    def each(self, name: str, pick: Callable[[Iterable[int]], int] = min, by: str = "partition") -> dict[int, int]:
        """The least of a measure, or another pick, in each partition or origin."""
        rows = sorted((row for row in self._parts if row[name] is not None), key=lambda row: row[by])
        return {group: pick(row[name] for row in members) for group, members in groupby(rows, lambda row: row[by])}

    @property
    def origins(self) -> list[int]:
        return sorted({row["origin"] for row in self._parts if row["events"] > row["faults"]})

    def may_step_back(self, progress: Progress) -> bool:
        tops = {(top.partition, top.origin): top.position[:2] for top in progress.tops}
        return any(
            (row.first_commit, row.first_place) < tops.get((row.partition, row.origin), (0, 0))
            or (row.last_commit < row.most_commit if row.most_commit else row.last_place < row.most_place)
            for row in self._parts
            if row.last_place
        )

    def may_revive(self, progress: Progress) -> bool:
        """Whether an event may be older than a delete that the mirror has applied."""
        lowest = min(self.all("lowest_commit"), default=0), min(self.all("lowest_place"), default=0)
        is_known = progress.last_gone != NOWHERE
        return is_known and (bool(self.total("reads")) or lowest <= progress.last_gone[:2])

    def truncate(self, progress: Progress) -> Truncate | None:
        """The batch's last truncate, unless the mirror has already applied it."""
        if not self.total("truncates"):
            return None
        rows = self._events.where("op = 't'").select("position", "sent_at", "partition", "offset")
        position, *place = rows.orderBy(*(F.desc(name) for name in ("position", "sent_at", "offset"))).take(1)[0]
        found = Truncate(tuple(position), *place)
        return found if found.position == NOWHERE or found.position > progress.truncated_at else None

    def advance(self, progress: Progress, offsets: Offsets, ends: Offsets) -> Progress:
        """The progress once these events, which run up to `offsets`, are applied. `ends` are the topic's own."""
        if progress.collection is None and self.total("in_transactions"):
            named = self._events.where("collection IS NOT NULL").select("collection").take(1)
            progress = progress.changed(collection=named[0][0] if named else "")
        return progress.changed(
            offsets=progress.offsets | offsets,
            last_deletes=progress.last_deletes | {p: n + 1 for p, n in self.each("last_delete", max).items()},
            committed_at=max([*self.all("committed_at"), progress.committed_at or 0]) or None,
            events=progress.events + self.total("events"),
            replayed=progress.replayed + self.total("outdated"),
            snapshots=self._snapshots(progress, progress.offsets | offsets, ends),
            origins=tuple(dict.fromkeys([*progress.origins, *self.origins])),
            tops=self._tops(progress),
        )

    def _tops(self, progress: Progress) -> tuple[Top, ...]:
        tops = {(top.partition, top.origin): top for top in progress.tops}
        for row in (row for row in self._parts if row.last_place):
            reached = {"position": (row.last_commit, row.last_place, row.last_row), "server": row.server}
            new = Top(partition=row.partition, origin=row.origin, committed_at=row.last_change, **reached)
            both = tops.pop((row.partition, row.origin), new), new
            latest = max((top.committed_at for top in both if top.committed_at is not None), default=None)
            higher = max(reversed(both), key=lambda top: top.position)
            tops[row.partition, row.origin] = higher.model_copy(update={"committed_at": latest})
        return tuple(tops.values())[-_MOST_TOPS:]

    def _snapshots(self, progress: Progress, offsets: Offsets, ends: Offsets) -> Snapshots:
        old = progress.snapshots
        running_at = max([old.running_at, *self.all("running_at")])
        ended_at = max([old.ended_at, *self.all("ended_at")])
        if len(ends) == 1 and self._parts:
            # In one partition, offsets give the order exactly.
            is_running = max(self.all("running_offset")) > max(self.all("ended_offset"))
            running_at = ended_at + 1 if is_running else -1
        read = self.each("last_read_offset", by="origin").keys()
        is_first = bool(read - set(progress.origins)) and (progress.events == 0 or bool(progress.origins))
        is_loading, starts = old.is_loading or is_first, 0
        if is_loading:
            known = progress.origins or self.origins
            counts = self.each("starts", sum, "origin").items()
            starts = max([old.starts, *(count + old.starts * (origin in known) for origin, count in counts)])
        reach = (old.ends or ends) if is_loading and running_at <= ended_at else None
        if reach is not None and starts < 2 and (len(ends) == 1 or has_reached(offsets, reach)):
            is_loading, starts, reach = False, 0, None
        place = max([old.place, *self.all("read_place")])
        seen = {"running_at": running_at, "ended_at": ended_at, "place": place}
        return old.model_copy(update=seen | {"is_loading": is_loading, "starts": starts, "ends": reach})


def has_reached(offsets: Offsets, ends: Offsets) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in ends.items())
