"""Removes replays from the events of a table with no key, where applying one twice would duplicate a row.

The events come in one partition, so one below the highest position so far is a replay. But several can share a
position, as the rows of a COPY do, and may even be equal. So equal events are numbered within each *delivery*, an
unbroken run of the connector, and only the first with each number counts. Reads of an incremental snapshot are ignored.
"""

from __future__ import annotations

from pyspark.sql import DataFrame

from streamer.cdc.messages import positions
from streamer.cdc.messages.shape import Shape
from streamer.cdc.mirroring.progress import Progress

# Where a connector does not name its run, a pause this long within one log record is taken for a restart.
_PAUSE_NANOSECONDS = 1_000_000_000
# The skew allowed between the clocks of a connector and its database.
_SKEW_MS = 1000
_IS_REREAD = "snapshot <=> 'incremental'"
_IN_ORDER = "ORDER BY offset, half"


def judged(events: DataFrame, shape: Shape, progress: Progress) -> DataFrame:
    """The events, with whether each `counts`. They must reach back to `progress.look_back`."""
    earlier = f"OVER ({_IN_ORDER} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    pause = f"processed_at - lag(processed_at) OVER ({_IN_ORDER})"
    is_same_run = f"coalesce(run = lag(run) OVER ({_IN_ORDER}), {pause} <= {_PAUSE_NANOSECONDS})"
    # An older connector's clock has only milliseconds.
    is_later = f"({pause} > 0 OR ({pause} = 0 AND txn_order > lag(txn_order) OVER ({_IN_ORDER})))"
    goes_on = f"half > lag(half) OVER ({_IN_ORDER}) OR ({is_later} AND {is_same_run})"
    rows = events.where("op IN ('r', 'c', 'u', 'd', 't') AND fault IS NULL").where(f"NOT {_IS_REREAD}")
    rows = rows.selectExpr(
        "*",
        f"greatest(max(IF(op = 'r', NULL, position)) {earlier}, {positions.literal(progress.highest)}) AS highest",
        f"coalesce(({goes_on}) AND position >= lag(position) OVER ({_IN_ORDER}), FALSE) AS goes_on",
    )
    same = f"position, detail, op, to_json(struct({', '.join(shape.values)}))"
    rows = rows.selectExpr("*", f"count_if(NOT goes_on) OVER ({_IN_ORDER}) AS delivery")
    rows = rows.selectExpr("*", f"row_number() OVER (PARTITION BY {same}, delivery {_IN_ORDER}) AS copy")
    is_first = f"row_number() OVER (PARTITION BY {same}, copy {_IN_ORDER}) = 1"
    return rows.selectExpr("*", f"op = 'r' OR position.place = 0 OR (position >= highest AND {is_first}) AS counts")


def advanced(judged: DataFrame, progress: Progress, after: int) -> tuple[Progress, int | None]:
    """The progress past the events from an offset on, and the offset of the last truncate among them."""
    counted = "counts AND op <> 'r' AND position.place <> 0"
    ((top, replays, truncate),) = judged.selectExpr(
        f"max(IF({counted}, struct(position, -offset), NULL))",
        f"count_if(NOT counts AND half = 1 AND offset >= {after})",
        f"max(IF(counts AND op = 't' AND offset >= {after}, offset, NULL))",
    ).collect()
    progress = progress.changed(replayed=progress.replayed + replays)
    return progress.changed(highest=tuple(top[0]), look_back=-top[1]) if top else progress, truncate


def overlaps_until(reads: DataFrame) -> int:
    """The time up to which a change may be in a signalled snapshot and come again as an event. -1 with no reads.

    The connector goes on from where it paused, which is before the snapshot's view. That view is fixed by the time
    that the first row is read.
    """
    ((first,),) = reads.selectExpr("min(coalesce(processed_at DIV 1000000, committed_at, sent_at))").collect()
    return -1 if first is None else int(first) + _SKEW_MS


def reads_others(events: DataFrame, stored: DataFrame, shape: Shape) -> bool:
    """Whether an incremental snapshot has read a row that neither the mirror nor an event has."""
    row = f"to_json(struct({', '.join(shape.values)})) AS row"
    known = stored.selectExpr(row).union(events.where(f"NOT {_IS_REREAD}").selectExpr(row))
    return not events.where(_IS_REREAD).selectExpr(row).join(known, "row", "left_anti").isEmpty()


def signed(events: DataFrame, shape: Shape, weight: str) -> DataFrame:
    return events.where("op IN ('r', 'c', 'u', 'd')").selectExpr(*shape.named(), f"IF(op = 'd', -1, 1) AS {weight}")
