"""A query's own text, run on given versions of its sources."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pyspark.sql import DataFrame

from streamer.checkpoints.delta import LostRace, Table, Version
from streamer.queries.compilation import CompiledQuery
from streamer.queries.resolution import without_helpers
from streamer.spark import jvm, plans
from streamer.spark.session import WorkSession


def result_table(
    work: WorkSession,
    query: CompiledQuery,
    versions: Mapping[str, Version],
    micros: int,
    given: Callable[[], DataFrame] | None = None,
) -> dict[str, Table]:
    """The table that the query's snapshot stage reads. On a cycle, its rows are `given`."""

    def rows() -> DataFrame:
        for source in query.sources:
            version = versions[source.view]
            read = version.rows_by_delta() if query.runs_as_typed else version.rows()
            without_helpers(read).createOrReplaceTempView(source.view)
        result = plans.analyse_query(work.session, query.text_at(micros)).toDF(*query.schema.names)
        if not (query.unpinned or query.runs_as_typed):
            return result
        work.tune({})
        result = result.localCheckpoint()
        # Where the text reads tables at their latest, the result counts only if they stood still throughout.
        for version in (versions[source.view] for source in query.unpinned):
            head = version.head_now()
            if head is None or (head.id, head.version) != (version.head.id, version.number):
                raise LostRace(f"{version.title} changed while the query, which cannot be pinned to a version, ran")
        return result

    size = sum(version.head.size for view, version in versions.items() if given or view in query.resolution.sources)
    return {query.snapshot.inputs[0]: Table(given or rows, size)}


def check_runs(work: WorkSession, query: CompiledQuery, versions: Mapping[str, Version], micros: int) -> None:
    """Raise the error of a query that `runs_as_typed`, if it has one on these versions. Nothing is written."""
    (table,) = result_table(work, query, versions, micros).values()
    jvm.release(table.rows())
