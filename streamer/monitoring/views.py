"""The catalog as relations that SQL can read, under names such as `streamer.refresh_history`."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from types import UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from operators.errors import Unsupported
from operators.text.tables import replace_tables
from streamer import models, overviews
from streamer.monitoring import graphs, health, statistics
from streamer.spark import jvm

if TYPE_CHECKING:
    from streamer.api import Streamer

DATABASE = "streamer"

_HISTORY_ROWS = 100_000
_TYPES: dict[object, str] = {int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", datetime: "TIMESTAMP"}


def _views(st: Streamer) -> dict[str, tuple[type[BaseModel], Callable[[], Sequence[BaseModel]]]]:
    return {
        "stream_tables": (models.TableStatus, st.status),
        "dependencies": (graphs.TableSource, st.list_sources),
        "refresh_history": (models.RefreshRecord, lambda: st.refresh_timeline(_HISTORY_ROWS)),
        "refresh_stats": (statistics.RefreshStatistics, st.refresh_stats),
        "sources": (models.SourceStatus, st.sources),
        "pending_changes": (models.PendingChanges, st.pending_changes),
        "source_gates": (overviews.GateStatus, st.source_gates),
        "alerts": (models.Alert, lambda: st.alerts(_HISTORY_ROWS)),
        "health_check": (models.HealthCheck, st.health_check),
        "health_summary": (health.HealthSummary, lambda: [st.health_summary()]),
    }


@contextmanager
def resolved(streamer: Streamer, text: str) -> Iterator[str]:
    """A statement that reads the views as they are now. It must be analysed before this ends."""
    made: dict[str, str] = {}

    def replacement(parts: tuple[str, ...]) -> str | None:
        if len(parts) != 2 or parts[0].lower() != DATABASE or (name := parts[1].lower()) not in _views(streamer):
            return None
        if name not in made:
            kind, read = _views(streamer)[name]
            rows = frame(streamer.spark, kind, read())
            rows.createTempView(made.setdefault(name, f"streamer_{name}_{uuid.uuid4().hex}"))
        return made[name]

    try:
        with suppress(Unsupported, RecursionError):
            text = replace_tables(text, replacement) if DATABASE in text.lower() else text
        yield text
    finally:
        for view in made.values():
            jvm.drop_view(streamer.spark, view)


def frame(spark: SparkSession, kind: type[BaseModel], rows: Sequence[BaseModel]) -> DataFrame:
    """A field with parts of its own becomes JSON text. It needs no Python on the executors."""
    columns = ", ".join(f"`{name}`: {_type(field.annotation)}" for name, field in kind.model_fields.items())
    text = json.dumps([row.model_dump(mode="json") for row in rows])
    parsed = F.from_json(F.lit(text), f"ARRAY<STRUCT<{columns}>>", {"mode": "FAILFAST"})
    return spark.range(0, 1, 1, 1).select(F.inline(parsed))


def _type(annotation: Any) -> str:
    if get_origin(annotation) in (Union, UnionType):
        return _type(get_args(annotation)[0])
    return "ARRAY<STRING>" if get_origin(annotation) is list else _TYPES.get(annotation, "STRING")
