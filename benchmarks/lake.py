"""Refreshes on a lake. Each query has a home of its own, so that none shares a read or an index with another."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import sqlglot

from benchmarks import baselines
from benchmarks.lake_data import ORDERS, SERIES, Lake
from benchmarks.measure import Case, finish_upkeep, heap_megabytes
from benchmarks.run import Run
from streamer import Streamer
from streamer.cli import terminal

VARIANTS = ("lake", "series", "files", "appended", "no-feed")
_MANY_FILES = 50_000
_TABLE, _PATIENCE_SECONDS = "kept", 600
_TITLES = {
    "lake": "The lake",
    "series": "A new day of a series",
    "files": f"The lake in {_MANY_FILES:,} files",
    "appended": "The lake, only appended to",
    "no-feed": "The lake, only appended to, with no change feed",
}


@dataclass
class _Subject:
    query: str
    streamer: Streamer
    case: Case


def measure(run: Run, variant: str, rows: int, chosen: Collection[str], *, is_served: bool) -> None:
    """With no queries `chosen`, all of them. If it `is_served`, as many rounds more go through the running service."""
    suite, queries = f"{_TITLES[variant]}, {rows:,} rows", SERIES if variant == "series" else ORDERS
    if not (names := run.missing(suite, (name for name in queries if name in chosen or not chosen))):
        return
    with ExitStack() as stack:
        owner, folder = stack.enter_context(run.home())
        lake = Lake(baselines.for_large_queries(owner.spark), folder / "sources", rows, has_feed=variant != "no-feed")
        lake = replace(
            lake,
            only_appends=variant in ("appended", "no-feed"),
            files=_MANY_FILES if variant == "files" else lake.files,
        )
        make, change = (
            (lake.make_series, lake.add_day) if variant == "series" else (lake.make_orders, lake.change_orders)
        )
        make()
        subjects = {
            name: _created(stack.enter_context(run.home())[0], lake, suite, name, queries[name]) for name in names
        }
        for number, counts in run.rounds:
            terminal.note(f"{suite}: round {number + 1}")
            change()
            for subject in subjects.values():
                _refresh(subject, counts)
        if is_served:
            _serve(run, subjects, change)
        memory = {"heap MB": heap_megabytes(owner.spark), "Python MB": psutil.Process().memory_info().rss >> 20}
        for subject in subjects.values():
            subject.case.facts |= memory
            _recompute(subject, lake, folder / "full")
            run.record(subject.case)


def _created(streamer: Streamer, lake: Lake, suite: str, name: str, query: str) -> _Subject:
    terminal.note(f"{suite}: creating {name}")
    for source in lake.folder.iterdir():
        streamer.add_source(source.name, source)
    case, start = Case(streamer.spark, suite, name, takes_means=True), time.perf_counter()
    streamer.create_stream_table(_TABLE, query, "1s")
    case.facts |= {"first load s": round(time.perf_counter() - start, 1), "building indexes s": 0}
    return _Subject(query, streamer, case)


def _refresh(subject: _Subject, counts: bool) -> None:
    """The upkeep that follows a warm-up round is the building of indexes."""
    streamer, case = subject.streamer, subject.case
    if counts:
        with case.timing("differential"):
            result = streamer.refresh_stream_table(_TABLE)
            finish_upkeep(streamer)
        _note(case, result.action, result.reason)
        return
    streamer.refresh_stream_table(_TABLE)
    start = time.perf_counter()
    finish_upkeep(streamer)
    case.facts["building indexes s"] = round(float(case.facts["building indexes s"]) + time.perf_counter() - start, 1)


def _note(case: Case, action: str | None, reason: str | None) -> None:
    """The tables are AUTO, as a user's would be, and that times a recompute now and then."""
    if reason and "to be timed again" in reason:
        case.facts["recomputes"] = int(case.facts.get("recomputes", 0)) + 1
    elif action != "DIFFERENTIAL":
        case.problems.append(f"{action}: {reason}")


def _serve(run: Run, subjects: Mapping[str, _Subject], change: Callable[[], None]) -> None:
    """All the streams read each commit, and the tables then take turns. A time is that in the table's history."""
    for subject in subjects.values():
        subject.streamer.configure(auto_backoff=False)
        subject.streamer.start()
    for _, counts in replace(run.rounds, warmup=2):
        for subject in subjects.values():
            subject.streamer.suspend_stream_table(_TABLE)
        change()
        time.sleep(1.5)
        for streamer, case in ((each.streamer, each.case) for each in subjects.values()):
            (last,), deadline = streamer.get_refresh_history(_TABLE, 1), time.monotonic() + _PATIENCE_SECONDS
            with case.timing("service", counts):
                streamer.resume_stream_table(_TABLE)
                while (record := streamer.get_refresh_history(_TABLE, 1)[0]) == last and time.monotonic() < deadline:
                    time.sleep(0.05)
                start = time.perf_counter()
                finish_upkeep(streamer)
                upkeep = time.perf_counter() - start
            case.problems += ["the service did not refresh it"] * (record == last)
            _note(case, record.action, record.reason)
            if counts:
                case.restate("service", record.duration_ms / 1000 + upkeep)
    for subject in subjects.values():
        subject.streamer.stop()


def _recompute(subject: _Subject, lake: Lake, folder: Path) -> None:
    streamer, case = subject.streamer, subject.case
    case.facts["indexes MB"] = sum(index.size_bytes for index in streamer.status(_TABLE)[0].indexes) >> 20
    with case.timing("full"):
        baselines.overwrite(baselines.for_large_queries(streamer.spark), subject.query, folder / "spark")
    if not baselines.has_same_sums(streamer.read(_TABLE), folder / "spark"):
        case.problems.append("it is wrong")
    baselines.on_duckdb(case, sqlglot.transpile(subject.query, "spark", "duckdb")[0], lake.folder, folder)
    shutil.rmtree(folder)
