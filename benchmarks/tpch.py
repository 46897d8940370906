"""TPC-H: a differential refresh against a full one, query by query, in one warm session.

python -m benchmarks.tpch --scale 10 --queries 1,5,12,14
"""

from __future__ import annotations

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from pyspark.sql import SparkSession

from benchmarks import tpch_changes, tpch_data
from streamer import Streamer
from streamer.cli import output, terminal
from streamer.cli.output import Format
from streamer.spark.cache import cache_folder

T = TypeVar("T")


@dataclass
class Timings:
    differential: list[float] = field(default_factory=list)
    full: list[float] = field(default_factory=list)
    jobs: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def speedup(self) -> float:
        return statistics.median(self.full) / statistics.median(self.differential)

    def summary(self) -> list[object]:
        medians = [round(statistics.median(seconds), 2) for seconds in (self.differential, self.full)]
        return [*medians, round(self.speedup, 1), statistics.median_low(self.jobs), "; ".join(self.problems) or "equal"]


def main(
    scale: Annotated[float, typer.Option(help="The scale factor.")] = 1,
    queries: Annotated[str, typer.Option(help="Query numbers, or all.")] = "1,3,5,6,10,12,14,19",
    rounds: Annotated[int, typer.Option(min=1, help="Measured rounds of changes.")] = 3,
    warmup: Annotated[int, typer.Option(min=0, help="Rounds before those, with differential refreshes only.")] = 2,
    format: Format = Format.table,
) -> None:
    """In each round, 0.1% of the orders are added and 0.1% deleted, with their lines."""
    texts = tpch_data.queries()
    chosen = {n: texts[n] for n in (texts if queries == "all" else map(int, queries.split(",")))}
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="benchmark-") as folder:
        streamer = Streamer(home=Path(folder, "home"))
        generated = tpch_data.generate(streamer.spark, scale, cache_folder() / "tpch")
        tpch_changes.attach(streamer, generated, Path(folder, "sources"))
        timings = _measure(streamer, chosen, scale, range(-warmup, rounds), Path(folder, "full"))
    rows = [[f"Q{number}", *timing.summary()] for number, timing in timings.items()]
    output.show_rows(["query", "differential_s", "full_s", "speedup", "spark_jobs", "check"], rows, format)
    mean = statistics.geometric_mean(timing.speedup for timing in timings.values())
    terminal.note(f"Geometric mean: {mean:.1f}x, at scale factor {scale:g} on {os.cpu_count()} cores.")
    raise typer.Exit(int(any(timing.problems for timing in timings.values())))


def _measure(
    streamer: Streamer, queries: dict[int, str], scale: float, rounds: range, scratch: Path
) -> dict[int, Timings]:
    timings = {number: Timings() for number in queries}
    baseline = _baseline_session(streamer.spark)
    for number, text in queries.items():
        terminal.note(f"Creating Q{number}")
        streamer.create_stream_table(f"q{number}", text)
    for position, round_number in enumerate(rounds):
        tpch_changes.replace_orders(streamer, scale, position)
        for number, text in queries.items():
            timing, jobs = timings[number], _jobs_so_far(streamer.spark)
            result, seconds = _timed(partial(streamer.refresh_stream_table, f"q{number}"))
            jobs = _jobs_so_far(streamer.spark) - jobs
            terminal.note(f"Round {round_number + 1}, Q{number}: {result.action} in {seconds:.2f} s")
            timing.problems += [f"{result.action}: {result.reason}"] if result.reason else []
            if round_number >= 0:
                timing.differential.append(seconds)
                timing.jobs.append(jobs)
                timing.full.append(_timed(partial(_overwrite, baseline, text, scratch / f"q{number}"))[1])
    for number, timing in timings.items():
        check = streamer.verify(f"q{number}")
        timing.problems += [] if check.ok else [f"{check.missing_rows} rows missing, {check.extra_rows} extra"]
    shutil.rmtree(scratch)
    return timings


def _baseline_session(spark: SparkSession) -> SparkSession:
    """Adaptive execution, with enough partitions for it to choose from: settings that suit a large query."""
    session = spark.newSession()
    session.conf.set("spark.sql.adaptive.enabled", "true")
    session.conf.set("spark.sql.shuffle.partitions", str(8 * spark.sparkContext.defaultParallelism))
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "32m")
    return session


def _overwrite(spark: SparkSession, query: str, path: Path) -> None:
    """A full refresh: the plain query, written with one Delta overwrite."""
    rows = spark.sql(query)
    rows.toDF(*(f"c{n}" for n in range(len(rows.columns)))).write.format("delta").mode("overwrite").save(str(path))


def _jobs_so_far(spark: SparkSession) -> int:
    return int(spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs())


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


if __name__ == "__main__":
    typer.run(main)
