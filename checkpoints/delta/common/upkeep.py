"""Keeping Streamer's own tables fast: compaction and vacuum.

Both follow a refresh's commit, under the same lock. Neither changes a row, so the table's frontier still holds.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone

from streamer.checkpoints.delta.columns import type_of
from streamer.checkpoints.delta.common import layout, properties, statistics
from streamer.checkpoints.delta.common.entries import DataFile
from streamer.checkpoints.delta.common.heads import RETENTION, Head
from streamer.checkpoints.delta.common.log import DeltaLog
from streamer.sql_text import quote

FILES_MERGED = 10
"""So many files of about one size become one. A row is thus copied a few times in all, however often they come."""

_TINY_BYTES, _SMALL_FILE_BYTES = 256 << 10, 16 << 20
_LOOSE_FILE_ROWS, _LOOSE_ROWS = 4 * layout.PAGE_ROWS, 300_000
# The most that one compaction copies, so that no refresh waits long for it.
_MOST_BYTES = 1 << 30


def to_compact(files: Iterable[DataFile]) -> list[DataFile]:
    """The files that are mostly deleted, and the small ones of which there are many."""
    tiers: dict[tuple[object, int], list[DataFile]] = defaultdict(list)
    chosen = []
    for file in files:
        if file.dead_share >= layout.DEAD_SHARE:
            chosen.append(file)
        elif file.size < _SMALL_FILE_BYTES:
            tier = math.ceil(math.log(max(1, file.size / _TINY_BYTES), FILES_MERGED))
            tiers[frozenset(file.partition.items()), tier].append(file)
    return _capped([*chosen, *(file for tier in tiers.values() if len(tier) >= FILES_MERGED for file in tier)])


def _capped(files: Sequence[DataFile]) -> list[DataFile]:
    total = 0
    return [file for n, file in enumerate(files) if (total := total + file.size) <= _MOST_BYTES or n == 0]


def sort_order(head: Head, files: Iterable[DataFile]) -> tuple[str, ...]:
    """The fields by which a table is laid out, if it is."""
    fields, stored = {stored: name for name, (stored, _) in head.sought_fields.items()}, layout.order_of(files)
    return tuple(fields[name] for name in stored) if fields.keys() >= set(stored) else ()


def in_no_order(files: Iterable[DataFile]) -> list[DataFile]:
    """Those that were written in no order, once they are much to read."""
    loose = [file for file in files if not file.sorted_by and (file.written_rows or 0) >= _LOOSE_FILE_ROWS]
    return loose if sum(file.written_rows or 0 for file in loose) >= _LOOSE_ROWS else []


def to_lay_out(head: Head, files: Sequence[DataFile]) -> list[DataFile]:
    """Those that are in no order, or else runs that overlap."""
    if loose := in_no_order(files):
        return _capped(loose)
    first = next((name for name in sort_order(head, files) if name not in head.partition_columns), None)
    if first is None:
        return []
    stored, field = head.sought_fields[first]
    laid_out = [file for file in files if file.sorted_by and file.size > _TINY_BYTES]
    return _capped(layout.overlapping(laid_out, stored, type_of(field.dataType).kind))


@contextmanager
def without_dead_rows(log: DeltaLog, head: Head) -> Iterator[None]:
    """Rewrite the files that hide rows. Until the block ends, checkpoints also forget removed files' partitions."""
    log.drop_dead_rows(head)
    has_partitions = head.partition_columns or any("=" in name for name in log.files.children(log.location))
    if values := {**log.while_erasing, **({RETENTION: "interval 0 hours"} if has_partitions else {})}:
        properties.suspend(log, head, values)
    try:
        yield
    finally:
        properties.restore(log)


def mend_statistics(log: DeltaLog, head: Head) -> bool:
    """Widen the decimal bounds that release 0.1 may have rounded, and mark the table. False if it has none."""
    if not head.has_vectors:
        return False
    # A file whose bounds were rounded may have been compacted since, and have left its mark on the tables below.
    wide = [(file, text) for file in log.data_files(head, head.version) if (text := statistics.widened(head, file))]
    if wide:
        log.mend_statistics(head, [DataFile(file.action | {"stats": text}) for file, text in wide if file.dead_rows])
    return bool(wide)


def stored_names(head: Head, order: Sequence[str]) -> list[str]:
    return [head.sought_fields[name][0] for name in order]


def is_held(log: DeltaLog, head: Head, versions: Iterable[int]) -> bool:
    """Whether a reader that stands at one of these versions may need a file that VACUUM would take."""
    oldest = min(versions, default=head.version)
    if oldest >= head.version or not log.has_commit(oldest + 1):
        return False
    since = log.entries(oldest, head.version)
    if since is not None and not any(entry.file_count for entry in since):
        return False
    made = log.commit_time(oldest + 1)
    # A write's files are older than its commit.
    return made is None or made < datetime.now(timezone.utc) - head.retention / 2


def vacuum(log: DeltaLog) -> None:
    log.tune({})
    properties.restore(log)
    log.spark.sql(f"VACUUM {quote('delta', log.location)}")
