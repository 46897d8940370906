"""What Streamer is measured against: a full refresh on Spark or DuckDB, and a bare MERGE of the ready-made delta."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import duckdb
from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession

from benchmarks.measure import Case
from benchmarks.tpch_changes import link
from streamer import Streamer
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.sql_text import quote


def for_large_queries(spark: SparkSession) -> SparkSession:
    """Adaptive execution, with enough partitions for it to choose from."""
    session = spark.newSession()
    session.conf.set("spark.sql.adaptive.enabled", "true")
    session.conf.set("spark.sql.shuffle.partitions", str(8 * spark.sparkContext.defaultParallelism))
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "32m")
    return session


def for_merges(spark: SparkSession) -> SparkSession:
    """The settings under which a MERGE of a frozen source is quickest."""
    session = spark.newSession()
    session.conf.set("spark.sql.adaptive.enabled", "false")
    session.conf.set("spark.sql.shuffle.partitions", str(spark.sparkContext.defaultParallelism))
    session.conf.set("spark.databricks.delta.merge.materializeSource", "none")
    return session


def overwrite(spark: SparkSession, query: str, path: Path) -> None:
    """A full refresh: the plain query, written with one Delta overwrite."""
    rows = spark.sql(query)
    rows.toDF(*(f"c{n}" for n in range(len(rows.columns)))).write.format("delta").mode("overwrite").save(str(path))


def on_duckdb(case: Case, query: str, sources: Path, folder: Path, *, as_parquet: bool = False) -> None:
    """Time DuckDB's recompute from a folder of Delta tables, into a Parquet file.

    With `as_parquet` it is handed their files and spared their logs, which is right if they have no deletion vectors.
    """
    folder.mkdir(parents=True, exist_ok=True)
    extension = next(Path(str(resources.files("duckdb_extension_delta"))).rglob("delta.duckdb_extension"))
    with duckdb.connect(config={"memory_limit": "8GB", "temp_directory": str(folder / "spilled")}) as connection:
        connection.load_extension(str(extension))
        for source in sources.iterdir():
            rows = connection.table_function("delta_scan", [str(source)])
            if as_parquet:
                listed = connection.table_function("delta_list_files", [str(source)]).select("data_file").fetchall()
                rows = connection.read_parquet([file for (file,) in listed])
            rows.create_view(source.name)
        with case.timing("DuckDB"):
            connection.sql(query).write_parquet(str(folder / "duck"))


def is_same(rows: DataFrame, path: Path) -> bool:
    """Whether these are the very rows that a full refresh wrote."""
    written = rows.sparkSession.read.format("delta").load(str(path))
    return rows.exceptAll(written).union(written.exceptAll(rows)).isEmpty()


def has_same_sums(rows: DataFrame, path: Path) -> bool:
    """As `is_same`, by the count and the sum of the rows' hashes. It needs no shuffle."""
    sums = "count(1)", "sum(CAST(xxhash64(to_json(struct(*))) AS DECIMAL(38,0)))"
    written = rows.sparkSession.read.format("delta").load(str(path))
    return rows.toDF(*written.columns).selectExpr(*sums).collect() == written.selectExpr(*sums).collect()


def latest_version(spark: SparkSession, path: str | Path) -> int:
    return int(DeltaTable.forPath(spark, str(path)).history(1).collect()[0]["version"])


def feed(spark: SparkSession, path: str | Path, after: int, through: int) -> DataFrame:
    reader = spark.read.format("delta").option("readChangeFeed", "true")
    return reader.options(startingVersion=after + 1, endingVersion=through).load(str(path))


def freeze(rows: DataFrame, view: str) -> DataFrame:
    """Compute some rows, as a view that Spark broadcasts if they are few."""
    frozen = rows.localCheckpoint()
    (frozen.hint("broadcast") if frozen.count() <= 200_000 else frozen).createOrReplaceTempView(view)
    return frozen


class Floor:
    """A copy of a stream table, with deletion vectors if it is large, that follows it by one MERGE for each refresh."""

    def __init__(self, streamer: Streamer, table: str, keys: Sequence[str], folder: Path) -> None:
        self._session = for_merges(streamer.spark)
        self._original, self._copy, self._keys = streamer.location(table), folder, [quote(key) for key in keys]
        shutil.copytree(self._original, folder, copy_function=link)
        self._version = latest_version(self._session, folder)
        if DeltaTable.forPath(self._session, str(folder)).detail().collect()[0]["sizeInBytes"] >= SMALL_TABLE_BYTES:
            self._session.sql(
                f"ALTER TABLE {quote('delta', str(folder))} SET TBLPROPERTIES (delta.enableDeletionVectors = true)"
            )
        self._columns = [quote(name) for name in self._session.read.format("delta").load(str(folder)).columns]

    def follow(self, case: Case, counts: bool) -> None:
        delta = freeze(self._delta(), "ready")
        on = " AND ".join(f"t.{key} <=> s.{key}" for key in self._keys) or "TRUE"
        statement = (
            f"MERGE INTO {quote('delta', str(self._copy))} t USING ready s ON {on} "
            "WHEN MATCHED AND s._change_type = 'delete' THEN DELETE "
            f"WHEN MATCHED THEN UPDATE SET {', '.join(f't.{name} = s.{name}' for name in self._columns)} "
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(self._columns)}) "
            f"VALUES ({', '.join(f's.{name}' for name in self._columns)})"
        )
        with case.timing("floor", counts):
            self._session.sql(statement)
        delta._jdf.logicalPlan().rdd().unpersist(False)

    def _delta(self) -> DataFrame:
        """One row for each key that the last refresh touched: the new row if there is one, and else the old."""
        after, self._version = self._version, latest_version(self._session, self._original)
        rows = feed(self._session, self._original, min(after, self._version - 1), self._version)
        rows.where(f"_commit_version > {after} AND _change_type <> 'update_preimage'").createOrReplaceTempView("fed")
        partition = f"PARTITION BY {', '.join(self._keys)}" if self._keys else ""
        return self._session.sql(
            f"SELECT * FROM fed QUALIFY row_number() OVER ({partition} ORDER BY _change_type = 'delete') = 1"
        )
