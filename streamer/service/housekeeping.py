"""The small jobs that no refresh sets off. The service does them as it runs, and a catch-up does them once."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from streamer.errors import StreamerError
from streamer.monitoring import surveying, watch
from streamer.monitoring.couriers import couriers
from streamer.refresh.indexes.upkeep import Indexer
from streamer.service.dog_feeding import DogFeeding
from streamer.spark.workspace import Workspace
from streamer.tables.lifecycle import Lifecycle

logger = logging.getLogger("streamer")

_INDEX_SECONDS = 600


class Housekeeping:
    def __init__(self, workspace: Workspace, lifecycle: Lifecycle, indexer: Indexer, dog_feeding: DogFeeding) -> None:
        self._catalog, self._lifecycle, self._indexer = workspace.catalog, lifecycle, indexer
        self._dog_feeding, self._couriers = dog_feeding, couriers(workspace.catalog)
        self._tidied, self._indexes_seen = -1, float("-inf")
        self.survey = partial(surveying.survey, workspace)
        health = watch.Watch(workspace.catalog, workspace.home, self.survey)
        deliveries = (courier.step for courier in self._couriers)
        self.chores: list[Callable[[], object]] = [
            health.step,
            dog_feeding.step,
            *deliveries,
            self._tidy,
            self._wake_indexer,
        ]

    @contextmanager
    def around_catch_up(self) -> Iterator[None]:
        self._tidy()
        try:
            self._dog_feeding.step(now=True)
        except StreamerError as error:
            logger.warning("The history could not be fed to the tables over it: %s", error.message)
        try:
            yield
        finally:
            self._wake_indexer()
            self._indexer.wait()
            watch.forget_old(self._catalog)
            for courier in () if self._catalog.services.all() else self._couriers:
                courier.step()

    def _wake_indexer(self) -> None:
        """Refreshes wake it themselves. This is for the indexes that none reads any more."""
        if time.monotonic() - self._indexes_seen >= _INDEX_SECONDS:
            self._indexes_seen = time.monotonic()
            if self._catalog.indexes.all():
                self._indexer.wake()

    def _tidy(self) -> None:
        """Finish what a dead process left half made, and copy what a process with no Spark has defined."""
        if (revision := self._catalog.revision()) != self._tidied and not self._catalog.locks.is_held("writer"):
            self._lifecycle.tidy()
            self._tidied = revision
