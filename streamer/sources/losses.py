"""Whether a mirror has missed events that its topic no longer has, or would count some twice."""

from __future__ import annotations

import time

from pyspark.sql import DataFrame

from streamer.catalog.records import Source
from streamer.cdc.faults import NEW_SNAPSHOT, Fault
from streamer.cdc.kafka import broker
from streamer.cdc.kafka.broker import Extent
from streamer.cdc.messages.shape import Shape
from streamer.cdc.mirroring import keyless
from streamer.cdc.mirroring.progress import Progress, Top
from streamer.cdc.mirroring.summary import Summary
from streamer.sources.mirror import EPOCH, POSITION, Mirror


def check_readable(mirror: Mirror, extent: Extent) -> None:
    """Raise unless a mirror can go on from its offsets."""
    source, read = mirror.source, mirror.progress
    mirror.check_intact()
    if source.doubt:
        raise Fault(*source.doubt)
    if why := extent.loss(read.offsets, read.topic_id):
        message = f"{source.name} has lost its place in topic {source.kafka.topic}: {why}."
        raise Fault("OFFSETS_LOST", message, NEW_SNAPSHOT)
    if lacks_start(source, read, extent):
        message = f"The first messages of {source.kafka.topic} have expired, so {source.name} would lack rows."
        raise Fault("MISSING_EVENTS", message, f"{NEW_SNAPSHOT} To do with the rest, set allow_partial=true.")


def lacks_start(source: Source, read: Progress, extent: Extent) -> bool:
    is_cut = any(first for partition, first in extent.first.items() if partition not in read.offsets)
    return is_cut and source.kafka.format == "debezium" and not source.kafka.allow_partial


def past_gaps(mirror: Mirror, progress: Progress) -> Progress:
    """Compaction keeps a delete for a while after it has taken the row. A mirror that was away longer may miss one."""
    source = mirror.source
    with broker.connected(source.kafka.connection) as cluster:
        kept = cluster.tombstone_ms(source.kafka.topic or "")
    whole_at = max(progress.whole_at or 0, source.fresh_at.timestamp() * 1000 if source.fresh_at else 0)
    if kept is not None and mirror.has_rows and progress.key and time.time() * 1000 - whole_at > kept:
        message = (
            f"{source.name} was behind the compacted topic {source.kafka.topic} for longer than delete.retention.ms"
        )
        raise Fault("MISSING_EVENTS", f"{message}, so it may have missed deletes.", NEW_SNAPSHOT)
    return progress.changed(is_compacted=progress.is_compacted or kept is not None)


def with_first_tops(mirror: Mirror, progress: Progress, summary: Summary) -> Progress:
    """Fill in `tops` for a mirror of storage format 1, which kept none, from the positions of its rows and deletes."""
    if progress.origins or not progress.events or len(summary.origins) != 1:
        return progress
    position = progress.highest
    if progress.key:
        rows = mirror.stored.rows().where(f"{EPOCH} = {progress.epoch}")
        stored = rows.selectExpr(f"max({POSITION})").collect()[0][0] or position
        position = (*max(tuple(stored), progress.last_gone)[:2], 0)
    top = Top(
        partition=0, origin=summary.origins[0], position=position, committed_at=progress.committed_at, server=None
    )
    return progress.changed(tops=tuple(top.model_copy(update={"partition": p}) for p in progress.offsets))


def check_keyless(mirror: Mirror, events: DataFrame, summary: Summary, shape: Shape, progress: Progress) -> Progress:
    """Raise if a row may count twice, or be missing. Gives the progress with the time of a signalled first snapshot."""
    name, until = mirror.source.name, progress.snapshots.overlaps_until
    if until < 0 and summary.total("reads"):
        until = keyless.overlaps_until(events.where("op = 'r' AND is_signalled"))
    if min(summary.all("first_change"), default=until) < until:
        message = f"{name} has no key, and a change from the time of its snapshot has come, which may count twice."
        raise Fault("SNAPSHOT_IN_DOUBT", message, f"While the table is quiet: {NEW_SNAPSHOT}")
    if summary.total("rereads") and keyless.reads_others(
        events, mirror.stored.rows().selectExpr(*shape.numbered()), shape
    ):
        message = f"{name} has no key, and an incremental snapshot has read a row that it lacks."
        raise Fault("MISSING_EVENTS", message, NEW_SNAPSHOT)
    return progress.changed(snapshots=progress.snapshots.model_copy(update={"overlaps_until": until}))
