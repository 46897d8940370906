"""What the suites of one run share."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Case, Result, Rounds
from streamer import Streamer
from streamer.catalog.home import cache_folder
from streamer.cli import terminal


@dataclass
class Run:
    """Each case is written to `file` as it ends. One that is already there is not run again."""

    rounds: Rounds
    file: Path

    def results(self) -> list[Result]:
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        # A run that was killed may have left half a line.
        return [Result.model_validate_json(line) for line in lines if line.endswith("}}")]

    def missing(self, suite: str, cases: Iterable[str]) -> list[str]:
        done = {result.case for result in self.results() if result.suite == suite}
        return [case for case in cases if case not in done]

    def record(self, case: Case) -> None:
        result = case.result()
        lines = [done.model_dump_json() + "\n" for done in [*self.results(), result]]
        self.file.write_text("".join(lines))
        times = ", ".join(f"{method} {figures.seconds:.2f} s" for method, figures in result.methods.items())
        terminal.note(f"{result.suite}, {result.case}: {times}")

    @contextmanager
    def home(self) -> Iterator[tuple[Streamer, Path]]:
        """A new home on the run's one JVM, and a folder for the baselines. It is on the disk of the cached data."""
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="benchmark-") as folder:
            streamer = Streamer(home=Path(folder, "home"))
            try:
                yield streamer, Path(folder)
            finally:
                streamer.stop()
