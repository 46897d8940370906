"""Topics through Spark: a range of one, and the stream of several."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession

from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.kafka.connection import Connection
from streamer.checkpoints.files import Files
from streamer.checkpoints.generations import offsets

_READING = {
    "includeHeaders": "true",
    "failOnDataLoss": "true",
    # The client's defaults suit a few messages at a time. With these, a backlog is fetched twice as fast.
    "kafka.max.poll.records": "10000",
    "kafka.max.partition.fetch.bytes": str(8 << 20),
    "kafka.receive.buffer.bytes": "-1",
    # A read that ends at a topic's end leaves a fetch waiting, and the next read waits for that.
    "kafka.fetch.max.wait.ms": "10",
}
# Spark would wait two minutes for a broker that is down, while every other source waits for its turn.
_WAITS = {"kafkaConsumer.pollTimeoutMs": "30000", "kafka.default.api.timeout.ms": "30000"}
_MESSAGES_IN_A_TASK = 20_000


@dataclass(frozen=True)
class Topic:
    """One topic, read in batches through Spark."""

    spark: SparkSession
    connection: Connection
    name: str

    def read(self, after: Offsets, through: Offsets) -> DataFrame:
        """The messages from some offsets up to others. At least one partition must have some."""
        ends = {partition: end for partition, end in through.items() if end > after[partition]}
        count = sum(end - after[partition] for partition, end in ends.items())
        options = {
            "assign": json.dumps({self.name: list(ends)}),
            "startingOffsets": json.dumps({self.name: {partition: after[partition] for partition in ends}}),
            "endingOffsets": json.dumps({self.name: ends}),
            "minPartitions": str(min(self.spark.sparkContext.defaultParallelism, count // _MESSAGES_IN_A_TASK + 1)),
        }
        return (
            self.spark.read.format("kafka").options(**_READING | _WAITS | self.connection.for_spark() | options).load()
        )


def open_stream(spark: SparkSession, connection: Connection, starts: Mapping[str, Offsets], most: int) -> DataFrame:
    """Some topics from these offsets on, in batches of about `most` messages or fewer."""
    options = {
        "subscribe": ",".join(starts),
        "startingOffsets": json.dumps(starts),
        "maxOffsetsPerTrigger": str(most),
        "minPartitions": str(spark.sparkContext.defaultParallelism),
    }
    return spark.readStream.format("kafka").options(**_READING | _WAITS | connection.for_spark() | options).load()


def read_through(files: Files, checkpoint: str, batch: int) -> dict[str, Offsets]:
    """Where a batch of a stream ends in each topic."""
    (ends,) = offsets(files, checkpoint, batch)
    return {topic: {int(partition): offset for partition, offset in parts.items()} for topic, parts in ends.items()}
