"""The settings that suit each size of read. They affect only speed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession

from streamer.checkpoints.builds import FOR_INTERPRETING
from streamer.operators.bounds import LISTED_TOGETHER

_INTERPRETED = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.subexpressionElimination.enabled": "false",
} | FOR_INTERPRETING
_BLOOM = "spark.sql.optimizer.runtime.bloomFilter"

LIGHT_BYTES = 1 << 20
"""A step is light if nothing that it reads is larger."""


def tuning_of(user: SparkSession) -> dict[str, str | None]:
    """A session's own value of each setting that Streamer tunes. None if it has none."""
    # Asking for each would be a round trip.
    stated = dict(pair.partition(" -> ")[::2] for pair in user.conf._jconf.getAll().mkString("\0").split("\0"))
    return {key: stated.get(key) for key in for_light() | for_bulk() | for_pages(has_arms=True)}


def for_small(partitions: int) -> dict[str, str]:
    """For a step that starts from a small delta, where planning and scheduling are most of the cost."""
    return {
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": str(partitions),
        "spark.sql.constraintPropagation.enabled": "false",
        "spark.sql.lightweightPlanChangeValidation": "false",
        # Otherwise Spark reads and searches a class file for the closure of each operator.
        "spark.sql.execution.usePartitionEvaluator": "true",
    }


def for_light() -> dict[str, str]:
    """For a step that reads so little that one task does it all. Compiling code would take longer than running it."""
    return (
        for_small(1)
        | _INTERPRETED
        | {
            # Two inputs of one partition each are joined with no exchange, where a broadcast is a job of its own.
            "spark.sql.autoBroadcastJoinThreshold": "-1",
            "spark.sql.maxSinglePartitionBytes": str(2**63 - 1),
        }
    )


def for_bulk() -> dict[str, str]:
    """For a step that joins a large delta to a larger table. A Bloom filter keeps most of that out of the shuffle."""
    return {
        f"{_BLOOM}.applicationSideScanSizeThreshold": "0",
        f"{_BLOOM}.creationSideThreshold": str(2**63 - 1),
        f"{_BLOOM}.expectedNumItems": "2000000",
        f"{_BLOOM}.numBits": str(16 << 20),
        "spark.sql.optimizer.runtimeFilter.number.threshold": "1",
    }


def for_pages(*, has_arms: bool) -> dict[str, str]:
    """For a step that reads a few pages from all over some files. A condition with many arms is slow to compile."""
    return {
        # Past this many values, Spark gives Parquet only the least and the greatest.
        "spark.sql.parquet.pushdown.inFilterThreshold": str(LISTED_TOGETHER),
        # Under this many, it writes them into the generated code, which must then be compiled each time.
        "spark.sql.optimizer.inSetSwitchThreshold": "0",
        # Each task that has a part of a file reads its footer again.
        "spark.sql.files.maxPartitionBytes": "16g",
        "parquet.filter.dictionary.enabled": "false",
        # Hadoop reads a local file a buffer at a time, and takes the size of that when it first opens the file system.
        "io.file.buffer.size": "4096",
        "fs.file.impl.disable.cache": "true",
    } | (_INTERPRETED if has_arms else {})


@contextmanager
def temporarily(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    before = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            if old is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, old)
