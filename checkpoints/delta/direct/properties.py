"""What a stored table says of itself in Delta: its properties, its comment and its clustering."""

from __future__ import annotations

from collections.abc import Mapping

from streamer.checkpoints.delta.direct.log import DeltaLog, Head
from streamer.checkpoints.delta.storing import RETENTION, Storing
from streamer.sql_text import literal, quote

_SAVED_RETENTION = "streamer.retention"


def conform(log: DeltaLog, head: Head, storing: Storing, before: Storing | None = None) -> bool:
    """Make a table say what it should, and not what only its earlier form `before` did. True if that took a commit."""
    table = quote("delta", log.location)
    present, wanted = {_folded(key): value for key, value in head.properties.items()}, storing.properties
    # Delta keeps these in the table's protocol.
    missing = {k: v for k, v in wanted.items() if present.get(_folded(k)) != v and not _is_in_protocol(k, v, head)}
    dropped = before.table_properties if before else {}
    extra = [literal(key) for key in dropped if _folded(key) in present.keys() - set(map(_folded, wanted))]
    statements = [f"UNSET TBLPROPERTIES ({', '.join(extra)})"] if extra else []
    if (storing.comment is not None or (before and before.comment)) and (storing.comment or "") != (head.comment or ""):
        missing["comment"] = storing.comment or ""
    if storing.cluster_by != head.cluster_columns:
        columns = ", ".join(map(quote, storing.cluster_by))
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
    saved = head.properties.get(_SAVED_RETENTION) or head.properties.get(RETENTION, "default")
    set_properties(log, {_SAVED_RETENTION: saved, RETENTION: "interval 0 hours"})


def restore_retention(log: DeltaLog) -> None:
    if (head := log.head()) and (saved := head.properties.get(_SAVED_RETENTION)):
        if saved != "default":
            set_properties(log, {RETENTION: saved})
        keys = ", ".join(map(literal, [_SAVED_RETENTION, *([RETENTION] if saved == "default" else [])]))
        log.spark.sql(f"ALTER TABLE {quote('delta', log.location)} UNSET TBLPROPERTIES ({keys})")


def _folded(key: str) -> str:
    return key.lower() if key.lower().startswith("delta.") else key


def _is_in_protocol(key: str, value: str, head: Head) -> bool:
    name = _folded(key).removeprefix("delta.")
    if name in ("minreaderversion", "minwriterversion") and value.isdecimal():
        return bool(int(value) <= head.protocol["minReaderVersion" if "reader" in name else "minWriterVersion"])
    return name in {f"feature.{feature.lower()}" for feature in head.protocol.get("writerFeatures", ())}
