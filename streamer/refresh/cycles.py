"""The least fixed point of tables that read each other. It is found in memory, and only then is any table written.

The queries are monotone, so from rows that all belong to the fixed point, each pass can only add rows. It has been
reached when a pass adds none. Starting from no rows drops those that only support each other.
"""

from __future__ import annotations

from collections.abc import Mapping

from pyspark.sql import DataFrame

from streamer.catalog.world import World
from streamer.checkpoints.delta import Version, tuning
from streamer.errors import RefreshError
from streamer.operators.text.monotony import why_not_monotone
from streamer.queries.compilation import CompiledQuery
from streamer.queries.resolution import without_helpers
from streamer.spark import jvm, plans
from streamer.spark.session import WorkSession

MOST_ROWS = 100_000_000
_FEW_ROWS = 10_000


class FixedPoint:
    """Computes a cycle's tables when first asked. `queries` are by uid, and `inputs` has what they read outside."""

    def __init__(
        self,
        work: WorkSession,
        world: World,
        queries: Mapping[str, CompiledQuery],
        inputs: Mapping[str, Version],
        micros: int,
    ) -> None:
        self._work, self._graph = work, world.graph
        self._most_iterations = world.settings().max_fixpoint_iterations
        self._queries = queries
        self._inputs = inputs
        self._micros = micros
        self._rows: dict[str, DataFrame] = {}
        self._made: dict[str, DataFrame] = {}
        self._start: Mapping[str, Version] = {}
        self.iterations: int | None = None

    def __enter__(self) -> FixedPoint:
        return self

    def __exit__(self, *_: object) -> None:
        while self._made:
            jvm.release(self._made.popitem()[1])

    def start_from(self, stored: Mapping[str, Version], grown: list[str]) -> None:
        """Keep the stored fixed point, if some inputs have only `grown` since, and that can take no row."""
        queries = self._queries.values()
        if not any(q.is_timed or why_not_monotone(q.resolution.text, grown, q.aggregates) for q in queries):
            self._start = stored

    def rows(self, uid: str) -> DataFrame:
        if self.iterations is None:
            self.iterations = self._iterate()
            self._work.enter(self._queries[uid].definition)
        return self._rows[uid]

    def _iterate(self) -> int:
        session, counts = self._work.session, {uid: version.count() for uid, version in self._start.items()}
        for uid, query in self._queries.items():
            empty = plans.stand_in(session, query.schema).limit(0)
            self._rows[uid] = without_helpers(self._start[uid].rows()) if self._start else empty
        for iteration in range(1, self._most_iterations + 1):
            before = {uid: counts.get(uid, 0) for uid in self._queries}
            for uid in self._queries:
                counts[uid] = self._evaluate(uid, is_small=sum(counts.values()) <= _FEW_ROWS)
            if counts == before:
                return iteration
            if sum(counts.values()) > MOST_ROWS:
                break
        names = ", ".join(self._graph.tables[uid].name for uid in self._queries)
        raise RefreshError(
            "NO_FIXED_POINT",
            f"The cycle of {names} still grew in iteration {iteration}, to {sum(counts.values()):,} rows.",
            "UNION in place of UNION ALL ends on data that has cycles. Or raise max_fixpoint_iterations.",
        )

    def _evaluate(self, uid: str, *, is_small: bool) -> int:
        work, query = self._work, self._queries[uid]
        work.enter(query.definition)
        is_light = is_small and all(version.size <= tuning.LIGHT_BYTES for version in self._inputs.values())
        work.tune(tuning.for_light() if is_light else {})
        for source in query.sources:
            mate = self._graph.stream_table(source.dependency)
            rows = self._rows.get(mate.uid) if mate else None
            rows = without_helpers(self._inputs[source.view].rows()) if rows is None else rows
            (rows.coalesce(1) if is_light else rows).createOrReplaceTempView(source.view)
        result = plans.analyse_query(work.session, query.text_at(self._micros)).toDF(*query.schema.names)
        # A UNION ALL adds up its partitions at each pass.
        made, (count,) = jvm.checkpoint(result.coalesce(1 if is_light else 8 * work.parallelism), ["count(1)"])
        if uid in self._made:
            jvm.release(self._made[uid])
        self._made[uid] = made
        # Spark multiplies its size estimates at each join, and their digits would double with every pass.
        self._rows[uid] = jvm.without_statistics(made)
        return int(count or 0)
