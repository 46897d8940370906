"""Stream tables and mirrors as users read them.

Their Delta tables have helper columns that users should not see, and the members of a refresh group commit one after
another. So a read selects only the visible columns, and pins a group's members to versions of one cut. In SQL, each
such name is replaced by a subquery, and a view over one is inlined so that the same can be done in its body.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from pyspark.sql import DataFrame

from streamer.catalog.records import Source, StreamTable
from streamer.checkpoints.delta import read_table
from streamer.models.definitions.names import SESSION_CATALOG, TableName
from streamer.operators.errors import Unsupported
from streamer.operators.text.tables import replace_tables
from streamer.queries.resolution import helpers_among, names_helpers, without_helpers
from streamer.queries.views import opened
from streamer.service.consistency import ConsistentReads
from streamer.spark import failures, jvm, plans, settings
from streamer.spark.workspace import Workspace
from streamer.sql_text import quote


def read(workspace: Workspace, consistent: ConsistentReads, name: str) -> DataFrame:
    """One table as a DataFrame of the user's session."""
    location, table = workspace.home.resolved(workspace.catalog.location(name)), workspace.catalog.find(name)
    with failures.translating():
        version = consistent.shown_versions(table.uid).get(table.uid) if table else None
        return without_helpers(read_table(workspace.spark, location, version))


class Names:
    """Resolves the table names of one statement, and rewrites those of stream tables and mirrors."""

    def __init__(self, workspace: Workspace, consistent: ConsistentReads) -> None:
        self._workspace, self._spark, self._consistent = workspace, workspace.spark, consistent
        self._world, self._namespace = workspace.catalog.world(), jvm.current_namespace(workspace.spark)
        self._tables: list[StreamTable | Source] = [*self._world.graph.tables.values()]
        self._tables += [source for source in self._world.sources if source.delta_id]
        self._versions: dict[str, int] = {}

    def managed(self, parts: tuple[str, ...]) -> StreamTable | Source | None:
        """The stream table or the mirror that a name or a path means."""
        if len(parts) == 2 and parts[0].lower() == "delta" and "/" in parts[1]:
            location = self._workspace.home.portable(self._workspace.files.qualified(parts[1]))
            return next((table for table in self._tables if table.location == location), None)
        name = str(TableName.of(parts, self._namespace))
        found = next((table for table in self._tables if table.name == name), None)
        return None if found is None or plans.is_temporary_view(self._spark, quote(*parts)) else found

    def as_shown(self, text: str, target: tuple[str, ...] | None) -> str:
        """The statement, rewritten to read what users are shown. `target`, the table that it writes, is left."""
        written = target and TableName.of(target, self._namespace)

        def shown(parts: tuple[str, ...]) -> str | None:
            return None if TableName.of(parts, self._namespace) == written else self._shown(parts, text, ())

        with suppress(Unsupported, RecursionError):
            return replace_tables(text, shown) if self._tables else text
        return text

    def _shown(self, parts: tuple[str, ...], text: str, view_namespace: tuple[str, ...]) -> str | None:
        """The SQL to put in place of a name, or None to leave it. In a view's body, `view_namespace` qualifies it."""
        parts = (*view_namespace, *parts) if len(parts) == 1 else parts
        is_temporary = plans.is_temporary_view(self._spark, quote(*parts))
        relation, name = quote(*parts), TableName.of(parts, self._namespace)
        if table := self.managed(parts):
            if table.uid not in self._versions:
                self._versions |= self._consistent.shown_versions(table.uid)
            pinned = f" VERSION AS OF {self._versions[table.uid]}" if table.uid in self._versions else ""
            return self._visible_columns(relation + pinned, text)
        entry = name.catalog == SESSION_CATALOG and "/" not in name.table and self._entry(name)
        if not (is_temporary or (entry and entry.get("view"))):
            return relation if view_namespace else None
        rows = self._spark.table(relation)
        if (view := plans.as_view(rows)) is None or not view.text or not self._needs_inlining(rows):
            return relation if view_namespace else None
        semantic = {key: str(self._spark.conf.get(key)) for key in settings.SEMANTIC}
        inner = partial(self._shown, text=f"{text} {view.text}", view_namespace=() if is_temporary else view.namespace)
        return opened(self._spark, view, rows.schema, semantic, inner) or self._visible_columns(relation, text)

    def _entry(self, name: TableName) -> dict[str, object] | None:
        return self._workspace.registry.metastore.get(("table", f"{name.database}.{name.table}"))

    def _needs_inlining(self, view: DataFrame) -> bool:
        read = {self._workspace.home.portable(leaf.location) for leaf in plans.leaves(view) if leaf.location}
        tables = [table for table in self._tables if table.location in read]
        has_star = tables and plans.used_names(view, ("_st_id", "_st_rows", "_st_epoch"))
        return bool(has_star) or any(table.uid in self._world.refresh_groups for table in tables)

    def _visible_columns(self, relation: str, text: str) -> str:
        columns = plans.analyse_query(self._spark, f"SELECT * FROM {relation}").columns
        helpers = helpers_among(columns)
        # A statement that names a helper column is shown all of them.
        if names_helpers(text) & {name.lower() for name in helpers}:
            return relation
        return f"(SELECT {', '.join(quote(name) for name in columns if name not in helpers)} FROM {relation})"
