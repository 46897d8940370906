"""The catalog as relations that SQL can read, under names such as `streamer.refresh_history`."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from pydantic import BaseModel
from pyspark.sql import SparkSession

from streamer.operators.errors import Unsupported
from streamer.operators.text.tables import replace_tables
from streamer.spark import jvm
from streamer.spark.frames import frame

DATABASE = "streamer"
View = tuple[type[BaseModel], Callable[[], Sequence[BaseModel]]]
"""The kind of its rows, and how they are read."""


@contextmanager
def resolved(spark: SparkSession, views: Mapping[str, View], text: str) -> Iterator[str]:
    """The statement, rewritten to read snapshots of the views. Spark must analyse it before the block ends."""
    made: dict[str, str] = {}

    def replacement(parts: tuple[str, ...]) -> str | None:
        if len(parts) != 2 or parts[0].lower() != DATABASE or (name := parts[1].lower()) not in views:
            return None
        if name not in made:
            kind, read = views[name]
            rows = frame(spark, kind, read())
            rows.createTempView(made.setdefault(name, f"streamer_{name}_{uuid.uuid4().hex}"))
        return made[name]

    try:
        with suppress(Unsupported, RecursionError):
            text = replace_tables(text, replacement) if DATABASE in text.lower() else text
        yield text
    finally:
        for view in made.values():
            jvm.drop_view(spark, view)
