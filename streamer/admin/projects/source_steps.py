"""What it takes to make one of a home's sources agree with its project."""

from __future__ import annotations

from functools import partial

from pyspark.sql.types import StructType

from streamer.admin.projects.declarations import DeclaredSource
from streamer.admin.projects.rehearsal import Rehearsal
from streamer.admin.projects.steps import Step
from streamer.catalog.records import Source
from streamer.errors import invalid_option
from streamer.models.definitions.names import TableName
from streamer.models.definitions.source_options import (
    DeltaSource,
    FileSource,
    KafkaSource,
    PolledSource,
    reporting_faults,
)
from streamer.sources import delta_tables, ledger, polling
from streamer.sources.files import landing
from streamer.sources.lifecycle import FIXED, SourceLifecycle, check_keeps_folder, check_keeps_key
from streamer.sources.session import declared_types
from streamer.spark import locations
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

Planned = tuple[Step, StructType | None]
"""The step, and the columns that the source gets, if they are new and known."""

_STRATEGIES = {"kafka": "mirror of Kafka", "polled": "polled every {}", "files": "each new file read once, every {}"}


class SourcePlanner:
    """Compares a declared source with the home's, and says whether to create, alter or keep it."""

    def __init__(self, workspace: Workspace, sources: SourceLifecycle, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._workspace = workspace
        self._sources = sources

    def plan(self, each: DeclaredSource, *, is_readable: bool) -> Planned:
        """A polled table `is_readable` unless an earlier step is to make it."""
        if isinstance(each.definition, DeltaSource):
            return self._delta(each, each.definition)
        with reporting_faults():
            return self._mirrored(each, each.definition, is_readable=is_readable)

    def _delta(self, each: DeclaredSource, table: DeltaSource) -> Planned:
        workspace, location = self._workspace, locations.qualified(self._workspace, table.location)
        if workspace.registry.is_named(each.name, location):
            return each.step("keep", strategy="change feed"), None
        self._rehearsal.name(each.name)
        add = partial(delta_tables.add, workspace, each.name, table)
        return each.step("create", add, strategy="change feed"), Heads(workspace).of(location).schema

    def _mirrored(self, each: DeclaredSource, new: KafkaSource | PolledSource, *, is_readable: bool) -> Planned:
        old = self._workspace.catalog.find_source(str(each.name))
        step = partial(each.step, strategy=_STRATEGIES[new.kind].format(new.schedule))
        creation = step("create", partial(self._sources.add, each.name, new))
        if isinstance(new, PolledSource):
            # Files that are gone cannot tell their format again.
            known = {"format": new.format or getattr(old.definition, "format", None)} if old and new.path else {}
            new = self._sources.placed(new.model_copy(update=known))
        if old is None:
            self._rehearsal.name(each.name)
            if isinstance(new, KafkaSource):
                self._sources.check_topics(each.name, new)
            elif is_readable and not isinstance(new, FileSource):
                return creation, self._polled_columns(each.name, new)
            return creation, self._columns(new)
        was, now = old.definition.model_dump(), new.model_dump()
        differences = [key for key in now if was.get(key) != now[key]]
        if fixed := [key for key in differences if key == "kind" or (key in FIXED and new.kind == "kafka")]:
            hint = f"Drop it first, with `streamer source drop {old.name}`."
            raise invalid_option(f"The {fixed[0]} of {old.name} cannot be changed.", hint)
        if not differences:
            return step("keep"), None
        check_keeps_key(old, new)
        check_keeps_folder(old, new)
        declared_types(self._workspace, new.declared)
        changes = {key: each.definition.model_dump()[key] for key in differences}
        columns = self._columns(new) if new.kind == "polled" and new.declared != old.definition.declared else None

        def alter() -> None:
            self._sources.alter(old.name, changes)
            if columns is not None:
                self._sources.resync(old.name)

        return step("alter", alter, detail=f"new {', '.join(differences)}"), columns

    def _columns(self, source: KafkaSource | PolledSource) -> StructType | None:
        """None unless the declared columns are all that it has. Other messages, and databases, may bring more."""
        declared = declared_types(self._workspace, source.declared).fields
        kept = [column for column in declared if source.keeps(column.name)]
        if isinstance(source, FileSource):
            return StructType([*kept, *landing.ADDED]) if declared else None
        is_whole = source.declared and (source.format == "json" if isinstance(source, KafkaSource) else source.path)
        return StructType(kept) if is_whole else None

    def _polled_columns(self, name: TableName, source: PolledSource) -> StructType:
        try:
            return polling.columns_of(self._workspace, str(name), source)
        except ledger.FAILURES as failure:
            raise ledger.as_error(Source(uid="", name=str(name), definition=source), failure) from failure
