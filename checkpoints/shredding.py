"""Removing every trace of a table's earlier versions: their files, their change feed, and the log's statistics."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from urllib.parse import unquote

from checkpoints.delta_log import DELTA, DeltaLog, Head
from checkpoints.entries import DataFile, Entry

_NUMBERED = re.compile(r"/_delta_log/(?:\w+/)?\.*(\d{20})\.[^/]+$")


def shred(log: DeltaLog, head: Head, first: int, fence: Callable[[], None], *, is_sole_writer: bool) -> tuple[int, int]:
    """Keep the versions from `first` on. Give the count of the data files that went, and of those that had to stay.

    Those that stay are in no commit, and young. Unless the caller `is_sole_writer`, a write may yet commit them.
    """
    none, files = log.java("scala.Option").empty(), log.files
    delta = head.snapshot.deltaLog()
    delta.checkpoint(head.snapshot if first == head.version else delta.getSnapshotAt(first, none, none, False), none)
    listed = list(files.walk(log.location))
    fence()
    numbered = {place: int(found[1]) for place, _ in listed if (found := _NUMBERED.search(place))}
    # The log is read after the folder, so that a file that was committed meanwhile is known.
    now = log.head() or head
    needed = {unquote(file.name) for file in log.data_files(head, first)}
    for version in range(first + 1, now.version + 1):
        needed |= {unquote(file.name) for file in _named_in(log, version)}
    earlier = {version for version in numbered.values() if version <= first and log.has_commit(version)}
    mentioned = {unquote(file.name) for version in earlier for file in _named_in(log, version)}
    oldest, deleted, left = (time.time() - max(head.retention.total_seconds(), 86_400)) * 1000, 0, 0
    for place, written_at in listed:
        name = place.rpartition("/")[2]
        if written_at is None or not name.endswith(".parquet") or "/_delta_log/" in place or name in needed:
            continue
        if is_sole_writer or name in mentioned or written_at < oldest:
            files.delete(place)
            deleted += 1
        else:
            left += 1
    for place, written_at in listed:
        # A partition's folder is named for a value.
        is_spent = written_at is None and "=" in place.rpartition("/")[2] and not files.children(place)
        if is_spent or numbered.get(place, first) < first:
            files.delete(place)
    log.java(f"{DELTA}.DeltaLog").invalidateCache(log.spark._jsparkSession, delta.dataPath())
    return deleted, left


def _named_in(log: DeltaLog, version: int) -> list[DataFile]:
    """Each line is read alone, so that none of a large commit is left out."""
    entries = (Entry.parse([line]) for line in log.files.lines(log.commit_file(version)))
    return [file for entry in entries for file in (*entry.added, *entry.removed, *entry.recorded)]
