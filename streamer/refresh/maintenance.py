"""What follows a table's refresh: each of its stored tables is kept in shape, and a broken promise is reported."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from streamer.catalog.records import StreamTable
from streamer.checkpoints.delta import feed, upkeep
from streamer.checkpoints.delta.feed import Changes
from streamer.checkpoints.delta.properties import Storing, conform
from streamer.checkpoints.delta.versions import Version
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")


class Maintenance:
    def __init__(self, workspace: Workspace, heads: Heads, table: StreamTable) -> None:
        self._workspace = workspace
        self._heads = heads
        self._table = table

    def after_commit(self, location: str, storing: Storing, sorted_by: Sequence[str], *, is_sought: bool) -> None:
        """`sorted_by` is the order in which the table has just been written whole, if it has."""
        log = self._workspace.log(location)
        with self._sparing_the_refresh("note the order of", location):
            if sorted_by:
                upkeep.note_order(log, self._heads.of(location), sorted_by)
                self._heads.reload(location)
        with self._sparing_the_refresh("set the properties of", location):
            if conform(log, self._heads.of(location), storing):
                self._heads.reload(location)
        with self._sparing_the_refresh("compact", location):
            if upkeep.compact(self._workspace, log, self._heads.of(location), storing, is_sought=is_sought):
                self._heads.reload(location)

    def vacuum_if_due(self, locations: Sequence[str], now: datetime) -> None:
        table, catalog = self._table, self._workspace.catalog
        if table.vacuumed_at is not None and now - table.vacuumed_at < upkeep.VACUUM_EVERY:
            return
        catalog.update(table.uid, vacuumed_at=now)
        for location in locations if table.vacuumed_at else ():
            log, head = self._workspace.log(location), self._heads.of(location)
            inputs = {
                other.name: other.frontier.inputs
                for other in catalog.tables()
                if other.frontier and other.uid != table.uid
            }
            stands = {name: versions[head.id] for name, versions in inputs.items() if head.id in versions}
            with self._sparing_the_refresh("vacuum", location):
                if upkeep.is_held(log, head, stands.values()):
                    slowest = min(stands, key=stands.__getitem__)
                    logger.warning("%s keeps its old files, which %s has yet to read.", table.name, slowest)
                else:
                    upkeep.vacuum(self._workspace, log)

    def check_append_only(self, source: Version, changes: Changes) -> bool:
        """Clear the flag if a row of this source went, and say whether it still holds."""
        has_removals = False
        with self._sparing_the_refresh("look for deletes above", self._table.location):
            has_removals = feed.has_removals(source.log, source.head, changes)
        if has_removals:
            self._clear_append_only(source.title)
        return not has_removals

    def _clear_append_only(self, source: str) -> None:
        definition = self._table.definition
        options = definition.options.model_copy(update={"append_only": False})
        self._workspace.catalog.update(self._table.uid, definition=definition.model_copy(update={"options": options}))
        logger.warning(
            "%s is no longer append_only: rows of %s were updated or deleted. The changes were applied.",
            self._table.name,
            source,
        )

    @contextmanager
    def _sparing_the_refresh(self, verb: str, location: str) -> Iterator[None]:
        """The rows are committed, and the next refresh will try this again."""
        try:
            yield
        except failures.SPARK_FAILURES as error:
            if failures.is_cancellation(error):
                raise
            logger.warning("Could not %s %s: %s", verb, self._table.name, failures.describe(error))
            self._heads.reload(location)
