"""Finding the latest whole snapshot among the events that a topic still has."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdc.faults import Fault
from cdc.kafka.broker import Extent, Offsets
from cdc.mirroring.summary import FIRST_MARKS, LAST_MARKS

_HINT = (
    "Have the connector take a snapshot of the whole table, by deleting its offsets or, for a table with a key, with a "
    "blocking snapshot signal. Resync when that has ended. An incremental one has no marked start, and will not do."
)
_FLATTENED = " Flattened records show a snapshot only under add.fields=op,source.snapshot."


@dataclass(frozen=True)
class Snapshot:
    reads: DataFrame
    ends: Offsets
    """Where the events after it begin."""
    taken_at: int


def latest(events: DataFrame, topic: str, extent: Extent, heard_at: int, *, is_flattened: bool) -> Snapshot:
    """`heard_at` is the time of the connector's last message in any topic."""
    # One producer sends them all, so its clock orders the partitions.
    time = "sent_at" if len(extent.end) > 1 else "0L"
    rows = events.selectExpr(
        "*",
        f"struct({time} AS time, coalesce(snapshot IN {LAST_MARKS}, FALSE) AND {time} > 0 AS is_last, offset) AS order",
    )

    def last(condition: str) -> tuple[str, str] | None:
        found = rows.where(condition).selectExpr("max(struct(order, snapshot))").collect()[0][0]
        return found and (
            f"named_struct('time', {found[0][0]}L, 'is_last', {found[0][1]}, 'offset', {found[0][2]}L)",
            found[1],
        )

    end = last("op = 'r'")
    # If a snapshot's first table has one row, that is marked first and never last. Only a later message tells.
    is_lone = end and end[1] == "first" and rows.where(f"op = 'r' AND sent_at >= {heard_at}").isEmpty()
    if end is None or (end[1] in ("true", "first", "first_in_data_collection") and not is_lone):
        raise Fault(
            "NO_SNAPSHOT", f"The topic {topic} has no snapshot that has ended.", _HINT + _FLATTENED * is_flattened
        )
    is_other = f"op IN ('c', 'u', 'd', 't') OR snapshot IN {LAST_MARKS}"
    start = last(f"(order < {end[0]} AND ({is_other})) OR (order <= {end[0]} AND snapshot IN {FIRST_MARKS})")
    within = f"op = 'r' AND order <= {end[0]}"
    if start and start[1] in ("first", "first_in_data_collection"):
        within += f" AND (order >= {start[0]} OR (order.time > 0 AND order.time = {start[0]}.time))"
    elif start:
        within += f" AND order > {start[0]}"
    reads = rows.where(within)
    count, taken_at = reads.selectExpr("count(1)", "min(coalesce(committed_at, sent_at))").collect()[0]
    if start is None and count > 1 and any(extent.first.values()):
        raise Fault("NO_SNAPSHOT", f"The start of the last snapshot in {topic} has been deleted.", _HINT)
    passed = rows.where(f"({within}) OR order < {end[0]} AND NOT (order.time > 0 AND order.time = {end[0]}.time)")
    ends = {partition: offset + 1 for partition, offset in passed.groupBy("partition").agg(F.max("offset")).collect()}
    return Snapshot(reads.drop("order"), extent.first | ends, taken_at)
