"""The relations that one batch computes once and reads again."""

from __future__ import annotations

from pyspark.sql import DataFrame

from streamer.spark import jvm


class Frozen:
    def __init__(self) -> None:
        self._made: list[DataFrame] = []

    def __enter__(self) -> Frozen:
        return self

    def __exit__(self, *_: object) -> None:
        while self._made:
            jvm.release(self._made.pop())

    def __call__(self, rows: DataFrame) -> DataFrame:
        """The first job that reads all of it computes it."""
        return self.keep(rows.localCheckpoint(eager=False))

    def keep(self, checkpoint: DataFrame) -> DataFrame:
        self._made.append(checkpoint)
        return checkpoint
