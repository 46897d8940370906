"""Laying a table's files out for lookups: in sorted runs of small pages.

A run is some files whose keys do not overlap. A key costs one page in each run, so runs of about one size are merged.
A file that is laid out has a tag that says by what.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from streamer.checkpoints.builds import COUNTS_GROUP_ROWS
from streamer.checkpoints.delta import tuning
from streamer.checkpoints.delta.common import skipping
from streamer.checkpoints.delta.common.entries import ROW_BYTES, DataFile
from streamer.operators.key_names import path_of
from streamer.operators.types import Kind
from streamer.sql_text import quote

FILE_BYTES = 128 << 20
PAGE_ROWS, GROUP_ROWS = 256, 65_536
RUNS_MERGED = 4

DEAD_SHARE = 0.4
"""A file is copied once this share of its rows is deleted."""

_WRITING = {
    "parquet.page.row.count.limit": str(PAGE_ROWS),
    "parquet.page.size.row.check.min": str(PAGE_ROWS),
    # A lookup reads the page index of each row group that it touches, and the dictionaries.
    "parquet.block.row.count.limit": str(GROUP_ROWS),
    "parquet.dictionary.page.size": "4096",
    "spark.sql.files.maxRecordsPerFile": str(64 * GROUP_ROWS),
    # Spark's default has no statistics.
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
} | ({} if COUNTS_GROUP_ROWS else {"parquet.block.size": str(GROUP_ROWS * ROW_BYTES)})
_Placed = tuple[Any, Any, DataFile]
_SAMPLED, _DISTINCT_SHARE = 10_000, 0.98


def in_small_pages(session: SparkSession, *, is_needed: bool = True) -> AbstractContextManager[None]:
    return tuning.temporarily(session, _WRITING if is_needed else {})


def order_of(files: Iterable[DataFile]) -> tuple[str, ...]:
    """The stored names by which a table is laid out, if any of these files is."""
    return next(filter(None, (file.sorted_by for file in files)), ())


def arranged(rows: DataFrame, order: Sequence[str], files: int | None = None) -> DataFrame:
    """The rows in sorted runs of neighbouring keys. Spark chooses how many, unless `files` does."""
    columns = [quote(*path_of(name)) for name in order]
    if files is not None and (files <= 1 or not columns):
        rows = rows.coalesce(max(1, files))
    elif columns:
        rows = rows.repartitionByRange(files, *columns) if files else rows.repartitionByRange(*columns)
    return rows.sortWithinPartitions(*columns) if columns else rows


def telling_field(rows: DataFrame, candidates: Sequence[str]) -> str | None:
    """The first field whose value differs in nearly all of a sample."""
    if not candidates:
        return None
    sample = rows.selectExpr(*(f"{quote(*path_of(name))} AS c{n}" for n, name in enumerate(candidates))).limit(_SAMPLED)
    count, *distinct = sample.selectExpr("count(1)", *(f"size(collect_set({c}))" for c in sample.columns)).collect()[0]
    return next(
        (name for name, n in zip(candidates, distinct, strict=True) if count and n >= _DISTINCT_SHARE * count), None
    )


def overlapping(files: Sequence[DataFile], name: str, kind: Kind) -> list[DataFile]:
    """The files of some runs that are due to be merged, in the order of their first field, which has this name."""
    sorts: dict[object, dict[str, list[_Placed]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if ends := skipping.extent(file, name, kind).ends:
            sorts[frozenset(file.partition.items())][file.run].append((*ends, file))
    due: list[_Placed] = []
    for group in (by_run.values() for by_run in sorts.values() if len(by_run) >= RUNS_MERGED):
        tiers = defaultdict(list)
        for run in _chained(group):
            tiers[int(math.log(sum(file.size for *_, file in run) or 1, RUNS_MERGED))].append(run)
        merged = (entry for tier in tiers.values() if len(tier) >= RUNS_MERGED for run in tier for entry in run)
        due += sorted(merged, key=lambda entry: entry[:2])
    return [file for *_, file in due]


def _chained(sorts: Iterable[list[_Placed]]) -> list[list[_Placed]]:
    """The files of one sort are a run, whatever their rounded statistics say. So are sorts that follow each other."""
    runs: list[tuple[Any, list[_Placed]]] = []
    for sort in sorted(sorts, key=lambda sort: min(entry[0] for entry in sort)):
        low, high = min(entry[0] for entry in sort), max(entry[1] for entry in sort)
        last = max((n for n, (end, _) in enumerate(runs) if end <= low), key=lambda n: runs[n][0], default=None)
        runs.append((high, sort if last is None else runs.pop(last)[1] + sort))
    return [run for _, run in runs]
