"""The calls that make, refresh and show stream tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from streamer.api.base import Base
from streamer.models import (
    Explanation,
    RefreshRecord,
    RefreshResult,
    TableStatus,
    Validation,
    Verification,
)
from streamer.models.definitions.names import TableName
from streamer.models.definitions.options import OptionArguments, TableOptions, history_of
from streamer.models.definitions.values import row_count
from streamer.models.tabular import tabular

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from typing_extensions import Unpack


class TableCalls(Base):
    def create_stream_table(
        self,
        name: str,
        query: str | DataFrame,
        schedule: str | None = "calculated",
        refresh_mode: str = "AUTO",
        initialize: bool = True,
        *,
        dialect: str = "spark",
        enable_change_feed: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Make a Delta table that is kept equal to a query."""
        table, lifecycle = self._name(name), self._runtime.lifecycle
        definition = lifecycle.definer.define(query, schedule, refresh_mode, dialect, TableOptions().changed(options))
        lifecycle.create(table, definition, initialize=initialize, enable_change_feed=enable_change_feed)
        return self._statuses(name)[0]

    def create_stream_table_if_not_exists(
        self,
        name: str,
        query: str | DataFrame,
        schedule: str | None = "calculated",
        refresh_mode: str = "AUTO",
        initialize: bool = True,
        *,
        dialect: str = "spark",
        enable_change_feed: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Make a stream table, unless there is one of this name."""
        if self._exists(self._name(name)):
            return self._statuses(name)[0]
        return self.create_stream_table(
            name,
            query,
            schedule,
            refresh_mode,
            initialize,
            dialect=dialect,
            enable_change_feed=enable_change_feed,
            **options,
        )

    def create_or_replace_stream_table(
        self,
        name: str,
        query: str | DataFrame,
        schedule: str | None = "calculated",
        refresh_mode: str = "AUTO",
        initialize: bool = True,
        *,
        dialect: str = "spark",
        enable_change_feed: bool = False,
        discard_kept: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Make a stream table, or give the one of this name a new definition."""
        table, lifecycle = self._name(name), self._runtime.lifecycle
        definition = lifecycle.definer.define(query, schedule, refresh_mode, dialect, TableOptions().changed(options))
        if self._exists(table):
            lifecycle.redefine(table, definition, enable_change_feed=enable_change_feed, discard_kept=discard_kept)
        else:
            lifecycle.create(table, definition, initialize=initialize, enable_change_feed=enable_change_feed)
        return self._statuses(name)[0]

    def create_history_table(
        self,
        name: str,
        *,
        source: str,
        key: str | Sequence[str],
        track: str | Sequence[str] | None = None,
        schedule: str | None = "calculated",
        **options: Any,
    ) -> TableStatus:
        """Make a table with every version of each key's row in a source, from `valid_from` to `valid_to`."""
        return self.create_stream_table(name, schedule=schedule, **options | history_of(source, key, track))

    @tabular
    def bulk_create(self, definitions: Sequence[Mapping[str, Any]]) -> list[TableStatus]:
        """Make several stream tables, all or none. Each has the arguments of `create_stream_table`, in any order."""
        names = self._runtime.bulk_create(definitions)
        found = {status.name: status for status in self._statuses()}
        return [found[name] for name in names]

    def rename_stream_table(self, name: str, new_name: str) -> TableStatus:
        """Give a table another name. The queries of the tables that read it are changed to match."""
        old = TableName.parse(self._table(name).name)
        self._runtime.rename(old, new := TableName.parse(new_name, (old.catalog, old.database)))
        return self._statuses(new.sql)[0]

    def alter_stream_table(
        self,
        name: str,
        query: str | DataFrame | None = None,
        schedule: str | None = None,
        refresh_mode: str | None = None,
        *,
        status: str | None = None,
        dialect: str | None = None,
        enable_change_feed: bool = False,
        discard_kept: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Change the parts of a definition that are given. The table keeps its path and its Delta id."""
        changes = {"query": query, "schedule": schedule, "refresh_mode": refresh_mode, "dialect": dialect}
        if (
            enable_change_feed
            or discard_kept
            or any(value is not None for value in [*changes.values(), *options.values()])
        ):
            self._runtime.lifecycle.alter(
                self._name(name), changes, options, enable_change_feed=enable_change_feed, discard_kept=discard_kept
            )
        if status is not None:
            self._controls.set_status(self._table(name), status)
        return self._statuses(name)[0]

    def drop_stream_table(
        self, name: str, cascade: bool = False, *, if_exists: bool = False, discard_kept: bool = False
    ) -> list[str]:
        """Delete a stream table, with `cascade` the tables below it too, and give their names."""
        table = self._name(name)
        if if_exists and not self._catalog.find(str(table)):
            return []
        self._catalog.table(str(table))
        return self._runtime.lifecycle.drop(table, cascade=cascade, discard_kept=discard_kept)

    def refresh_stream_table(self, name: str, force_full: bool = False, *, ignore_gates: bool = False) -> RefreshResult:
        """Bring a table, and first its ancestors, to the latest versions that gates and watermarks allow."""
        return self._refresh(name, force_full, ignore_gates)

    @tabular
    def refresh_all(self, force_full: bool = False, *, ignore_gates: bool = False) -> list[RefreshResult]:
        """Bring every table to one cut. Those that fail stop only the tables below them, and then it raises."""
        return self._call("refresh all", list[RefreshResult], force_full=force_full, ignore_gates=ignore_gates)

    def violations(self, name: str) -> DataFrame:
        """The rows that break a table's expectations now, each with the name of one in `_expectation`."""
        table = self._table(name)
        return self._runtime.violations(table)

    def read(self, name: str) -> DataFrame:
        """A stream table's rows, with exactly its query's columns; or a mirror's, with exactly its source's."""
        return self._runtime.read(str(self._name(name)))

    def location(self, name: str) -> str:
        """The path of a stream table, for any Delta reader."""
        return self._home.shown(self._catalog.location(str(self._name(name))))

    def verify(self, name: str) -> Verification:
        """Recompute a table's query at its recorded frontier, and compare."""
        return self._call("verify", Verification, name=self._table(name).name)

    def validate_query(self, query: str | DataFrame, *, dialect: str = "spark") -> Validation:
        """How a query would be maintained. Nothing is made."""
        return self._runtime.validate(query, dialect)

    def explain(self, name: str, *, analyze: bool = False) -> Explanation:
        """A table's strategies, and the plans of its next refresh. With `analyze`, that is run, and its steps timed."""
        return self._call("analyze" if analyze else "explain", Explanation, name=self._table(name).name)

    @tabular
    def status(self, name: str | None = None) -> list[TableStatus]:
        """How every stream table stands, or one."""
        return self._statuses(name)

    @tabular
    def get_refresh_history(self, name: str | None = None, max_rows: int = 20) -> list[RefreshRecord]:
        """The latest refreshes of one table or of all, newest first."""
        uid = None if name is None else self._table(name).uid
        return self._catalog.refreshes.latest(uid, row_count(max_rows))

    def _exists(self, name: TableName) -> bool:
        """A table that a crashed `bulk_create` left behind does not count, and is removed first."""
        if (table := self._catalog.find(str(name))) and table.bulk:
            self._runtime.lifecycle.tidy()
        return self._catalog.find(str(name)) is not None
