"""Checks for signs that a mirror has diverged from its source, such as a failover, a duplicate key or a lost event.

Each costs a Spark job, so it runs only after a cheaper test has raised a suspicion.
"""

from __future__ import annotations

from collections.abc import Callable

from pyspark.sql import DataFrame, Row

from streamer.cdc.faults import NEW_SNAPSHOT, Fault, message_at
from streamer.cdc.messages import images, positions
from streamer.cdc.messages.shape import Shape, is_hidden
from streamer.cdc.mirroring.keyed import HAS_ROW, STORED, History
from streamer.cdc.mirroring.progress import Progress, Top
from streamer.cdc.mirroring.summary import IS_LIVE


def check_order(events: DataFrame, progress: Progress, topic: str) -> None:
    """Raise if the log position went back for a new event: one later in time, or from another server."""
    names = "partition", "origin", "offset", "position", "committed_at", "server"
    rows = events.where(IS_LIVE).select(*names)
    if progress.tops:
        rows = rows.union(events.sparkSession.sql(f"VALUES {', '.join(map(_as_row, progress.tops))}"))
    earlier = "OVER (PARTITION BY partition, origin ORDER BY offset ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    rows = rows.selectExpr(
        "*", f"max(struct(position, server)) {earlier} AS top", f"max(committed_at) {earlier} AS latest"
    )
    is_new = "committed_at > latest OR (server <> top.server AND NOT coalesce(committed_at < latest, FALSE))"
    for found in _first(rows.where(f"position < top.position AND ({is_new})")):
        message = (
            f"The event at {_place(topic, found)} is new, and its position in the log is lower than earlier ones: "
            "the database has failed over, or was restored."
        )
        raise Fault("POSITION_WENT_BACK", message, NEW_SNAPSHOT)


def check_one_log(judged: DataFrame, progress: Progress, topic: str) -> None:
    """Raise if a keyless topic mixes the logs of several databases.

    A keyless mirror judges replays by one highest position. An event below that must be a replay in its own table too.
    """
    earlier = "OVER (PARTITION BY origin ORDER BY offset ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    tops = [f"IF(origin = {top.origin}L, {positions.literal(top.position)}, NULL)" for top in progress.tops]
    highest = f"greatest(max(position) {earlier}, {', '.join([*tops, positions.literal(positions.NOWHERE)])})"
    for found in _first(judged.selectExpr("*", f"{highest} AS top").where("NOT counts AND position > top")):
        message = f"The event at {_place(topic, found)} is of another database's log, and the table has no key."
        raise Fault("KEY_NEEDED", message, "Give each database a topic of its own, or the messages a key.")


def unclashed(
    events: DataFrame,
    history: History,
    old_rows: Callable[[], DataFrame],
    topic: str,
    *,
    is_first_load: bool,
) -> DataFrame | None:
    """Raise if two rows share a key, unless they do so only within one statement.

    Under a deferrable key, a key's new row may come before the delete of its old one. The result is then the events
    with each such pair merged into one update. It is None if nothing clashes. With `is_first_load`, the stored rows
    belong to the snapshot that is under way.
    """
    window = f"OVER ({history.order})"
    lines = history.judged(events).where("counts").selectExpr("*", f"{_text(history.shape)} AS own")
    lines = lines.selectExpr(
        "*",
        f"lag(struct(op, own, position, origin)) {window} AS below",
        f"lead(struct(op, offset, position)) {window} AS next",
    )
    # In a compacted topic, the delete between two inserts may be gone.
    inserts = (
        f"op = 'c' AND position.place <> 0 AND {history.is_later('below.op')} AND {not history.progress.is_compacted}"
    )
    is_twice = "below.op = 'r' AND (position = below.position OR origin <> below.origin)"
    in_one = f"IF(below.op = '{STORED}', {is_first_load}, {is_twice})"
    reads = f"op = 'r' AND snapshot <> 'false' AND position.place <> 0 AND own <> below.own AND {in_one}"
    clashes = lines.where(f"below.{HAS_ROW} AND (({inserts}) OR ({reads}))")
    if clashes.isEmpty():
        return None
    taken = old_rows().selectExpr(
        "partition AS its_partition", "offset AS its_offset", f"{_text(history.shape)} AS its_row"
    )
    is_next = (taken.its_partition == clashes.partition) & (taken.its_offset == clashes["next.offset"])
    clashes = clashes.join(taken, is_next, "left")
    for found in _first(clashes.where("NOT coalesce(op = 'c' AND its_row = below.own, FALSE)")):
        message = (
            f"The event at {_place(topic, found)} brings a row whose key another row has. Either "
            f"({', '.join(history.shape.key)}) is not unique, or a delete or a TRUNCATE was not sent."
        )
        raise Fault("KEY_NOT_UNIQUE", message, f"Check key=, and set skipped.operations=none. {NEW_SNAPSHOT}")
    # The update is placed just past the delete, so that a replay of the delete does not count.
    past = "named_struct('commit', next.position.commit, 'place', next.position.place, 'row', next.position.row + 1)"
    overrides = {"op": "'u'", "offset": "next.offset", "position": past}
    updates = clashes.selectExpr(*(f"{overrides.get(name, name)} AS {name}" for name in events.columns))
    each = "offset, 'c' AS op", "next.offset, 'd' AS op", "next.offset + 1 AS offset, 'x' AS op"
    parts = f"explode(array({', '.join(f'struct({fields})' for fields in each)})) AS taken"
    gone = clashes.selectExpr("partition", parts).select("partition", "taken.*")
    return events.join(gone, ["partition", "offset", "op"], "left_anti").unionByName(updates).select(*events.columns)


def check_old_rows(events: DataFrame, history: History, topic: str) -> None:
    """Raise if an update's old row differs from the mirror's. If one row changed unseen, others may have too."""
    for found in _first(history.compared(events).where("differs IS NOT NULL"), "differs"):
        message = (
            f"The old row of the event at {_place(topic, found)} has another "
            f"{images.compared(history.shape)[found['differs']].name} than the mirror. Events are missing, a migration "
            f"or a fill has changed rows, or ({', '.join(history.shape.key)}) is not unique."
        )
        raise Fault("ROW_DIFFERS", message, NEW_SNAPSHOT)


def _as_row(top: Top) -> str:
    numbers = (f"CAST({'NULL' if number is None else number} AS BIGINT)" for number in (top.committed_at, top.server))
    return f"({top.partition}, {top.origin}L, -1L, {positions.literal(top.position)}, {', '.join(numbers)})"


def _text(shape: Shape) -> str:
    """A row's shown columns, as text that tells NULL from every value."""
    shown = (value for value, name in zip(shape.values, shape.schema.names, strict=True) if not is_hidden(name))
    return f"to_json(array({', '.join(f'CAST({value} AS STRING)' for value in shown)}))"


def _first(events: DataFrame, *more: str) -> list[Row]:
    return events.select("partition", "offset", *more).orderBy("offset").take(1)


def _place(topic: str, event: Row) -> str:
    return message_at(topic, event["partition"], event["offset"])
