"""The foreachBatch bodies that a good engineer would write for the shop's queries.

They know what Streamer cannot: that `id` is a key, and that `customers` never changes. Each freezes its delta
once, broadcasts it if it is small, and bounds its MERGE by the delta's least and greatest keys.
"""

from __future__ import annotations

from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from benchmarks import baselines
from benchmarks.measure import Case
from benchmarks.shop import SHAPES
from streamer.sql_text import quote

_LATEST = (
    "(SELECT * FROM batch WHERE _change_type <> 'update_preimage' "
    "QUALIFY row_number() OVER (PARTITION BY id ORDER BY _commit_version DESC) = 1)"
)
_SIGN = "IF(_change_type IN ('insert', 'update_postimage'), 1, -1)"
_SUMS = f"SUM(amount * {_SIGN}) AS total, SUM({_SIGN}) AS n"
_UPSERT = (
    "WHEN MATCHED AND s.goes THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED AND NOT s.goes THEN INSERT *"
)
_ADD = (
    "WHEN MATCHED AND t.n + s.n = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET total = t.total + s.total, n = t.n + s.n "
    "WHEN NOT MATCHED THEN INSERT *"
)
HANDLERS = {
    "filter": (
        f"SELECT id, store, amount, note, _change_type = 'delete' OR amount < 500 AS goes FROM {_LATEST}",
        _UPSERT,
    ),
    "aggregate": (f"SELECT store, {_SUMS} FROM batch GROUP BY store", _ADD),
    "join": (
        "SELECT id, amount, name, region, _change_type = 'delete' AS goes "
        f"FROM {_LATEST} JOIN customers USING (customer)",
        _UPSERT,
    ),
    "join-aggregate": (f"SELECT region, {_SUMS} FROM batch JOIN customers USING (customer) GROUP BY region", _ADD),
}


class ByHand:
    def __init__(self, spark: SparkSession, shape: str, folder: Path) -> None:
        self._session = baselines.for_merges(spark)
        self._shape, self._folder = SHAPES[shape], folder
        self._delta, self._clauses = HANDLERS[shape]
        self._source = self._session.sql("DESCRIBE DETAIL sales").collect()[0]["location"]
        self._version = baselines.latest_version(self._session, self._source)
        vectors = {"delta.enableDeletionVectors": str(self._shape.key == "id").lower()}
        self._session.sql(self._shape.query).write.format("delta").options(**vectors).save(str(folder))

    def follow(self, case: Case, counts: bool) -> None:
        session, key = self._session, self._shape.key
        after, self._version = self._version, baselines.latest_version(session, self._source)
        with case.timing("by hand", counts):
            baselines.feed(session, self._source, after, self._version).createOrReplaceTempView("batch")
            delta = session.sql(self._delta).localCheckpoint()
            low, high, count = delta.selectExpr(f"min({key})", f"max({key})", "count(1)").collect()[0]
            (delta.hint("broadcast") if count <= 200_000 else delta).createOrReplaceTempView("changes")
            session.sql(
                f"MERGE INTO {quote('delta', str(self._folder))} t USING changes s "
                f"ON t.{key} = s.{key} AND t.{key} BETWEEN {low} AND {high} {self._clauses}"
            )
        delta._jdf.logicalPlan().rdd().unpersist(False)

    @property
    def rows(self) -> DataFrame:
        return self._session.read.format("delta").load(str(self._folder))
