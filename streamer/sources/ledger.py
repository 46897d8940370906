"""Recording in the catalog how work on a mirror went, and sending the alerts that follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone

from streamer.catalog.records import Source
from streamer.cdc import secrets
from streamer.cdc.faults import Fault
from streamer.checkpoints.delta import VACUUM_EVERY, LostRace
from streamer.errors import SourceError, StreamerError
from streamer.models.definitions.names import TableName
from streamer.models.definitions.source_options import KafkaSource
from streamer.sources.gone import Gone
from streamer.sources.mirror import Mirror
from streamer.spark import failures
from streamer.spark.workspace import Workspace

FAILURES = (Fault, StreamerError, LostRace, *failures.SPARK_FAILURES)


def succeeded(mirror: Mirror, **state: object) -> None:
    """Record a mirror's progress and the `state` of its source. Register a new mirror, and vacuum one that is due."""
    workspace, source, now = mirror.workspace, mirror.source, datetime.now(timezone.utc)
    changes = {"progress": mirror.progress, "sequence": mirror.sequence, "attempted_at": now, "error": None} | state
    changes["version"] = mirror.head.version if mirror.head else None
    if mirror.head and mirror.head.id != source.delta_id:
        if source.delta_id is None:
            workspace.registry.register(TableName.parse(source.name), workspace.home.resolved(source.location))
        changes["delta_id"] = mirror.head.id
    if mirror.head and (source.vacuumed_at is None or now - source.vacuumed_at >= VACUUM_EVERY):
        changes["vacuumed_at"] = now
        if source.vacuumed_at:
            _vacuum(mirror)
    mirror.source = source.model_copy(update=changes)
    workspace.catalog.put_source(mirror.source)
    _tell_of_gaps(mirror, source.progress.gaps)


def _tell_of_gaps(mirror: Mirror, old: Mapping[str, object]) -> None:
    name, alerts, new = mirror.source.name, mirror.workspace.catalog.alerts, mirror.progress.gaps
    for column, (why, remedy) in new.items():
        if column not in old:
            alerts.send("column_withheld", name, f"{name} lacks {column}: {why}. {remedy}")
    for column in (column for column in old if column not in new and column in mirror.schema.names):
        alerts.send("column_released", name, f"{name} now has {column}.")


def translated(failure: BaseException) -> Fault | StreamerError:
    return failure if isinstance(failure, (Fault, StreamerError)) else failures.translated(failure)


def as_error(source: Source, failure: BaseException) -> StreamerError:
    if isinstance(failure, LostRace):
        failure = Fault("CONCURRENT_WRITE", f"Another writer moved the mirror of {source.name}.", "Try again.")
    error = translated(failure)
    stated = source.definition
    texts: list[str | None] = (
        [*stated.kafka_options.values()] if isinstance(stated, KafkaSource) else [stated.url, *stated.options.values()]
    )
    return SourceError(error.code, secrets.hidden(error.message, texts), error.hint)


def failed(workspace: Workspace, source: Source, failure: BaseException) -> StreamerError:
    error = as_error(source, failure)
    text = f"[{error.code}] {error.message} {error.hint}"
    with workspace.lock():
        if (current := workspace.catalog.find_source(source.name)) and current.uid == source.uid:
            if current.error != text:
                message = f"The source {source.name} has stopped: {text}"
                workspace.catalog.alerts.send("source_failed", source.name, message)
            column = failure.column if isinstance(failure, Fault) else None
            changes = {"error": text, "error_code": error.code, "error_column": column}
            now = datetime.now(timezone.utc)
            workspace.catalog.put_source(current.model_copy(update=changes | {"attempted_at": now}))
    return error


def _vacuum(mirror: Mirror) -> None:
    assert mirror.head is not None
    frontiers = (table.frontier for table in mirror.workspace.catalog.tables() if table.frontier)
    read = [frontier.inputs[mirror.head.id] for frontier in frontiers if mirror.head.id in frontier.inputs]
    if not mirror.delta.upkeep.is_held(mirror.head, read):
        mirror.delta.upkeep.vacuum()
    Gone(mirror.workspace, mirror.source).forget_old()
