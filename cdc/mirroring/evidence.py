"""What events show of a mirror that cannot follow them. Each check is made only where a cheaper one has found cause."""

from __future__ import annotations

from collections.abc import Callable

from pyspark.sql import DataFrame, Row
from pyspark.sql import types as T

from cdc.faults import NEW_SNAPSHOT, Fault
from cdc.messages import positions
from cdc.messages.placeholders import is_placeholder
from cdc.messages.shape import HELD, Shape, field_of, value_type
from cdc.mirroring.keyed import HAS_ROW, STORED, History
from cdc.mirroring.progress import Progress, Top
from cdc.mirroring.summary import IS_LIVE

# PostgreSQL stores values apart once a row is longer than this, and the longest first.
_ROW_BYTES, _ITEM_BYTES = 2000, 16


def check_order(events: DataFrame, progress: Progress, topic: str) -> None:
    """An event that steps back must be a replay: no later than those before it, and not another server's."""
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
    """With no key, one highest position stands for all tables. An event below it must be a replay in its own too."""
    earlier = "OVER (PARTITION BY origin ORDER BY offset ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    tops = [f"IF(origin = {top.origin}L, {positions.literal(top.position)}, NULL)" for top in progress.tops]
    own = f"greatest(max(position) {earlier}, {', '.join([*tops, positions.literal(positions.NOWHERE)])})"
    for found in _first(judged.selectExpr("*", f"{own} AS top").where("NOT counts AND position > top")):
        message = f"The event at {_place(topic, found)} is of another database's log, and the table has no key."
        raise Fault("KEY_NEEDED", message, "Give each database a topic of its own, or the messages a key.")


def unclashed(
    events: DataFrame,
    history: History,
    progress: Progress,
    old_rows: Callable[[], DataFrame],
    topic: str,
    *,
    is_first_load: bool,
) -> DataFrame | None:
    """Raise if two rows have one key. Gives other events where that lasts only within a statement.

    Under a deferrable key, a key's new row may come before the delete of its old one. The two are then one update.
    `progress` is where the events lead. If it `is_first_load`, the stored rows are of the snapshot that is under way.
    """
    state, window = progress.snapshots, f"OVER ({history.order})"
    lines = history.judged(events).where("counts").selectExpr("*", f"{_text(history.shape)} AS own")
    lines = lines.selectExpr(
        "*",
        f"lag(struct(op, own, position, origin)) {window} AS below",
        f"lead(struct(op, offset, position)) {window} AS next",
    )
    is_past_snapshot = f"position.place > {state.place} AND coalesce(committed_at, sent_at) > {state.overlaps_until}"
    is_later = (
        f"IF(prior IS NULL OR below.op = 'r', {is_past_snapshot}, position > prior AND position.place <> prior.place)"
    )
    # Compaction takes the delete between two inserts.
    inserts = f"op = 'c' AND position.place <> 0 AND {is_later} AND {not progress.is_compacted}"
    is_twice = "below.op = 'r' AND (position = below.position OR origin <> below.origin)"
    in_one = f"IF(below.op = '{STORED}', {is_first_load}, {is_twice})"
    reads = f"op = 'r' AND snapshot <> 'false' AND position.place <> 0 AND own <> below.own AND {in_one}"
    clashes = lines.where(f"below.{HAS_ROW} AND (({inserts}) OR ({reads}))")
    if clashes.isEmpty():
        return None
    images = old_rows().selectExpr(
        "partition AS its_partition", "offset AS its_offset", f"{_text(history.shape)} AS image"
    )
    is_next = (images.its_partition == clashes.partition) & (images.its_offset == clashes["next.offset"])
    clashes = clashes.join(images, is_next, "left")
    for found in _first(clashes.where("NOT coalesce(op = 'c' AND image = below.own, FALSE)")):
        message = (
            f"The event at {_place(topic, found)} brings a row whose key another row has. Either "
            f"({', '.join(history.shape.key)}) is not unique, or a delete or a TRUNCATE was not sent."
        )
        raise Fault("KEY_NOT_UNIQUE", message, f"Check key=, and set skipped.operations=none. {NEW_SNAPSHOT}")
    # It stands just past the delete, so that a replay of that does not count.
    past = "named_struct('commit', next.position.commit, 'place', next.position.place, 'row', next.position.row + 1)"
    own = {"op": "'u'", "offset": "next.offset", "position": past}
    updates = clashes.selectExpr(*(f"{own.get(name, name)} AS {name}" for name in events.columns))
    each = "offset, 'c' AS op", "next.offset, 'd' AS op", "next.offset + 1 AS offset, 'x' AS op"
    taken = f"explode(array({', '.join(f'struct({own})' for own in each)})) AS taken"
    gone = clashes.selectExpr("partition", taken).select("partition", "taken.*")
    return events.join(gone, ["partition", "offset", "op"], "left_anti").unionByName(updates).select(*events.columns)


def silent_columns(shape: Shape) -> dict[str, str]:
    """The size, as SQL, of each column that comes as NULL and not as a placeholder when it is large and unchanged."""
    found = {}
    for value, own in zip(shape.values, shape.schema.fields, strict=True):
        type = value_type(own.name, own.dataType)
        is_array = isinstance(type, T.ArrayType) and (
            type.elementType == T.ShortType() or not is_placeholder("", type, "")
        )
        if is_array or isinstance(type, T.StructType):
            plain = f"get({value}, 0)" if own.name.startswith(HELD) else value
            size = f"cardinality({plain}) * {_ITEM_BYTES}" if is_array else f"length(to_json({plain}))"
            found[field_of(own.name)] = f"coalesce({size}, 0)"
    return found


def may_be_silent(shape: Shape) -> str:
    """SQL that is true of the events that `check_silences` looks into."""
    blanks = " OR ".join(f"{size} = 0" for size in silent_columns(shape).values())
    return f"(op = 'd' AND is_rekeyed) OR (op = 'u' AND NOT has_old AND NOT snapshot <=> 'incremental' AND ({blanks}))"


def check_silences(events: DataFrame, history: History, old_rows: Callable[[], DataFrame], topic: str) -> None:
    """Raise if a large value has given way to a NULL that may only mean that it is unchanged."""
    shape, sizes = history.shape, silent_columns(history.shape)
    listed = f"array({', '.join(sizes.values())})"
    lines = history.judged(events).where("counts").selectExpr("*", f"lag({listed}) OVER ({history.order}) AS below")
    images = old_rows().selectExpr("partition", "offset", f"{listed} AS image")
    lines = lines.where(may_be_silent(shape)).join(images, ["partition", "offset"], "left")
    least = _ROW_BYTES // len(history.progress.fields or shape.values)
    for number, name in enumerate(sizes):
        is_lost = f"below[{number}] >= {least} AND IF(op = 'd', image, {listed})[{number}] = 0"
        for found in _first(lines.where(is_lost)):
            message = (
                f"The event at {_place(topic, found)} has no {name}, which may be NULL now, or large and unchanged."
            )
            hint = f"Leave it out with exclude_columns, or set REPLICA IDENTITY FULL. {NEW_SNAPSHOT}"
            raise Fault("VALUE_UNKNOWN", message, hint)


def _as_row(top: Top) -> str:
    numbers = (f"CAST({'NULL' if own is None else own} AS BIGINT)" for own in (top.committed_at, top.server))
    return f"({top.partition}, {top.origin}L, -1L, {positions.literal(top.position)}, {', '.join(numbers)})"


def _text(shape: Shape) -> str:
    """A row as text that tells NULL from every value."""
    return f"to_json(array({', '.join(f'CAST({value} AS STRING)' for value in shape.values)}))"


def _first(events: DataFrame) -> list[Row]:
    return events.select("partition", "offset").orderBy("offset").take(1)


def _place(topic: str, event: Row) -> str:
    return f"topic {topic}, partition {event['partition']}, offset {event['offset']}"
