"""Whether a stored table's rows can be built on, and its inputs' changes believed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from streamer.catalog.records import StreamTable
from streamer.checkpoints.delta.direct.statistics import MENDED
from streamer.checkpoints.delta.versions import Version
from streamer.checkpoints.frontier import Frontier
from streamer.models import Action
from streamer.operators.stages import Stage
from streamer.queries.compilation import CompiledQuery
from streamer.queries.environment import types_of
from streamer.refresh.stored import Standing
from streamer.spark.heads import Heads

RELAID = "its state is laid out anew, and its query is the same"
_REPLACED = "its query, or a table or a view that it reads, was replaced or changed shape"


@dataclass(frozen=True)
class Unfit:
    """Why a table is computed from scratch. If it `keeps_rows`, only those that differ are written."""

    action: Action
    reason: str
    keeps_rows: bool = False


def why_unfit(
    query: CompiledQuery,
    stage: Stage,
    standing: Standing,
    inputs: Iterable[Version],
    *,
    has_existed: bool,
    is_redefined: bool,
) -> Unfit | None:
    head, old = standing.head, standing.frontier
    if head is None and has_existed:
        return Unfit("REINITIALIZE", "its Delta table is gone")
    if head and old is None:
        return Unfit("REINITIALIZE", standing.position.problem or "")
    if head is None or old is None or not old.is_populated:
        return Unfit("FULL", "this is its first load")
    is_kept = query.keeps(old, stage)
    # Release 0.1 recorded only its plan, which another planner or parser would not give either.
    is_same_query = query.is_query_of(old) or (query.recorded(old) is None and not is_redefined)
    if not is_kept and not (is_same_query and (not stage.is_result or query.shows(head.schema))):
        return Unfit("REINITIALIZE", _REPLACED)
    if head.partition_columns != (query.options.partition_by if stage.is_result else ()):
        return Unfit("REINITIALIZE", "it is to be partitioned by other columns")
    for version in inputs:
        if version.head.id not in old.inputs and (is_kept or not version.is_state):
            return Unfit("REINITIALIZE", f"{version.title} was replaced")
        if version.number < old.inputs.get(version.head.id, 0):
            return Unfit("REINITIALIZE", f"{version.title} has gone back to version {version.number}")
    has_columns = head.schema.names == stage.names and types_of(head.schema) == stage.stored_types
    if not is_kept:
        return Unfit("FULL", RELAID if query.is_query_of(old) else f"{_REPLACED}, or is planned anew", has_columns)
    return None if has_columns else Unfit("REINITIALIZE", "its columns are not those of its query")


def why_unrelated(old: Frontier, version: Version, now: datetime) -> str | None:
    """Why the version that a table has read may not be an ancestor of this one."""
    log, head, read = version.log, version.head, old.inputs[version.head.id]
    found, expected = log.fingerprint(read), old.commits.get(head.id)
    if old.fit is None and head.has(MENDED):
        return f"it was computed while statistics of {version.title} may have hidden rows"
    if found is None:
        # A commit that took its place would be too young to have been cleaned away.
        is_known = not expected or now - old.evaluated_at < head.log_retention
        return None if is_known else f"the log of {version.title} no longer shows which version {read} it read"
    if expected is None:
        is_later = log.entry(read).info.get("timestamp", 0) * 1000 > old.micros
        is_other = is_later and old.fit is None and head.id in old.cut
    else:
        is_other = found != expected
    return f"version {read} of {version.title} is not the commit that it read, as after a restore" if is_other else None


def has_lost_input(table: StreamTable, heads: Heads) -> bool:
    """Whether `why_unrelated` would find something, by the catalog's frontier. A version's number cannot tell."""
    old = table.frontier
    for source in table.binding.dependencies if old else ():
        head, log = heads.find(source.location), heads.workspace.log(source.location)
        if old and head and head.id in old.inputs:
            version = Version(source.title, log, head, head.version)
            if old.inputs[head.id] > head.version or why_unrelated(old, version, old.evaluated_at):
                return True
    return False
