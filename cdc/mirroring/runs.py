"""The order in which the schemas of a batch's messages followed each other in their database."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.messages import positions
from streamer.cdc.messages.positions import NOWHERE, Position
from streamer.cdc.mirroring.progress import Progress


class Order(NamedTuple):
    """An event's sort key: its log position, then its place in Kafka. `time` is set only with several partitions."""

    position: Position = NOWHERE
    time: int = 0
    offset: int = 0

    @property
    def is_passed(self) -> str:
        """SQL that is true of later events."""
        in_kafka = f"sent_at > {self.time}" if self.time else f"offset > {self.offset}"
        if self.position == NOWHERE:
            return in_kafka
        position = positions.literal(self.position)
        return f"(position > {position} OR (position = {position} AND {in_kafka}))"


_ANY = Order()


@dataclass(frozen=True)
class Run:
    """The first and the last event of a frame."""

    first: Order = _ANY
    last: Order = _ANY


def is_older(progress: Progress) -> str:
    """SQL that is true of an event from before the last change of schema. Several tables' logs have no one order."""
    if progress.changed_at == NOWHERE or len(progress.origins) > 1:
        return "FALSE"
    return f"(position.place <> 0 AND position < {positions.literal(progress.changed_at)})"


def was_seen(progress: Progress) -> str:
    """SQL that is true of an event that the mirror has had."""
    tests = [
        f"(partition = {top.partition} AND origin = {top.origin}L AND position <= {positions.literal(top.position)})"
        for top in (progress.tops if len(progress.origins) == 1 else ())
    ]
    return f"({' OR '.join(tests) or 'FALSE'})"


def runs_of(outline: DataFrame, progress: Progress, after: Offsets, ops: Collection[str]) -> dict[str, Run]:
    """The run of each frame that has new events with one of these ops."""
    is_new = " OR ".join(f"(partition = {partition} AND offset >= {offset})" for partition, offset in after.items())
    rows = outline.where(f"({is_new}) AND NOT {is_older(progress)}").where(outline.op.isin(*ops))
    in_kafka = f"{'sent_at' if len(after) > 1 else '0L'}, offset"
    orders = (f"struct(position, {in_kafka})", f"struct({positions.literal(NOWHERE)}, {in_kafka})")
    ends = [F.expr(f"{end}({order})") for order in orders for end in ("min", "max")]
    found = rows.groupBy("value_frame").agg(F.collect_set("origin"), *ends).collect()
    has_one_log = len({*progress.origins, *(origin for row in found for origin in row[1])}) == 1
    chosen = slice(2, 4) if has_one_log and all(row[2][0].place for row in found) else slice(4, 6)
    return {row[0]: Run(*(Order(tuple(end[0]), end[1], end[2]) for end in row[chosen])) for row in found}
