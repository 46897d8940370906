"""Applying events to a mirror that has a key, in one merge.

One job works out each key's outcome, and on its way counts both the changes and the signs of lost or misordered events.
So the costlier checks run only when such a count is not zero, and always before anything is written.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from streamer.cdc.messages.shape import Shape
from streamer.cdc.mirroring.keyed import History
from streamer.cdc.mirroring.progress import Progress
from streamer.cdc.mirroring.summary import Summary
from streamer.checkpoints.delta import Write, keys_of
from streamer.checkpoints.delta.columns import type_of
from streamer.operators.dialect import render
from streamer.operators.exactness import identical
from streamer.operators.expressions import Column, all_of
from streamer.operators.interpreter import Effect
from streamer.operators.lookups import Sought
from streamer.operators.plan import DELETE, FILE, INSERT, OPERATION, RESTATE, ROW, UPDATE, Apply
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.sources import journal
from streamer.sources.gone import Gone
from streamer.sources.mirror import EPOCH, POSITION, Mirror
from streamer.spark import jvm
from streamer.spark.frozen import Frozen

_BROADCAST_KEYS = 200_000
_ONE_TASK_ROWS = 20_000


@dataclass(frozen=True)
class Anomalies:
    """What looks odd among some events, as `History.outcome` counts it."""

    replays: int
    clashes: int
    differences: int
    moves: int


Judge = Callable[[DataFrame, History, Anomalies], DataFrame | None]
"""Checks the anomalies. It raises, accepts the events with None, or gives others, which are judged in turn."""


def history_of(
    mirror: Mirror, shape: Shape, events: DataFrame, summary: Summary, progress: Progress, *, replaces: bool = False
) -> History:
    """What is known of the events' keys. A truncate or a resync concerns every row."""
    truncate, table = summary.truncate(progress), mirror.stored.as_input
    is_narrowed = not (truncate or replaces)
    # The ranges take a pass over the events, which pays only if the stored rows are more.
    if is_narrowed and mirror.stored.size >= SMALL_TABLE_BYTES and mirror.stored.count() > summary.total("events"):
        table = mirror.part(_sought(events, shape))
    helpers = f"{POSITION} AS position", f"{EPOCH} AS epoch", f"struct({FILE.name}, {ROW.name}) AS place"
    stored = table.rows().selectExpr(*shape.numbered(), *helpers)
    needs_gone = not replaces and (summary.may_revive(progress) or summary.total("placeholders"))
    gone = Gone(mirror.workspace, mirror.source).rows(shape, progress.offsets) if needs_gone else None

    def asked_for(rows: DataFrame) -> DataFrame:
        keys = events.selectExpr(*(f"{key} AS asked_{key}" for key in shape.keys))
        keys = keys.hint("broadcast") if summary.total("events") <= _BROADCAST_KEYS else keys
        return rows.join(keys, [rows[key].eqNullSafe(keys[f"asked_{key}"]) for key in shape.keys], "left_semi")

    # A key's whole history is sorted together anyway, so the join pays only where it keeps most rows out of that.
    if is_narrowed and mirror.stored.count() > max(_ONE_TASK_ROWS, 4 * summary.total("events")):
        stored = asked_for(stored)
    return History(shape, progress, stored, gone, truncate, replaces)


def apply(
    mirror: Mirror, history: History, events: DataFrame, progress: Progress, frozen: Frozen, judge: Judge
) -> None:
    """`progress` is where the events lead, before what only their outcome tells."""
    shape, head = history.shape, mirror.head
    assert head is not None
    written = [*shape.schema.fields, head.schema[POSITION], head.schema[EPOCH]]
    fields = [(field.name, type_of(field.dataType)) for field in written]
    new, old = ([Column(f"{side}{n}", type) for n, (_, type) in enumerate(fields)] for side in ("new", "old"))
    stored = [*shape.values, "position", "epoch"]
    rows = history.outcome(events).selectExpr(
        "*",
        *(f"old.{name} AS {column.name}" for name, column in zip(stored, old, strict=True)),
        *(f"new.{name} AS {column.name}" for name, column in zip(shape.values, new, strict=False)),
        f"rank AS {new[-2].name}",
        f"{progress.epoch} AS {new[-1].name}",
        "old.place.*",
    )
    is_same = render(all_of(identical(a, b) for a, b in zip(new[:-2], old[:-2], strict=True)))
    operation = (
        f"CASE WHEN old IS NULL THEN IF(new IS NULL, NULL, '{INSERT}') WHEN new IS NULL THEN '{DELETE}' "
        f"WHEN NOT ({is_same}) THEN '{UPDATE}' "
        f"WHEN rank IS NOT NULL AND NOT (rank <=> old.position AND old.epoch = {progress.epoch}) THEN '{RESTATE}' END"
    )
    rows = rows.selectExpr("* EXCEPT (old, new)", f"{operation} AS {OPERATION.name}")
    counts = [f"count_if({OPERATION.name} = '{op}')" for op in (INSERT, UPDATE, DELETE, RESTATE)]
    files = f"array_join(CAST(collect_set(IF({OPERATION.name} IS NULL, NULL, {FILE.name})) AS ARRAY<STRING>), ',')"
    # A struct's own maximum is not among the aggregates that a job can take on its way.
    gone = ["count_if(is_deleted)", *(f"max(IF(is_deleted, rank.{part}, 0))" for part in ("commit", "place"))]
    odd = [f"sum({name})" for name in Anomalies.__annotations__]
    outcome, values = jvm.checkpoint(rows, [*counts, files, *gone, *odd])
    frozen.keep(outcome)
    inserts, updates, deletes, restates, touched, deleted, commit, place, *doubts = (value or 0 for value in values)
    anomalies = Anomalies(*doubts)
    if anomalies.moves and not history.is_spread:
        apply(mirror, replace(history, is_spread=True), events, progress, frozen, judge)
        return
    if (others := judge(events, history, anomalies)) is not None:
        apply(mirror, history, frozen(others), progress, frozen, judge)
        return
    if not history.replaces:
        nth = f"row_number() OVER ({history.order})"
        journal.keep(mirror, lambda: history.judged(events).where("counts AND offset >= 0"), shape, nth)
    touched_files = frozenset(map(int, str(touched).split(",") if touched else ()))
    effect = Effect(inserts, updates, deletes, restates, touched_files)
    if deleted:
        gathered = outcome.coalesce(1) if deleted <= _BROADCAST_KEYS else outcome
        Gone(mirror.workspace, mirror.source).add(gathered, shape, progress.epoch)
    last = max(progress.last_gone[0], commit), max(progress.last_gone[1], place), 0
    progress = progress.changed(replayed=progress.replayed + anomalies.replays, last_gone=last)
    if history.truncate:
        progress = progress.changed(truncated_at=max(history.truncate.position, progress.truncated_at))

    def writing(write: Write) -> bool:
        if not (count := inserts + updates + deletes + restates):
            return False
        step = Apply("", tuple(zip(new, (name for name, _ in fields), strict=True)), tuple(old))
        changes = outcome.where(f"{OPERATION.name} IS NOT NULL")
        is_small = count <= _ONE_TASK_ROWS and write.copied_bytes(effect) < SMALL_TABLE_BYTES
        changes = changes.coalesce(1) if is_small else changes
        write.apply(step, effect, changes, broadcasts=count <= _BROADCAST_KEYS, is_one_task=is_small)
        return True

    mirror.commit(progress, writing)


def _sought(events: DataFrame, shape: Shape) -> Sought:
    """The ranges of the events' keys, by which the mirror's files and pages are skipped."""
    columns = {
        name: Column(key, type_of(shape.schema[name].dataType)) for name, key in zip(shape.key, shape.keys, strict=True)
    }
    return keys_of(events, columns)
