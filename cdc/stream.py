"""The change feeds of several tables as one stream, with a struct column for each table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from streamer.checkpoints.frontier import Cut
from streamer.checkpoints.generations import Generation

# Delta's default of 1,000 files would split a large commit over two batches.
_NO_FILE_LIMIT = 2**31 - 1


def open_stream(spark: SparkSession, generation: Generation, locations: Mapping[str, str]) -> DataFrame:
    """The stream that a checkpoint belongs to. Offsets are positional, so the order of its sources is kept."""
    feeds = [
        spark.readStream.format("delta")
        .option("readChangeFeed", "true")
        .option("startingVersion", start.version)
        .option("maxFilesPerTrigger", _NO_FILE_LIMIT)
        .load(locations[start.source])
        .select(F.struct("*").alias(_column(start.source)))
        for start in generation.starts
    ]
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), feeds)


@dataclass(frozen=True)
class Batch:
    """The rows of one micro-batch: each source's versions after one cut, through another."""

    rows: DataFrame
    after: Cut
    through: Cut

    def holds(self, source: str, after: int, through: int) -> bool:
        return (self.after.get(source), self.through.get(source)) == (after, through)

    @staticmethod
    def feed(rows: DataFrame, source: str) -> DataFrame:
        """One source's part of a batch's rows."""
        column = _column(source)
        return rows.where(F.col(column).isNotNull()).select(f"{column}.*")


def _column(source: str) -> str:
    return f"source_{source.encode().hex()}"
