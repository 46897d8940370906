"""What a cluster says of its topics, through kafka-python. It needs no JVM."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import KafkaError, UnsupportedVersionError
from kafka.protocol.consumer.offsets import IsolationLevel, OffsetSpec

from streamer.cdc.faults import Fault
from streamer.cdc.kafka.connection import Connection

Offsets = dict[int, int]
"""For each partition, the offset of the next message."""

PATIENCE_MS = 5000
_USUAL_TOMBSTONE_MS = 86_400_000


@dataclass(frozen=True)
class Extent:
    """The offsets that a topic holds now: in each partition, from `first` up to but not including `end`."""

    first: Offsets
    end: Offsets
    id: str | None = None
    """Kafka's topic id, which differs from that of an earlier topic of the same name."""

    def start(self, read: Offsets) -> Offsets:
        """The offsets at which a reader resumes. A partition that it has not read starts at its first message."""
        return {partition: read.get(partition, first) for partition, first in self.first.items()}

    def lag(self, read: Offsets) -> int:
        return sum(max(0, self.end[partition] - offset) for partition, offset in self.start(read).items())

    def loss(self, read: Offsets, id: str | None = None) -> str | None:
        """Why a reader cannot resume from these offsets, if it cannot. `id` is that of the topic which it read."""
        if id and self.id and id != self.id and any(read.values()):
            return "the topic was made anew"
        for partition, offset in read.items():
            if offset > self.end.get(partition, 0):
                return f"partition {partition} ends before offset {offset}, so the topic was made anew"
            if offset < self.first.get(partition, 0):
                return f"offsets {offset} to {self.first[partition] - 1} of partition {partition} were deleted unread"
        return None


class Broker:
    """Answers questions about a cluster's topics through an admin client."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @cached_property
    def topics(self) -> dict[str, list[int]]:
        return {name: [part["partition_index"] for part in t["partitions"]] for name, t in self._described.items()}

    def extents(self, topics: Collection[str]) -> dict[str, Extent]:
        """The extent of each of these topics that exists."""
        found = {topic: Extent({}, {}, self._id(topic)) for topic in topics if self.topics.get(topic)}
        for part, answer in self._ask(found, OffsetSpec.EARLIEST).items():
            found[part.topic].first[part.partition] = answer.offset
        for part, answer in self._ask(found, OffsetSpec.LATEST).items():
            found[part.topic].end[part.partition] = answer.offset
        return found

    def last_sent(self, *topics: str) -> int | None:
        """The time of the newest message in some topics, in milliseconds."""
        answers = self._ask(topics, OffsetSpec.MAX_TIMESTAMP).values()
        return max((answer.timestamp for answer in answers if answer and answer.offset >= 0), default=None)

    def first_sent(self, topic: str) -> int | None:
        """The time of the oldest message that a topic still has, in milliseconds."""
        answers = self._ask([topic], 0).values()
        return min((answer.timestamp for answer in answers if answer and answer.offset >= 0), default=None)

    def tombstone_ms(self, topic: str) -> int | None:
        """How long a compacted topic keeps a delete. One whose settings may not be read is taken to be compacted."""
        answer = self._client.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)], config_filter="all")
        settings = {name: entry["value"] for name, entry in answer.get("topic", {}).get(topic, {}).items()}
        is_compacted = "compact" in settings.get("cleanup.policy", "compact")
        return int(settings.get("delete.retention.ms", _USUAL_TOMBSTONE_MS)) if is_compacted else None

    @cached_property
    def _described(self) -> dict[str, Any]:
        # Asking for a topic by name may create it.
        return {topic["name"]: topic for topic in self._client.describe_topics() if not topic["is_internal"]}

    def _id(self, topic: str) -> str | None:
        """A topic's id. None if the broker has no topic ids, which it shows by all zeros."""
        id = str(self._described[topic].get("topic_id") or "")
        return id if id.strip("0-") else None

    def _ask(self, topics: Collection[str], what: int) -> dict[Any, Any]:
        parts = {TopicPartition(topic, number): what for topic in topics for number in self.topics.get(topic, ())}
        return dict(self._client.list_partition_offsets(parts, IsolationLevel.READ_COMMITTED)) if parts else {}


@contextmanager
def reaching(connection: Connection) -> Iterator[None]:
    """Turn kafka-python's errors into a fault."""
    try:
        yield
    except UnsupportedVersionError as error:
        message = f"Kafka at {connection.servers} is too old: {error}"
        raise Fault("BROKER_UNAVAILABLE", message, "Streamer needs Kafka 3.0 or later.") from None
    except (KafkaError, OSError) as error:
        cause = connection.without_secrets(str(error))
        raise Fault(
            "BROKER_UNAVAILABLE",
            f"Kafka at {connection.servers} cannot be reached: {cause}",
            "Check bootstrap_servers, and the SASL and TLS settings in kafka_options.",
        ) from None


@contextmanager
def connected(connection: Connection) -> Iterator[Broker]:
    with reaching(connection):
        waits = {"bootstrap_timeout_ms": PATIENCE_MS, "request_timeout_ms": 2 * PATIENCE_MS}
        client = KafkaAdminClient(**connection.for_python(), **waits)
        try:
            yield Broker(client)
        finally:
            client.close()


def send(connection: Connection, topic: str, messages: Iterable[tuple[bytes | None, bytes]]) -> None:
    """Produce (key, value) pairs and wait for them. Those with no key go to one partition, which keeps their order."""
    with reaching(connection):
        waits = {"bootstrap_timeout_ms": PATIENCE_MS, "max_block_ms": 4 * PATIENCE_MS}
        producer = KafkaProducer(**connection.for_python(), **waits, linger_ms=20, batch_size=1 << 18)
        try:
            sent = [producer.send(topic, value, key, partition=None if key else 0) for key, value in messages]
            producer.flush()
            for future in sent:
                future.get()
        finally:
            producer.close(timeout=1)
