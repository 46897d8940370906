"""The change feeds of several tables as one stream. Its offsets say how far each table has got."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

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
        .select(F.lit(start.source).alias("source"))
        for start in generation.starts
    ]
    return reduce(lambda left, right: left.union(right), feeds)
