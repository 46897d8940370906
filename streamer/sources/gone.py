"""The keys lately deleted from a mirror, kept so that a replayed event cannot bring a row back.

They are written before the mirror's commit, which may fail. So one counts only once the mirror has passed its offset.
"""

from __future__ import annotations

from datetime import timedelta

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.catalog.records import Source
from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.messages.codecs import ddl, struct_type
from streamer.cdc.messages.shape import Shape
from streamer.cdc.mirroring.transactions import before
from streamer.checkpoints.delta import Storing
from streamer.sources.mirror import folder_of
from streamer.spark.workspace import Workspace
from streamer.sql_text import literal, quote

KEPT = timedelta(days=7)

_TIME = "yyyy-MM-dd HH:mm:ss.SSSSSS"
_FORMATS = f"map('timestampFormat', '{_TIME}XXX', 'timestampNTZFormat', '{_TIME}')"


class Gone:
    """One mirror's deleted keys. Each is JSON, by column name, so that it outlasts a change of the mirror's schema."""

    def __init__(self, workspace: Workspace, source: Source) -> None:
        self._workspace = workspace
        self._delta = workspace.delta(f"{folder_of(source)}/gone")

    def rows(self, shape: Shape, passed: Offsets) -> DataFrame | None:
        if not passed or (head := self._delta.head()) is None:
            return None
        stored = before(self._delta.at(head).rows(), passed)
        type = struct_type([(field.name, field.dataType) for field in _kept(shape)])
        parsed = stored.selectExpr("*", f"from_json(row, {literal(ddl(type))}, {_FORMATS}) AS own")
        values = (f"own.{quote(name)} AS c{shape.schema.names.index(name)}" for name in type.names)
        return parsed.selectExpr(*values, "position", "epoch", "is_rekeyed")

    def add(self, outcome: DataFrame, shape: Shape, epoch: int) -> None:
        def value(name: str) -> str:
            column = f"c{shape.schema.names.index(name)}"
            return f"{literal(name)}, {column if name in shape.key else f'kept.{column}'}"

        rows = outcome.where("is_deleted").selectExpr(
            f"to_json(named_struct({', '.join(value(field.name) for field in _kept(shape))}), {_FORMATS}) AS row",
            "rank AS position",
            f"{epoch} AS epoch",
            "kept IS NOT NULL AS is_rekeyed",
            "partition",
            "offset",
            "now() AS deleted_at",
        )
        self._delta.append(rows)
        if head := self._delta.head():
            self._delta.upkeep.compact(head, Storing())

    def forget_all(self) -> None:
        self._workspace.delete(self._delta.location)

    def forget_old(self) -> None:
        if self._delta.head():
            self._delta.delete(f"deleted_at < now() - INTERVAL {KEPT.days} DAYS")
            self._delta.upkeep.vacuum()


def _kept(shape: Shape) -> list[T.StructField]:
    """The key, and the columns that can be large."""
    large = (T.StringType, T.BinaryType, T.ArrayType, T.MapType, T.VariantType)
    return [field for field in shape.schema.fields if field.name in shape.key or isinstance(field.dataType, large)]
