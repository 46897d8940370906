"""Many tables in one service: what they share, what they cost while idle, and what they cost a table that is not."""

from __future__ import annotations

import random
import time
from typing import Any

import psutil

from benchmarks.measure import Case, heap_megabytes
from benchmarks.run import Run
from streamer import Streamer

_SUITE = "Many tables"
_SOURCES, _DATABASES, _IDLE_TABLES = 5, 10, 500
_SETTLING_SECONDS, _WATCHED_SECONDS, _PATIENCE_SECONDS = 60, 60, 600
_TOTALS = "SELECT g, SUM(x) AS total FROM {} GROUP BY g"


def measure(run: Run) -> None:
    ways = {"shared scans": _shared, "idle tables": _idle}
    for name in run.missing(_SUITE, ways):
        with run.home() as (streamer, _):
            for number in range(_SOURCES):
                streamer.sql(f"CREATE TABLE s{number} AS SELECT id % 100 AS g, id AS x FROM range(0, 10000, 1, 1)")
            case = Case(streamer.spark, _SUITE, name)
            ways[name](run, streamer, case)
            run.record(case)


def _shared(run: Run, streamer: Streamer, case: Case) -> None:
    """Each database has a table on each source."""
    for database in range(_DATABASES):
        streamer.sql(f"CREATE DATABASE d{database}")
        for number in range(_SOURCES):
            streamer.create_stream_table(f"d{database}.t{number}", _TOTALS.format(f"s{number}"), schedule="1s")
    streamer.start()
    commits = 0
    for _, counts in run.rounds:
        with case.timing("differential", counts):
            for number in range(_SOURCES):
                streamer.sql(f"INSERT INTO s{number} VALUES (1, 1)")
            commits += 1
            _wait(streamer, None, commits)
    streamer.stop()
    stats = streamer.shared_scan_stats()
    case.facts["ranges"] = commits * _SOURCES
    case.facts["requests"], case.facts["scans"] = sum(s.requests for s in stats), sum(s.scans for s in stats)
    for database in range(_DATABASES):
        case.verify(streamer, f"d{database}.t{database % _SOURCES}")


def _idle(run: Run, streamer: Streamer, case: Case) -> None:
    jvm: Any = streamer.spark._jvm
    processes = [psutil.Process(), psutil.Process(jvm.java.lang.ProcessHandle.current().pid())]
    scheduler, phases, commits = streamer.spark.sparkContext._jsc.sc().dagScheduler(), random.Random(0), 0

    def megabytes() -> float:
        return heap_megabytes(streamer.spark) + round(processes[0].memory_info().rss / 2**20)

    def cpu_seconds() -> float:
        return sum(process.cpu_times().user + process.cpu_times().system for process in processes)

    def changes(method: str) -> None:
        nonlocal commits
        for _, counts in [*run.rounds, *((0, True) for _ in range(10))]:
            # The commit lands anywhere between two triggers.
            time.sleep(2 + phases.random())
            streamer.sql("INSERT INTO busy VALUES (1, 1)")
            commits += 1
            with case.timing(method, counts):
                _wait(streamer, "watched", commits)

    streamer.sql("CREATE TABLE busy AS SELECT * FROM s0")
    bare = megabytes()
    streamer.create_stream_table("watched", _TOTALS.format("busy"), schedule="1s")
    streamer.start()
    changes("alone")
    streamer.stop()
    for number in range(_IDLE_TABLES):
        query = f"SELECT g, x FROM s{number % _SOURCES} WHERE x % {_IDLE_TABLES} = {number}"
        streamer.create_stream_table(f"idle{number}", query, schedule="1s")
    streamer.start()
    time.sleep(_SETTLING_SECONDS)
    jobs, spent = scheduler.numTotalJobs(), cpu_seconds()
    time.sleep(_WATCHED_SECONDS)
    case.facts["% of a core"] = round(100 * (cpu_seconds() - spent) / _WATCHED_SECONDS, 1)
    case.facts["Spark jobs"] = scheduler.numTotalJobs() - jobs
    case.facts["MB above an idle Spark"] = megabytes() - bare
    changes("differential")
    streamer.stop()
    case.verify(streamer, "watched")


def _wait(streamer: Streamer, name: str | None, version: int) -> None:
    """Until a table, or every one, holds this version of its one source."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        found = streamer.get_refresh_history(name, 1) if name else streamer.status()
        if all(status.frontier and min(status.frontier.cut.values()) >= version for status in found):
            return
        if time.monotonic() > deadline:
            raise TimeoutError(f"version {version} did not arrive in {_PATIENCE_SECONDS} s")
        time.sleep(0.02 if name else 0.2)
