"""A Delta change feed as a signed multiset.

The feed promises no order within a version, and an overwrite or a RESTORE reports rows that did not change.
So its rows are only ever summed: +1 for a row that came, -1 for one that went.
"""

from __future__ import annotations

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from checkpoints.delta_log import DeltaLog

FEED_COLUMNS = ("_change_type", "_commit_version", "_commit_timestamp")
# Past this many commits, reading the log to size a range costs more than knowing the size saves.
_MOST_COMMITS_SIZED = 100


def read_changes(log: DeltaLog, after: int, through: int) -> DataFrame:
    """The feed of the versions after one, through another."""
    reader = log.spark.read.format("delta").option("readChangeFeed", "true")
    return reader.option("startingVersion", after + 1).option("endingVersion", through).load(log.location)


def signed(feed: DataFrame, weight: str) -> DataFrame:
    """The feed's rows, with a weight column in place of the feed's own."""
    sign = F.expr("CASE WHEN _change_type IN ('insert', 'update_postimage') THEN 1 ELSE -1 END")
    return feed.withColumn(weight, sign).drop(*FEED_COLUMNS)


def changed_bytes(log: DeltaLog, after: int, through: int, enough: int) -> int | None:
    """The size of a range's change files, up to `enough`: zero if no row changed, None if it is not known."""
    versions = range(after + 1, through + 1)
    if len(versions) > _MOST_COMMITS_SIZED or not all(map(log.has_commit, versions[:1])):
        return None
    total = 0
    for version in versions:
        total += log.changed_bytes(version, enough - total)
        if total >= enough:
            break
    return total
