"""Finds snapshots in a topic: where a new one begins in a batch, and which reads make up the latest complete one.

A snapshot sends no deletes, so a mirror has to replace its rows with it, and must know that it has all of it. Debezium
marks the first and last reads, but not always, and retention may have deleted the start. So the bounds are also
inferred from the events around the reads, and from what the connector sent to other topics.
"""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from streamer.cdc.faults import Fault
from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.mirroring.progress import Progress
from streamer.cdc.mirroring.summary import FIRST_MARKS, LAST_MARKS, Summary

_HINT = (
    "Have the connector take a snapshot of the whole table, by deleting its offsets or with a blocking snapshot "
    "signal. An incremental one has no marked start, and will not do."
)
_FLATTENED = " Flattened records show a snapshot only under add.fields=op,source.snapshot."
_OPENINGS = ("first", "first_in_data_collection")


@dataclass(frozen=True)
class Stretch:
    """A range of a topic to search for a snapshot, with what is known of its connector. Times are Kafka's."""

    topic: str
    first: Offsets
    has_start: bool
    """Whether the range is known not to begin in the middle of a snapshot."""
    heard_at: int = -1
    """When its connector last sent anything, to any topic."""
    streaming_at: int = -1
    """When it last showed that it had ended its snapshot."""
    is_flattened: bool = False
    is_vouched_for: bool = False
    """Whether a user has said that its last snapshot is whole, even if that is one row with nothing before it."""


@dataclass(frozen=True)
class Snapshot:
    """Where a complete snapshot lies in a topic, and when it was taken."""

    ranges: list[tuple[int, int, int]]
    """Its reads: a partition, the first offset and the last."""
    ends: Offsets
    """Where the events after it begin."""
    origins: list[int]
    taken_at: int
    ended_at: int
    place: int
    is_anew: bool
    """Whether the connector took it on starting with no offsets, so that no signal can have filtered its rows."""
    has_opening: bool

    def repeats(self, progress: Progress) -> bool:
        """Whether it only replays reads that the mirror has applied. Format 1 did not record their position."""
        is_same = self.place == progress.snapshots.place != 0 or not progress.origins
        is_old = self.taken_at <= (progress.committed_at or -1) and not progress.snapshots.is_loading
        return is_same and is_old and not self.has_opening


def next_start(events: DataFrame, summary: Summary, progress: Progress, after: Offsets) -> Offsets | None:
    """Where a snapshot begins that follows another one of its table, or a change to it."""
    order, state = "offset" if len(after) == 1 else "sent_at", progress.snapshots
    ended, reads = summary.each(f"first_end_{order}", min, "origin"), summary.each(f"last_read_{order}", max, "origin")
    if progress.events and (not state.is_loading or state.ends):
        known = [origin for origin in reads if origin in progress.origins or not progress.origins]
        ended |= dict.fromkeys(known, -1 if len(after) == 1 else state.ended_at)
    floor = max(state.read_through, *(offset - 1 for offset in after.values())) if len(after) == 1 else -1
    bounds = {origin: max(end, floor) for origin, end in ended.items() if reads.get(origin, -1) > max(end, floor)}
    if not bounds:
        return None
    # A read of the last snapshot may be sent twice. Where that one's place is not known, its time tells.
    is_other = f"position.place <> {state.place}" if state.place else f"committed_at > {progress.committed_at or 0}"
    is_new = f"snapshot IN {FIRST_MARKS} OR position.place = 0 OR {is_other}"
    is_marked = f"snapshot <> 'false' AND ({is_new})" if progress.key else "TRUE"
    is_later = " OR ".join(f"(origin = {origin}L AND {order} > {bound})" for origin, bound in bounds.items())
    first = events.where(f"op = 'r' AND {is_marked} AND ({is_later})").agg(F.min(order)).collect()[0][0]
    if first is None:
        return None
    later = events.where(f"{order} > {first} OR ({order} = {first} AND op = 'r')")
    return dict(map(tuple, later.groupBy("partition").agg(F.min("offset")).collect()))


def latest(outline: DataFrame, stretch: Stretch) -> Snapshot:
    """The latest complete snapshot of each table in the topic, taken together. Raises `Fault` if there is none."""
    # One producer sends them all, so its clock orders the partitions.
    time = "sent_at" if len(stretch.first) > 1 else "0L"
    is_last = f"coalesce(snapshot IN {LAST_MARKS}, FALSE) AND {time} > 0"
    rows = outline.selectExpr("*", f"struct({time} AS time, {is_last} AS is_last, offset) AS order")
    origins = sorted(row[0] for row in rows.where("op = 'r'").select("origin").distinct().collect())
    if not origins:
        raise _unended(stretch)
    per_origin = [rows if len(origins) == 1 else rows.where(rows.origin == origin) for origin in origins]
    bounds = [_bounds(each, stretch) for each in per_origin]
    within = " OR ".join(f"(origin = {o}L AND {test})" for o, (test, _, _) in zip(origins, bounds, strict=True))
    measures = (
        "min(offset)",
        "max(offset)",
        "min(coalesce(committed_at, sent_at))",
        "max(sent_at)",
        "max(position.place)",
    )
    groups = rows.where(within).groupBy("partition", "origin")
    parts = groups.agg(*map(F.expr, [*measures, "bool_and(is_anew)", f"count_if(snapshot IN {FIRST_MARKS})"])).collect()
    test, end, _ = min(bounds, key=lambda bound: bound[2])
    passed = rows.where(f"({test}) OR order < {end} AND NOT (order.time > 0 AND order.time = {end}.time)")
    ends = {partition: offset + 1 for partition, offset in passed.groupBy("partition").agg(F.max("offset")).collect()}
    return Snapshot(
        [(part[0], part[2], part[3]) for part in parts],
        stretch.first | ends,
        origins,
        min(part[4] for part in parts),
        max(part[5] for part in parts),
        max(part[6] for part in parts),
        all(part[7] for part in parts),
        any(part[8] for part in parts),
    )


def _bounds(rows: DataFrame, stretch: Stretch) -> tuple[str, str, tuple[int, ...]]:
    """For one table's last snapshot: SQL that selects its reads, and its end both as SQL and as a sort key."""

    def last(condition: str) -> tuple[str, str, int, tuple[int, ...]] | None:
        if (found := rows.where(condition).selectExpr("max(struct(order, snapshot, sent_at))").collect()[0][0]) is None:
            return None
        time, is_last, offset = order = tuple(found[0])
        return f"named_struct('time', {time}L, 'is_last', {is_last}, 'offset', {offset}L)", found[1], found[2], order

    found = last("op = 'r'")
    assert found is not None
    end, mark, sent_at, order = found
    is_change = "op IN ('c', 'u', 'd', 't')"
    followed = rows.where(f"order > {end} AND {is_change}")
    if mark in ("true", *_OPENINGS) and not _has_passed(rows, followed, stretch, mark, sent_at):
        raise _unended(stretch)
    is_earlier = f"order < {end} AND ({is_change} OR snapshot IN {LAST_MARKS})"
    start = last(f"({is_earlier}) OR (order <= {end} AND snapshot IN {FIRST_MARKS})")
    within = f"op = 'r' AND order <= {end}"
    if start and start[1] in _OPENINGS:
        within += f" AND (order >= {start[0]} OR (order.time > 0 AND order.time = {start[0]}.time))"
    elif start:
        within += f" AND order > {start[0]}"
    elif not stretch.has_start and not (stretch.is_vouched_for and rows.where(within).count() == 1):
        raise Fault("NO_SNAPSHOT", f"The start of the last snapshot in {stretch.topic} has been deleted.", _HINT)
    return within, end, order


def _has_passed(rows: DataFrame, followed: DataFrame, stretch: Stretch, mark: str, sent_at: int) -> bool:
    """Whether a snapshot has ended though its last read does not say so.

    If its first table has one row, that is marked first and never last. Debezium 1.x marks neither end of a table.
    Where a start is marked and more rows follow, the end would be too, so that snapshot was cut off.
    """
    if mark != "first" and not rows.where(f"snapshot IN {FIRST_MARKS}").isEmpty():
        return False
    return (stretch.heard_at if mark == "first" else stretch.streaming_at) > sent_at or not followed.isEmpty()


def _unended(stretch: Stretch) -> Fault:
    message = f"The topic {stretch.topic} has no snapshot that has ended."
    return Fault("NO_SNAPSHOT", message, _HINT + _FLATTENED * stretch.is_flattened)
