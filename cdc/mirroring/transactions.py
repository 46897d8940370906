"""How far several mirrors can go, so that each has all of a source transaction or none of it.

Debezium's END message counts a transaction's events on every table. The mirrors stop at the first transaction whose
events have not all been read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from streamer.cdc.faults import Fault
from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.messages import frames
from streamer.cdc.messages.about import transaction_of
from streamer.cdc.messages.codecs import ddl, struct_type
from streamer.cdc.messages.decoder import Decoder
from streamer.cdc.messages.layouts import Layout
from streamer.cdc.mirroring.progress import Progress, Transactions
from streamer.sql_text import literal

_COUNTS = T.ArrayType(struct_type([("data_collection", T.StringType()), ("event_count", T.LongType())]))
FIELDS = struct_type(
    [("status", T.StringType()), ("id", T.StringType()), ("data_collections", _COUNTS), ("ts_ms", T.LongType())]
)


@dataclass(frozen=True)
class Member:
    """One mirror, with the events that it has read and not applied. `partitions` counts those of its topic."""

    topic: str
    progress: Progress
    events: DataFrame | None
    partitions: int


def endings(decoder: Decoder, framed: DataFrame) -> DataFrame:
    """The END messages of a range of the transaction topic. One that cannot be read has no `id`."""
    parts = []
    # A range may hold only the markers of Kafka's own transactions.
    for frame, layout in (decoder.survey(framed).values or {frames.NONE: Layout()}).items():
        if layout.fault and frame.startswith((frames.AVRO, frames.GARBLED)):
            raise _unreadable(decoder.topic.name, layout.fault)
        body = layout.parse("value", {field.name: field.dataType for field in FIELDS.fields})
        rows = framed.where(framed.value_frame == frame).selectExpr("offset", f"{body} AS body")
        fields = (
            f"CAST({f'body.{f.name}' if layout.has(f.name) else 'NULL'} AS {ddl(f.dataType)}) AS {f.name}"
            for f in FIELDS
        )
        parts.append(rows.selectExpr("offset", *fields))
    lsn = "IF(id RLIKE '^[0-9]+:[0-9]+$', try_cast(substring_index(id, ':', -1) AS BIGINT), NULL)"
    rows = reduce(lambda left, right: left.union(right), parts).where("NOT status <=> 'BEGIN'")
    return rows.selectExpr("*", f"{transaction_of('id')} AS txn", f"{lsn} AS lsn")


def reach(ends: DataFrame, members: Sequence[Member], topic: str, through: int) -> int:
    """The offset of the first END whose events some member has not all read, or else `through`."""
    waits = [_unfinished(ends, member, topic) for member in members]
    found = reduce(lambda left, right: left.union(right), waits, ends.where("id IS NULL").select("offset", "id"))
    first = found.orderBy("offset").take(1)
    if first and first[0]["id"] is None:
        raise _unreadable(topic, f"offset {first[0]['offset']} is neither a BEGIN nor an END")
    return int(first[0]["offset"]) if first else through


def last_before(ends: DataFrame, reach: int) -> tuple[str, int] | None:
    """The id and the LSN of the latest transaction that has ended before an offset."""
    found = ends.where(f"offset < {reach}").orderBy(F.desc("lsn"), F.desc("offset")).take(1)
    return (found[0]["id"], found[0]["lsn"] or 0) if found else None


def passed(before: Transactions, reach: int, last: tuple[str, int] | None, topic_id: str | None) -> Transactions:
    later = {"last_id": last[0], "last_lsn": last[1]} if last and last[1] >= before.last_lsn else {}
    return before.model_copy(
        update={"offsets": {0: max(reach, before.offsets.get(0, 0))}, "topic_id": topic_id, **later}
    )


def released(
    events: DataFrame, ends: DataFrame | None, reach: int, through: Offsets, forgotten_before: int
) -> tuple[DataFrame, Offsets]:
    """The events that can be applied, and the offsets at which the rest begin.

    An event sent before `forgotten_before` waits for no END, since retention has taken that.
    """
    if ends is None:
        marked = events.selectExpr("*", "FALSE AS is_whole")
    else:
        whole = ends.where(f"offset < {reach}").select("txn").distinct().selectExpr("txn", "TRUE AS is_whole")
        marked = events.join(whole, "txn", "left").fillna({"is_whole": False})
    marked = marked.withColumn("is_whole", F.expr(f"is_whole OR (txn IS NOT NULL AND sent_at < {forgotten_before})"))
    each = "OVER (PARTITION BY partition)"
    marked = marked.selectExpr(
        "*",
        f"coalesce(max(IF(is_whole, offset, NULL)) {each}, -1) AS last_whole",
        f"max(IF(is_whole, position, NULL)) {each} AS highest",
    )
    is_open = "txn IS NOT NULL AND NOT is_whole"
    stops = marked.where(f"{is_open} AND offset > last_whole").groupBy("partition").agg(F.min("offset")).collect()
    offsets = through | {row[0]: row[1] for row in stops}
    # An open transaction before a whole one is either long past, or was cut off by a restart and will come again.
    rows = before(marked, offsets).selectExpr("*", f"coalesce({is_open} AND position > highest, FALSE) AS is_cut_off")
    follows = "lag(is_cut_off, 1, FALSE) OVER (PARTITION BY partition ORDER BY offset, half)"
    rows = rows.selectExpr("*", f"(op <=> 'x' AND {follows}) AS is_its_tombstone")
    return rows.where("NOT (is_cut_off OR is_its_tombstone)").select(*events.columns), offsets


def before(events: DataFrame, offsets: Offsets) -> DataFrame:
    return events.where(" OR ".join(f"(partition = {p} AND offset < {offset})" for p, offset in offsets.items()))


def _unfinished(ends: DataFrame, member: Member, topic: str) -> DataFrame:
    seen = member.progress.transactions
    is_its_table = f"endswith({literal(member.topic)}, concat('.', c.data_collection))"
    is_its_table += f" OR c.data_collection = {literal(member.progress.collection or '')}"
    # Oracle puts the database before the schema and the table, and leaves it out of the topic's name.
    if "." in (table := member.topic.removeprefix(f"{topic.rpartition('.')[0]}.")):
        is_its_table += f" OR endswith(c.data_collection, {literal(f'.{table}')})"
    is_new = f"offset >= {seen.offsets.get(0, 0)} AND coalesce(ts_ms > {seen.settled_at}, TRUE)"
    is_new += f" AND coalesce(lsn >= {seen.last_lsn}, TRUE) AND id <> {literal(seen.last_id or '')}"
    due = ends.where(is_new).selectExpr(
        "*", f"get(filter(data_collections, c -> {is_its_table}), 0).event_count AS due"
    )
    due = due.where("due > 0")
    if member.events is None:
        return due.select("offset", "id")
    rows = member.events.where("op IS NULL OR op <> 'x'")
    read = rows.groupBy("txn").agg(
        F.expr("count(DISTINCT coalesce(txn_order, -1 - offset * 100000 - partition)) AS read")
    )
    # Events that retention deleted will never come. Stop waiting once each partition has a later transaction's event.
    # Clocks do not order commits, and an END may be sent twice, so "later" takes both offset and time.
    lasts = rows.groupBy("partition").agg(F.expr("max_by(txn, offset) AS txn"))
    firsts = ends.groupBy("txn").agg(F.min("offset"), F.min("ts_ms"))
    passed = [(offset, time) for _, _, offset, time in lasts.join(firsts, "txn").collect()]
    tests = [f"(offset < {offset} AND ts_ms < {time or -1})" for offset, time in passed]
    is_past = " AND ".join(tests) if len(tests) == member.partitions else "FALSE"
    waiting = due.join(read, "txn", "left").where(f"coalesce(read, 0) < due AND NOT coalesce({is_past}, FALSE)")
    return waiting.select("offset", "id")


def _unreadable(topic: str, why: str) -> Fault:
    message = f"The transaction topic {topic} cannot be read: {why}."
    return Fault("UNDECODABLE_MESSAGE", message, 'Name the right topic with transaction_topic=, or none with "".')
