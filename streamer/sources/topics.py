"""Debezium's own names for topics."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import count

from streamer.models.definitions.source_options import KafkaSource

_HEARTBEAT, _TRANSACTION = "__debezium-heartbeat.", ".transaction"


def transaction_topic(source: KafkaSource, topics: Collection[str]) -> str | None:
    if source.transaction_topic is not None or source.format != "debezium":
        return source.transaction_topic or None
    # Beside PREFIX.SCHEMA.TABLE, one such as PREFIX.SCHEMA.transaction is a table's.
    schema = (source.topic or "").rpartition(".")[0]
    prefixes = (each for each in _prefixes(source) if each != schema or "." not in each or _HEARTBEAT + each in topics)
    return next((name for each in prefixes if (name := each + _TRANSACTION) in topics and name != source.topic), None)


def heartbeat_topic(source: KafkaSource, topics: Collection[str]) -> str | None:
    if source.heartbeat_topic is not None:
        return source.heartbeat_topic or None
    return next((name for prefix in _prefixes(source) if (name := _HEARTBEAT + prefix) in topics), None)


def siblings(source: KafkaSource, topics: Collection[str]) -> list[str]:
    """All the topics of a source's connector."""
    prefix = (source.topic or "").rsplit(".", 2)[0]
    named = (source.topic, heartbeat_topic(source, topics))
    return [t for t in topics if (t.startswith(f"{prefix}.") or t in named) and t != source.signal_topic]


def tables(source: KafkaSource, topics: Collection[str]) -> list[str]:
    """The topics that a pattern matches, less a connector's own: heartbeats, transactions and schema changes."""
    matched = [topic for topic in sorted(topics) if re.fullmatch(source.topic_pattern or "", topic)]
    if source.format != "debezium":
        return matched
    parents = {topic.rpartition(".")[0].rpartition(".")[0] for topic in topics}
    internal = {source.transaction_topic, source.heartbeat_topic, source.signal_topic}
    internal.update(parents, (parent + _TRANSACTION for parent in parents))
    internal.update(topic for topic in matched if topic.endswith(_TRANSACTION) and topic.count(".") == 1)
    return [topic for topic in matched if topic not in internal and not topic.startswith("__")]


def table_names(topic: str) -> Iterator[str]:
    """Best first: the last part of a topic's name, then that with ever more before it, then with numbers."""
    parts = [re.sub(r"\W", "_", part.lower()) for part in topic.split(".")]
    for size in range(1, len(parts) + 1):
        name = "_".join(parts[-size:])[-120:] or "topic"
        yield (name := name[1:] if name.startswith("_st_") else name)
    yield from (f"{name}_{number}" for number in count(2))


def _prefixes(source: KafkaSource) -> list[str]:
    parts = (source.topic or "").split(".")
    return [".".join(parts[:size]) for size in range(len(parts) - 1, 0, -1)]
