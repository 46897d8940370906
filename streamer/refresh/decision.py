"""Deciding what a refresh does to one stored table, before it does anything.

Following the changes is cheapest, but is exact only if the stored rows are those of today's query, and the inputs still
descend from the versions that were read. `decide` is pure, so `explain` and `plan` can show its answer.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from streamer.catalog.records import StreamTable
from streamer.checkpoints.delta import MENDED, Version
from streamer.checkpoints.delta.columns import types_of
from streamer.checkpoints.frontier import Frontier
from streamer.models import Action
from streamer.operators.stages import Stage
from streamer.queries.compilation import CompiledQuery
from streamer.refresh.stored import StoredState
from streamer.spark.heads import Heads

RELAID = "its state is laid out anew, and its query is the same"
_REPLACED = "its query, or a table or a view that it reads, was replaced or changed shape"


Way = Literal["nothing", "skip", "follow", "recompute", "reconcile", "rebuild"]
WAYS: dict[Way, str] = {
    "nothing": "do nothing",
    "skip": "skip the changes",
    "follow": "follow the changes",
    "recompute": "recompute it",
    "reconcile": "recompute it, and write the rows that differ",
    "rebuild": "rebuild it",
}
"""From the least work to the most."""


@dataclass(frozen=True)
class Decision:
    """What a refresh is to do, under which action in the history, and why."""

    way: Way
    action: Action
    reason: str = ""
    needs_approval: bool = False
    """Whether a table with on_rebuild="wait" waits instead."""

    def __str__(self) -> str:
        return f"The next refresh would {WAYS[self.way]}" + (f": {self.reason}." if self.reason else ".")


@dataclass(frozen=True)
class Facts:
    """What is known of a stored table and its inputs before any of their rows is read."""

    unfit: Decision | None = None
    """What `why_unfit` found."""
    skips: bool = False
    force_full: bool = False
    unrelated: str | None = None
    """What `why_unrelated` found."""
    has_moved: bool = False
    """Whether an input has changed, or the clock where that matters."""
    why_full: str | None = None
    """Why the changes are not to be followed: the query has no delta, or a recompute would cost less."""


def decide(facts: Facts) -> Decision:
    if facts.unfit:
        return facts.unfit
    if facts.skips:
        return Decision("skip", "NO_DATA", "reset_fuse skipped its changes")
    if facts.force_full:
        return Decision("recompute", "FULL", "a full refresh was asked for")
    if facts.unrelated:
        return Decision("recompute", "FULL", facts.unrelated, needs_approval=True)
    if not facts.has_moved:
        return Decision("nothing", "NO_DATA")
    if facts.why_full is not None:
        return Decision("recompute", "FULL", facts.why_full)
    return Decision("follow", "DIFFERENTIAL")


def _rebuild(action: Action, reason: str, keeps_rows: bool = False) -> Decision:
    return Decision("reconcile" if keeps_rows else "rebuild", action, reason, needs_approval=True)


def why_unfit(
    query: CompiledQuery,
    stage: Stage,
    state: StoredState,
    inputs: Iterable[Version],
    *,
    has_existed: bool,
    is_redefined: bool,
) -> Decision | None:
    """How a table is computed from scratch, if its stored rows cannot be built on."""
    head, old = state.head, state.frontier
    if head is None and has_existed:
        return _rebuild("REINITIALIZE", "its Delta table is gone")
    if head and old is None:
        return _rebuild("REINITIALIZE", state.position.problem or "")
    if head is None or old is None or not old.is_populated:
        return _rebuild("FULL", "this is its first load")
    is_kept = query.keeps(old, stage)
    # Release 0.1 recorded only its plan, which another planner or parser would not give either.
    is_same_query = query.is_query_of(old) or (query.recorded(old) is None and not is_redefined)
    if not is_kept and not (is_same_query and (not stage.is_result or query.shows(head.schema))):
        return _rebuild("REINITIALIZE", _REPLACED)
    if head.partition_columns != (query.options.partition_by if stage.is_result else ()):
        return _rebuild("REINITIALIZE", "it is to be partitioned by other columns")
    for version in inputs:
        if version.head.id not in old.inputs and (is_kept or not version.is_state):
            return _rebuild("REINITIALIZE", f"{version.title} was replaced")
        if version.number < old.inputs.get(version.head.id, 0):
            return _rebuild("REINITIALIZE", f"{version.title} has gone back to version {version.number}")
    has_columns = head.schema.names == stage.names and types_of(head.schema) == stage.stored_types
    if not is_kept:
        return _rebuild("FULL", RELAID if query.is_query_of(old) else f"{_REPLACED}, or is planned anew", has_columns)
    return None if has_columns else _rebuild("REINITIALIZE", "its columns are not those of its query")


def why_unrelated(old: Frontier, version: Version, now: datetime) -> str | None:
    """Why the version that a table has read may not be an ancestor of this one."""
    head, read = version.head, old.inputs[version.head.id]
    found, expected = version.fingerprint(read), old.commits.get(head.id)
    if old.fit is None and head.has(MENDED):
        return f"it was computed while statistics of {version.title} may have hidden rows"
    if found is None:
        # A commit that took its place would be too young to have been cleaned away.
        is_known = not expected or now - old.evaluated_at < head.log_retention
        return None if is_known else f"the log of {version.title} no longer shows which version {read} it read"
    if expected is None:
        is_later = (version.commit_time(read) or old.evaluated_at) > old.evaluated_at
        is_other = is_later and old.fit is None and head.id in old.cut
    else:
        is_other = found != expected
    return f"version {read} of {version.title} is not the commit that it read, as after a restore" if is_other else None


def has_lost_input(table: StreamTable, heads: Heads) -> bool:
    """Whether `why_unrelated` would find something, by the catalog's frontier. A version's number cannot tell."""
    old = table.frontier
    for source in table.binding.dependencies if old else ():
        if old and (head := heads.find(source.location)) and head.id in old.inputs:
            version = heads.version(source.location, title=source.title)
            if old.inputs[head.id] > head.version or why_unrelated(old, version, old.evaluated_at):
                return True
    return False
