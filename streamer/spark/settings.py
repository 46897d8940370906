"""The session settings that Streamer works under. It sets them on a clone, never on the user's session."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession

from streamer.checkpoints.delta.direct.scans import MOST_PLAIN_FILES
from streamer.operators.bounds import LISTED_TOGETHER

SEMANTIC = (
    "spark.sql.session.timeZone",
    "spark.sql.ansi.enabled",
    "spark.sql.caseSensitive",
    "spark.sql.timestampType",
    "spark.sql.decimalOperations.allowPrecisionLoss",
    "spark.sql.legacy.timeParserPolicy",
    "spark.sql.mapKeyDedupPolicy",
    "spark.sql.ansi.doubleQuotedIdentifiers",
    "spark.sql.groupByOrdinal",
    "spark.sql.orderByOrdinal",
)
"""Settings that change what a query means. A table keeps the values that it was created under."""

_DELTA = "spark.databricks.delta."

WORKING = {
    # A file that VACUUM took must fail the read, and never be passed over.
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    # Delta refuses a version by its age alone, though a quiet table's files are all still there.
    _DELTA + "vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    # Chosen files are read once, so their sizes are neither worth a job to find nor worth keeping.
    "spark.sql.sources.parallelPartitionDiscovery.threshold": str(MOST_PLAIN_FILES),
    "spark.sql.hive.filesourcePartitionFileCacheSize": "0",
    # VACUUM would make two commits, and list a table's folder in thousands of tasks.
    _DELTA + "vacuum.logging.enabled": "false",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "16",
    # Its commit would follow that of a refresh under the same stamp. Streamer compacts its tables itself.
    _DELTA + "autoCompact.enabled": "false",
    # AUTO sizes a change by its commit's metrics.
    _DELTA + "history.metricsEnabled": "true",
    _DELTA + "write.utcTimestampPartitionValues": "true",
    _DELTA + "schema.autoMerge.enabled": "false",
    _DELTA + "allFilesInCrc.verificationMode.forceOnNonUTC.enabled": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.sources.partitionOverwriteMode": "static",
    "spark.sql.storeAssignmentPolicy": "ANSI",
    "spark.sql.analyzer.maxIterations": "2000",
    "spark.sql.optimizer.maxIterations": "400",
    # Plans are compared as text.
    "spark.sql.debug.maxToStringFields": "100000",
    "spark.sql.broadcastTimeout": "86400",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED",
}

NEW_TABLES = {
    "spark.sql.sources.default": "delta",
    "spark.sql.legacy.createHiveTableByDefault": "false",
    _DELTA + "properties.defaults.enableChangeDataFeed": "true",
}
"""For a statement that makes a table."""

ON_LOCAL_DISK = {
    # The default starts a process for each look at a link, and Delta writes its checksums through it.
    "spark.sql.streaming.checkpointFileManagerClass": (
        "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"
    ),
    # Reading ranges side by side pays on object storage. Here it starts threads for each file.
    "parquet.hadoop.vectored.io.enabled": "false",
}

# Another writer's transaction, left on the user's session, would make Delta skip or mislabel Streamer's commits.
FOREIGN = tuple(_DELTA + key for key in ("write.txnAppId", "write.txnVersion", "commitInfo.userMetadata"))

_INTERPRETED = {"spark.sql.codegen.wholeStage": "false", "spark.sql.codegen.factoryMode": "NO_CODEGEN"}

LIGHT_BYTES = 1 << 20
"""A step is light if nothing that it reads is larger."""


def tuning_of(user: SparkSession) -> dict[str, str | None]:
    """A session's own value of each setting that Streamer tunes. None if it has none."""
    return {key: user.conf.get(key, None) for key in for_light() | for_pages(has_arms=True)}


def for_small(partitions: int) -> dict[str, str]:
    """For a step that starts from a small delta, where planning and scheduling are most of the cost."""
    return {
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": str(partitions),
        "spark.sql.constraintPropagation.enabled": "false",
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
