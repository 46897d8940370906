"""Checking the one law: a table equals its query on the versions that its frontier records."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from pyspark.sql import DataFrame

from streamer import progress
from streamer.catalog.records import StreamTable
from streamer.checkpoints.delta.commits import LostRace
from streamer.checkpoints.delta.versions import Version
from streamer.checkpoints.frontier import Frontier
from streamer.models import Verification
from streamer.operators import interpreter
from streamer.operators.comparison import compare, counting
from streamer.operators.plan import TARGET
from streamer.operators.stages import Stage
from streamer.queries.compilation import CompiledQuery
from streamer.queries.resolution import without_helpers
from streamer.refresh import fitness
from streamer.refresh.cycles import FixedPoint
from streamer.refresh.engine import SparkEngine, Table
from streamer.refresh.refresher import Refresher
from streamer.refresh.results import result_table
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


def verify(refresher: Refresher, table: StreamTable) -> Verification:
    workspace = refresher.workspace
    with workspace.working(), workspace.catalog.locks.holding(table.uid):
        progress.report(f"Verifying {table.name}")
        heads = Heads(workspace)
        placed = refresher.storage.placed(table, refresher.compiler.query(table, heads), heads)
        query = placed.query
        standing = refresher.storage.standing(table, table.location, heads)
        # After a write by someone else, the catalog still knows what the table should hold.
        frontier = standing.frontier or table.frontier
        report = Verification(name=table.name, ok=False, frontier=frontier, problem=standing.position.problem)
        if standing.head is None or frontier is None or not frontier.is_populated:
            report.problem = report.problem or "it is not populated"
            return report
        stored = Version(table.name, workspace.log(table.location), standing.head, standing.head.version)
        shown = without_helpers(stored.rows())
        report.rows = shown.count()
        places = {source.view: source.dependency.location for source in query.sources}
        versions = _at(frontier, places, workspace, heads, {own.view: own.dependency.title for own in query.sources})
        doubts = (fitness.why_unrelated(frontier, own, frontier.evaluated_at) for own in versions.values())
        if not (query.shows(standing.head.schema) and query.is_query_of(frontier)):
            report.problem = "it, or a table or a view that it reads, has changed shape since its last refresh"
        elif doubt := next(filter(None, doubts), None):
            report.problem = doubt
        elif query.is_volatile:
            report.not_compared = [f"its rows, since {query.obstacle}"]
        elif query.cycle:
            _compare_on_cycle(refresher, table, stored, frontier, heads, report)
        else:
            if query.runs_on_spark and not query.keeps(frontier, query.stages[-1]):
                query = query.recomputed(fitness.RELAID)
            states = {stage.name: place for stage, place in placed.locations.items() if place != table.location}
            versions |= _at(frontier, states, workspace, heads) | {query.stages[-1].name: stored}
            _compare(workspace, query, versions, frontier.micros, report)
        if frontier.is_inexact and (report.missing_rows or report.extra_rows):
            report.problem = "it, or a table above it, skipped changes and has not been rebuilt since"
        report.ok = not (report.problem or report.missing_rows or report.extra_rows)
        return report


def _at(
    frontier: Frontier,
    places: Mapping[str, str],
    workspace: Workspace,
    heads: Heads,
    titles: Mapping[str, str] | None = None,
) -> dict[str, Version]:
    """The recorded version of each table. An internal one may have been lost."""
    found = {name: head for name, place in places.items() if (head := heads.find(place)) and head.id in frontier.inputs}
    titles = titles or {}
    return {
        name: Version(titles.get(name, name), workspace.log(places[name]), head, frontier.inputs[head.id])
        for name, head in found.items()
    }


def _compare_on_cycle(
    refresher: Refresher, table: StreamTable, stored: Version, frontier: Frontier, heads: Heads, report: Verification
) -> None:
    workspace, graph = heads.workspace, heads.workspace.catalog.world().graph
    queries = {mate.uid: refresher.compiler.query(mate, heads) for mate in graph.in_order(graph.unit(table.uid))}
    places = {source.view: source.dependency.location for query in queries.values() for source in query.sources}
    versions, query = _at(frontier, places, workspace, heads), queries[table.uid]
    with FixedPoint(workspace, graph, queries, versions, frontier.micros) as cycle:
        own = versions | {query.snapshot.name: stored}
        _compare(workspace, query, own, frontier.micros, report, partial(cycle.rows, table.uid))


def _compare(
    workspace: Workspace,
    query: CompiledQuery,
    versions: Mapping[str, Version],
    micros: int,
    report: Verification,
    given: Callable[[], DataFrame] | None = None,
) -> None:
    tables = {name: version.table for name, version in versions.items()}
    stages = query.program.stages if query.program else ()
    has_state = query.is_differential and all(stage.name in versions for stage in stages)

    def differences(stage: Stage, tables: Mapping[str, Table]) -> tuple[int, int]:
        found = []
        for comparison in map(compare, stage.strategy.checks()):
            with SparkEngine(workspace, tables, reads_whole=True) as engine:
                counts = interpreter.run(comparison.plan, engine, now=micros).counts
            found.append((counts[comparison.missing], counts[comparison.extra]))
        return _summed(found)

    def has_choices(stage: Stage) -> bool:
        choices = stage.strategy.open_choices()
        with SparkEngine(workspace, tables | {TARGET: tables[stage.name]}, reads_whole=True) as engine:
            steps = map(counting, choices or [])
            return choices is None or any(
                interpreter.run((step,), engine, now=micros).counts[step.name] for step in steps
            )

    if query.runs_on_spark:
        result = result_table(workspace, query, versions, micros, given) | {TARGET: tables[query.stages[-1].name]}
        try:
            report.missing_rows, report.extra_rows = differences(query.snapshot, result)
        except LostRace:
            report.problem = "its query can read only the latest version of a source, and that has moved on"
        if not (report.missing_rows or report.extra_rows):
            return
    is_open = [stage for stage in stages if stage.strategy.ambiguity and (not has_state or has_choices(stage))]
    report.not_compared = list(dict.fromkeys(filter(None, (stage.strategy.ambiguity for stage in is_open))))
    if has_state and (report.not_compared or not query.runs_on_spark):
        # The recompute may have made other choices. So check each stage against what the one before it chose.
        each = [differences(stage, tables | {TARGET: tables[stage.name]}) for stage in stages]
        report.missing_rows, report.extra_rows = _summed(each)
    elif not query.runs_on_spark:
        report.problem = "one of its internal tables is gone"


def _summed(counts: list[tuple[int, int]]) -> tuple[int, int]:
    return sum(missing for missing, _ in counts), sum(extra for _, extra in counts)
