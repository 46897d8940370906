"""What a stored table says of itself in Delta: its properties, its comment and its clustering."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame

from streamer.checkpoints.delta.direct import layout
from streamer.checkpoints.delta.direct.log import CHANGE_FEED, DELETION_VECTORS, DeltaLog, Head
from streamer.models.definitions.options import TableOptions
from streamer.operators.bounds import can_bound
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.operators.stages import Stage
from streamer.sql_text import literal, quote

_RETENTION, _SAVED_RETENTION = "delta.deletedFileRetentionDuration", "streamer.retention"
# Delta keeps statistics of so many columns.
_MOST_SAMPLED = 32
_ALWAYS = {
    CHANGE_FEED: "true",
    # A checkpoint of the log takes longer than a small refresh.
    "delta.checkpointInterval": "50",
}
# Nobody outside reads an internal table.
_INTERNAL = {_RETENTION: "interval 1 hour", DELETION_VECTORS: "true"}
# Delta cannot read a table that has both a deletion vector and such a column.
_BREAKS_VECTORS = re.compile(r"_metadata$|_tmp_metadata_row_index$|__delta_internal_", re.IGNORECASE)


@dataclass(frozen=True)
class Storing:
    """How one stage's table is to be stored."""

    options: TableOptions
    keys: tuple[str, ...]
    """The fields by which a refresh looks for its rows."""
    is_internal: bool
    identity: tuple[str, ...] = ()
    """The fields that tell its rows apart."""
    possible_keys: tuple[str, ...] = ()
    """Fields of which any one would do in place of the `keys`, if it tells the rows apart."""

    @classmethod
    def of(cls, stage: Stage, options: TableOptions, *, is_internal: bool) -> Storing:
        names = dict(stage.strategy.fields)
        keys = tuple(names[column] for column in stage.strategy.keys if can_bound(column.type, column.type))
        identity = tuple(names[column] for column in stage.strategy.identity)
        possible = tuple(names[column] for column in stage.strategy.possible_keys[:_MOST_SAMPLED])
        return cls(TableOptions() if is_internal else options, keys, is_internal, identity, possible)

    @property
    def laid_out_by(self) -> tuple[str, ...]:
        return self.options.partition_by or self.options.cluster_by

    @property
    def order(self) -> tuple[str, ...]:
        """The fields that its files are sorted by."""
        return tuple(dict.fromkeys([*self.laid_out_by, *self.keys]))

    def order_for(self, rows: DataFrame) -> tuple[str, ...]:
        """The order that suits a large table of such rows."""
        field = layout.telling_field(rows, self.possible_keys)
        return tuple(dict.fromkeys([*self.laid_out_by, field])) if field else self.order

    @property
    def properties(self) -> dict[str, str]:
        chosen = {key.lower() for key in self.options.table_properties}
        own = _ALWAYS | (_INTERNAL if self.is_internal else {})
        return {key: value for key, value in own.items() if key.lower() not in chosen} | self.options.table_properties

    def takes_vectors(self, head: Head) -> bool:
        """Older readers lack deletion vectors. So unless the user has chosen, only a large table gets them."""
        if any(_BREAKS_VECTORS.match(name) for name in head.schema.names):
            return False
        said = {key.lower(): value for key, value in (head.properties | self.properties).items()}
        return said.get(DELETION_VECTORS.lower(), str(head.size >= SMALL_TABLE_BYTES)).lower() == "true"


def conform(log: DeltaLog, head: Head, storing: Storing, before: TableOptions | None = None) -> bool:
    """Make a table say what it should, and not what only its options `before` did. True if that took a commit."""
    table, options = quote("delta", log.location), storing.options
    present, wanted = {_folded(key): value for key, value in head.properties.items()}, storing.properties
    # Delta keeps these in the table's protocol.
    missing = {k: v for k, v in wanted.items() if present.get(_folded(k)) != v and not _is_in_protocol(k, v, head)}
    dropped = before.table_properties if before else {}
    extra = [literal(key) for key in dropped if _folded(key) in present.keys() - set(map(_folded, wanted))]
    statements = [f"UNSET TBLPROPERTIES ({', '.join(extra)})"] if extra else []
    if (options.comment is not None or (before and before.comment)) and (options.comment or "") != (head.comment or ""):
        missing["comment"] = options.comment or ""
    if options.cluster_by != head.cluster_columns:
        columns = ", ".join(map(quote, options.cluster_by))
        statements.append(f"CLUSTER BY {f'({columns})' if columns else 'NONE'}")
    if missing:
        set_properties(log, missing)
    for statement in statements:
        log.spark.sql(f"ALTER TABLE {table} {statement}")
    return bool(missing or statements)


def set_properties(log: DeltaLog, properties: Mapping[str, str]) -> None:
    listed = ", ".join(f"{literal(key)} = {literal(value)}" for key, value in properties.items())
    log.spark.sql(f"ALTER TABLE {quote('delta', log.location)} SET TBLPROPERTIES ({listed})")


def suspend_retention(log: DeltaLog, head: Head) -> None:
    """Let the log forget removed files at once. The table itself keeps the old value, in case this process dies."""
    saved = head.properties.get(_SAVED_RETENTION) or head.properties.get(_RETENTION, "default")
    set_properties(log, {_SAVED_RETENTION: saved, _RETENTION: "interval 0 hours"})


def restore_retention(log: DeltaLog) -> None:
    if (head := log.head()) and (saved := head.properties.get(_SAVED_RETENTION)):
        if saved != "default":
            set_properties(log, {_RETENTION: saved})
        keys = ", ".join(map(literal, [_SAVED_RETENTION, *([_RETENTION] if saved == "default" else [])]))
        log.spark.sql(f"ALTER TABLE {quote('delta', log.location)} UNSET TBLPROPERTIES ({keys})")


def _folded(key: str) -> str:
    return key.lower() if key.lower().startswith("delta.") else key


def _is_in_protocol(key: str, value: str, head: Head) -> bool:
    name = _folded(key).removeprefix("delta.")
    if name in ("minreaderversion", "minwriterversion") and value.isdecimal():
        return bool(int(value) <= head.protocol["minReaderVersion" if "reader" in name else "minWriterVersion"])
    return name in {f"feature.{feature.lower()}" for feature in head.protocol.get("writerFeatures", ())}
