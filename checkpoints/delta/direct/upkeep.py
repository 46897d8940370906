"""Keeping Streamer's own tables fast: compaction and vacuum.

Both follow a refresh's commit, under the same lock. Neither changes a row, so the table's frontier still holds.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone

from streamer.checkpoints.delta import tuning
from streamer.checkpoints.delta.columns import type_of
from streamer.checkpoints.delta.direct import layout, statistics, zones
from streamer.checkpoints.delta.direct.entries import DataFile, as_run, weight
from streamer.checkpoints.delta.direct.log import DeltaLog, Head
from streamer.checkpoints.delta.direct.properties import restore_retention, suspend_retention
from streamer.checkpoints.delta.direct.scans import read_files
from streamer.checkpoints.delta.direct.transaction import Transaction
from streamer.checkpoints.delta.storing import Storing
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.sql_text import quote

FILES_MERGED = 10
"""So many files of about one size become one. A row is thus copied a few times in all, however often they come."""

DEAD_SHARE = 0.4
"""A file is copied once this share of its rows is deleted."""

_TINY_BYTES, _SMALL_FILE_BYTES = 256 << 10, 16 << 20
_LOOSE_FILE_ROWS, _LOOSE_ROWS = 4 * layout.PAGE_ROWS, 300_000
# The most that one compaction copies, so that no refresh waits long for it.
_MOST_BYTES = 1 << 30


def to_compact(files: Iterable[DataFile]) -> list[DataFile]:
    """The files that are mostly deleted, and the small ones of which there are many."""
    tiers: dict[tuple[object, int], list[DataFile]] = defaultdict(list)
    chosen = []
    for file in files:
        if file.dead_share >= DEAD_SHARE:
            chosen.append(file)
        elif file.size < _SMALL_FILE_BYTES:
            tier = math.ceil(math.log(max(1, file.size / _TINY_BYTES), FILES_MERGED))
            tiers[frozenset(file.partition.items()), tier].append(file)
    return _capped([*chosen, *(file for tier in tiers.values() if len(tier) >= FILES_MERGED for file in tier)])


def _capped(files: Sequence[DataFile]) -> list[DataFile]:
    total = 0
    return [file for n, file in enumerate(files) if (total := total + file.size) <= _MOST_BYTES or n == 0]


def compact(log: DeltaLog, head: Head, storing: Storing, *, is_sought: bool = False) -> bool:
    """True if there was something to compact. A table that `is_sought` by exact keys is also laid out for that."""
    every = log.data_files(head, head.version)
    is_large = head.size >= SMALL_TABLE_BYTES and bool(storing.keys) and not head.left_to_delta
    files = (_to_lay_out(head, every) if is_sought and is_large else []) or to_compact(every)
    if not files:
        return False
    log.tune(tuning.for_light() if weight(files) <= tuning.LIGHT_BYTES else {})
    order = sort_order(head, every)
    if is_large and not order:
        order = storing.order_for(read_files(log, head, [max(every, key=lambda file: file.size)]))
    _rewrite(log, head, files, order or storing.order, "OPTIMIZE {}", is_for_lookups=is_large)
    return True


def sort_order(head: Head, files: Iterable[DataFile]) -> tuple[str, ...]:
    """The fields by which a table is laid out, if it is."""
    fields, stored = {head.stored_name(field): field.name for field in head.schema.fields}, layout.order_of(files)
    return tuple(fields[name] for name in stored) if fields.keys() >= set(stored) else ()


def note_order(log: DeltaLog, head: Head, order: Sequence[str]) -> None:
    """Tag the files of a table that has just been written whole in this order."""
    if not head.left_to_delta and (files := log.data_files(head, head.version)):
        Transaction(log, head).restate(as_run(files, _stored(head, order)))


def _to_lay_out(head: Head, files: Sequence[DataFile]) -> list[DataFile]:
    """Those that were written in no order, once they are much to read; or else runs that overlap."""
    loose = [file for file in files if not file.sorted_by and (file.written_rows or 0) >= _LOOSE_FILE_ROWS]
    if loose and sum(file.written_rows or 0 for file in loose) >= _LOOSE_ROWS:
        return _capped(loose)
    first = next((name for name in sort_order(head, files) if name not in head.partition_columns), None)
    if first is None:
        return []
    field, laid_out = head.schema[first], [file for file in files if file.sorted_by and file.size > _TINY_BYTES]
    return _capped(layout.overlapping(laid_out, head.stored_name(field), type_of(field.dataType).kind))


def drop_dead_rows(log: DeltaLog, head: Head) -> None:
    """A deletion vector only hides a row."""
    every = log.data_files(head, head.version)
    if files := [file for file in every if file.dead_rows]:
        log.tune({})
        order = sort_order(head, every)
        _rewrite(log, head, files, order, "REORG TABLE {} APPLY (PURGE)", is_for_lookups=bool(order))


@contextmanager
def without_dead_rows(log: DeltaLog, head: Head) -> Iterator[None]:
    """Rewrite the files that hide rows. Until the block ends, checkpoints also forget removed files' partitions."""
    drop_dead_rows(log, head)
    if not head.partition_columns and not any("=" in name for name in log.files.children(log.location)):
        yield
        return
    suspend_retention(log, head)
    try:
        yield
    finally:
        restore_retention(log)


def mend_statistics(log: DeltaLog, head: Head) -> bool:
    """Widen the decimal bounds that release 0.1 may have rounded, and mark the table. False if it has none."""
    if "deletionVectors" not in head.protocol.get("readerFeatures", ()):
        return False
    # A file whose bounds were rounded may have been compacted since, and have left its mark on the tables below.
    wide = [(file, text) for file in log.data_files(head, head.version) if (text := statistics.widened(head, file))]
    if wide:
        transaction = Transaction(log, head)
        transaction.set_property(statistics.MENDED, "true")
        transaction.restate([DataFile(file.action | {"stats": text}) for file, text in wide if file.dead_rows])
        log.recache()
    return bool(wide)


def _rewrite(
    log: DeltaLog, head: Head, files: Sequence[DataFile], order: Sequence[str], deltas_way: str, *, is_for_lookups: bool
) -> None:
    with zones.in_utc(log.spark, is_needed=zones.are_instants(head, files)):
        if head.left_to_delta:
            log.spark.sql(deltas_way.format(quote("delta", log.location)))
            return
        count = math.ceil(sum(file.size * (1 - file.dead_share) for file in files) / layout.FILE_BYTES)
        rows = layout.arranged(read_files(log, head, files), order, count)
        with layout.in_small_pages(log.spark, is_needed=is_for_lookups):
            Transaction(log, head).rearrange(files, rows, _stored(head, order) if is_for_lookups else ())


def _stored(head: Head, order: Sequence[str]) -> list[str]:
    return [head.stored_name(head.schema[name]) for name in order]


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
    restore_retention(log)
    log.spark.sql(f"VACUUM {quote('delta', log.location)}")
