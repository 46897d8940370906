"""Keeping Streamer's own tables fast: compaction and vacuum.

Both follow a refresh's commit, under the same lock. Neither changes a row, so the table's frontier still holds.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, timezone

from pyspark.sql import DataFrame

from cdc.spelling import quote
from checkpoints import zones
from checkpoints.delta_log import DeltaLog, Head
from checkpoints.entries import DataFile, weight
from checkpoints.scans import read_files
from checkpoints.transaction import Transaction
from streamer.spark import settings
from streamer.storage.properties import Storing, restore_retention
from streamer.workspace.sessions import Workspace

VACUUM_EVERY = timedelta(days=1)

FILE_BYTES = 64 << 20
FILES_MERGED = 10
"""So many files of about one size become one. A row is thus copied a few times in all, however often they come."""

DEAD_SHARE = 0.4
"""A file is copied once this share of its rows is deleted."""

_TINY_BYTES = 256 << 10
# The most that one compaction copies, so that no refresh waits long for it.
_MOST_BYTES = 1 << 30


def to_compact(files: Iterable[DataFile]) -> list[DataFile]:
    """The files that are mostly deleted, and the small ones of which there are many."""
    tiers: dict[tuple[object, int], list[DataFile]] = defaultdict(list)
    chosen = []
    for file in files:
        if file.dead_share >= DEAD_SHARE:
            chosen.append(file)
        elif file.size < FILE_BYTES // 4:
            tier = math.ceil(math.log(max(1, file.size / _TINY_BYTES), FILES_MERGED))
            tiers[frozenset(file.partition.items()), tier].append(file)
    chosen += [file for tier in tiers.values() if len(tier) >= FILES_MERGED for file in tier]
    total = 0
    return [file for n, file in enumerate(chosen) if (total := total + file.size) <= _MOST_BYTES or n == 0]


def compact(workspace: Workspace, log: DeltaLog, head: Head, storing: Storing) -> bool:
    """True if there was something to compact."""
    files = to_compact(log.data_files(head, head.version))
    if not files:
        return False
    workspace.tune(settings.for_light() if weight(files) <= settings.LIGHT_BYTES else {})
    _rewrite(log, head, files, storing.order, "OPTIMIZE {}")
    return True


def drop_dead_rows(workspace: Workspace, log: DeltaLog, head: Head) -> None:
    """A deletion vector only hides a row."""
    if files := [file for file in log.data_files(head, head.version) if file.dead_rows]:
        workspace.tune({})
        _rewrite(log, head, files, (), "REORG TABLE {} APPLY (PURGE)")


def _rewrite(log: DeltaLog, head: Head, files: Sequence[DataFile], order: Sequence[str], deltas_way: str) -> None:
    with zones.in_utc(log.spark, is_needed=zones.are_instants(head, files)):
        if head.left_to_delta:
            log.spark.sql(deltas_way.format(quote("delta", log.location)))
            return
        count = math.ceil(sum(file.size * (1 - file.dead_share) for file in files) / FILE_BYTES)
        Transaction(log, head).rearrange(files, arranged(read_files(log, head, files), order, count))


def arranged(rows: DataFrame, order: Sequence[str], files: int | None = None) -> DataFrame:
    """The rows in sorted runs of neighbouring keys. Spark chooses how many, unless `files` does."""
    columns = [quote(name) for name in order]
    if files is not None and (files <= 1 or not columns):
        rows = rows.coalesce(max(1, files))
    elif columns:
        rows = rows.repartitionByRange(files, *columns) if files else rows.repartitionByRange(*columns)
    return rows.sortWithinPartitions(*columns) if columns else rows


def is_held(log: DeltaLog, head: Head, versions: Iterable[int]) -> bool:
    """Whether a reader that stands at one of these versions may need a file that VACUUM would take."""
    oldest = min(versions, default=head.version)
    if oldest >= head.version or not log.has_commit(oldest + 1):
        return False
    since = log.entries(oldest, head.version)
    if since is not None and not any(entry.file_count for entry in since):
        return False
    made = datetime.fromtimestamp(log.entry(oldest + 1).info.get("timestamp", 0) / 1000, timezone.utc)
    # A write's files are older than its commit.
    return made < datetime.now(timezone.utc) - head.retention / 2


def vacuum(workspace: Workspace, log: DeltaLog) -> None:
    workspace.tune({})
    restore_retention(log)
    log.spark.sql(f"VACUUM {quote('delta', log.location)}")
