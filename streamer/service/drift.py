"""Finding what no change feed tells: a write by someone else, a lost folder, a new view, a restored source.

Any refresh would find the same. This is for the tables whose sources are quiet.
"""

from __future__ import annotations

import time
from datetime import datetime, timezone

from streamer.catalog.records import StreamTable
from streamer.refresh.decision import has_lost_input
from streamer.refresh.stored import Storage
from streamer.scheduling.holds import Holds
from streamer.scheduling.request import SCHEDULED
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

_ROUND_SECONDS, _STEP_SECONDS = 5, 2


class DriftDetector:
    """Looks at each table in turn, and makes one that has drifted due at once."""

    def __init__(self, workspace: Workspace, storage: Storage) -> None:
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._storage = storage
        self._left: list[str] = []
        self._began = self._stepped = float("-inf")

    def step(self) -> None:
        """Look at one table, so that many cost no more than a few."""
        if not self._left and time.monotonic() - self._began >= _ROUND_SECONDS:
            self._left, self._began = list(self._catalog.world().graph.tables), time.monotonic()
        if not self._left or time.monotonic() - self._stepped < _STEP_SECONDS:
            return
        self._stepped = time.monotonic()
        world, now = self._catalog.world(), datetime.now(timezone.utc)
        table = world.graph.tables.get(self._left.pop())
        if table is None or table.retry_at or not table.is_populated or Holds(world, now, SCHEDULED).stoppage(table):
            return
        if self._is_disturbed(table) and not self._catalog.locks.is_held(table.uid):
            is_unmoved = self._catalog.world().graph.tables.get(table.uid) == table
            self._catalog.update([table.uid] if is_unmoved else [], retry_at=now)

    def _is_disturbed(self, table: StreamTable) -> bool:
        workspace, delta = self._workspace, self._workspace.delta(table.location)
        workspace.registry.restore()
        if any(workspace.registry.name_hash(name) != seen for name, seen in table.binding.name_hashes.items()):
            return True
        if table.frontier and table.frontier.fit is None:
            # Release 0.1 wrote it. Its next refresh records the hashes that later releases know it by.
            return True
        with workspace.working():
            if has_lost_input(table, Heads(workspace)):
                return True
            if delta.has_commit(table.version) and not delta.has_commit(table.version + 1):
                return False
            found = self._storage.state(table, table.location, Heads(workspace)).frontier
        return found is None or table.frontier is None or found.sequence != table.frontier.sequence
