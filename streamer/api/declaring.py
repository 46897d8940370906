"""The further calls that the dbt adapter needs, to make a home agree with its models. They are not public."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from streamer.api import Streamer
from streamer.catalog.records import Definition
from streamer.models import TableStatus
from streamer.models.definitions.names import TableName
from streamer.models.definitions.options import TableOptions

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class DeclaringStreamer(Streamer):
    def sql_of(self, frame: DataFrame) -> str:
        return self._runtime.lifecycle.definer.sql_of(frame)

    def look_for_columns(self, source: str) -> None:
        self._runtime.sources.look_for_columns(str(TableName.parse(source)))

    def define(
        self, query: str, schedule: str | None, refresh_mode: str, dialect: str, options: Mapping[str, Any]
    ) -> Definition:
        checked = TableOptions().changed(options)
        return self._runtime.lifecycle.definer.define(query, schedule, refresh_mode, dialect, checked)

    def columns_of(self, definition: Definition) -> list[str]:
        """Raises if the definition does not compile."""
        return self._runtime.lifecycle.definer.compile(definition).schema.names

    def declare(
        self,
        name: str,
        definition: Definition,
        *,
        initialize: bool,
        enable_change_feed: bool,
        changing: Collection[str],
        discard_kept: bool,
    ) -> TableStatus | None:
        """Make or redefine a table, and give its status from before, if any. It may break those that are `changing`."""
        table, lifecycle = TableName.parse(name), self._runtime.lifecycle
        if not self._exists(table):
            lifecycle.create(table, definition, initialize=initialize, enable_change_feed=enable_change_feed)
            return None
        # The stored Spark settings are kept, so that a run from another time zone rebuilds nothing.
        definition = definition.model_copy(update={"settings": self._catalog.table(name).definition.settings})
        before = self.status(name)[0]
        lifecycle.redefine(
            table, definition, enable_change_feed=enable_change_feed, changing=changing, discard_kept=discard_kept
        )
        return before
