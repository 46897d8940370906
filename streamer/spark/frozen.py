"""The relations that one batch computes once and reads again."""

from __future__ import annotations

from contextlib import ExitStack

from pyspark.sql import DataFrame

from streamer.spark import jvm


class Frozen(ExitStack):
    """Makes local checkpoints, and frees them when its `with` block ends."""

    def __call__(self, rows: DataFrame, *, eager: bool = False) -> DataFrame:
        """Unless it is `eager`, the first job that reads all of it computes it."""
        return self.keep(rows.localCheckpoint(eager=eager))

    def keep(self, checkpoint: DataFrame) -> DataFrame:
        self.callback(jvm.release, checkpoint)
        return checkpoint
