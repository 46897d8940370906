"""The parts of Streamer that need Spark, put together."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pyspark.sql import DataFrame, SparkSession

from cdc.messages.codecs import ddl
from cdc.spelling import quote
from checkpoints.delta_log import DeltaLog
from streamer import bulk, handover, renaming
from streamer.catalog.records import Dependency, Source, StreamTable, Survey
from streamer.catalog.services import Request
from streamer.catalog.store import Catalog
from streamer.errors import DefinitionError, RefreshError, SourceError, StreamerError
from streamer.home import Home
from streamer.lifecycle import Lifecycle
from streamer.models import Change, Erasure, Explanation, RefreshResult, Repair, Validation, Verification
from streamer.monitoring import statistics, surveying, watch
from streamer.monitoring.couriers import couriers
from streamer.monitoring.dog_feeding import DogFeeding
from streamer.names import TableName
from streamer.options import TableOptions
from streamer.outputs import changes
from streamer.outputs.publishing import Publisher
from streamer.pipelines.catch_up import CatchUp
from streamer.pipelines.patrol import Patrol
from streamer.pipelines.service import Service
from streamer.projects import applying
from streamer.projects.declarations import Declared
from streamer.projects.planning import Planner
from streamer.projects.project import Project
from streamer.queries.sources import without_helpers
from streamer.recovery.dumps import Dump
from streamer.recovery.erasure import Eraser
from streamer.recovery.repair import Repairer
from streamer.refresh import explanation, verification
from streamer.refresh.refresher import Refresher
from streamer.refresh.rounds import Occasion
from streamer.refresh.together import Together
from streamer.sources import dead_letters
from streamer.sources.definitions import PolledSource
from streamer.sources.keeper import Keeper
from streamer.sources.lifecycle import SourceLifecycle
from streamer.spark import failures, jvm, plans
from streamer.statements.execution import execute
from streamer.workspace import Heads, Workspace

if TYPE_CHECKING:
    from streamer.api import Streamer

logger = logging.getLogger("streamer")


class Runtime:
    """Each part that must not wait for the others works in a session of its own, which is made on first use."""

    def __init__(
        self, spark: SparkSession | None, home: Home, catalog: Catalog, project: Project | None = None
    ) -> None:
        self.workspace = Workspace(spark, home, catalog, project)
        self.refresher = Refresher(self.workspace)
        self._tidied = -1
        self.lifecycle = Lifecycle(self.refresher)
        self._lookout, mirroring = self.workspace.twin(), self.workspace.twin("sources")
        self.sources = SourceLifecycle(mirroring, self.lifecycle)
        self.publisher = Publisher(self.refresher, self.workspace.twin("publications"))
        self.together = Together(self.refresher, self._lookout)
        self._keeper = Keeper(mirroring, self.sources)
        self._eraser = Eraser(self.refresher, mirroring, self.publisher)
        self.dog_feeding = DogFeeding(self.workspace.twin("monitoring"), self.lifecycle)
        self._surveyor, self._couriers = self.workspace.twin(), couriers(catalog)
        chores: Sequence[Callable[[], object]] = (
            watch.Watch(catalog, home, self.survey).step,
            self.dog_feeding.step,
            *(courier.step for courier in self._couriers),
            partial(self.publisher.send_all, is_patient=True),
            partial(handover.serve, catalog.services, self._serve, partial(failures.is_alive, self.workspace.spark)),
            Patrol(self._lookout, self.refresher.storage).step,
            self._tidy,
        )
        self.service = Service(self.refresher, self._lookout, self._keeper, chores)

    @property
    def namespace(self) -> tuple[str, ...]:
        return jvm.current_namespace(self.workspace.spark)

    def sql(self, streamer: Streamer, statement: str) -> DataFrame:
        rows = execute(streamer, self.workspace, self.together, statement)
        self.workspace.copies.update()
        return rows

    def bulk_create(self, definitions: Sequence[Mapping[str, Any]]) -> list[str]:
        drafts = bulk.drafts_of(self.lifecycle, self.namespace, definitions)
        bulk.create_all(self.workspace, self.lifecycle, drafts)
        return [draft.name for draft in drafts]

    def rename(self, old: TableName, new: TableName) -> None:
        renaming.rename(self.workspace, old, new)

    def seed_of(self, table: StreamTable) -> str:
        columns = self.read(TableName.parse(table.name)).schema.fields
        return f"SELECT {', '.join(f'CAST(NULL AS {ddl(c.dataType)}) AS {quote(c.name)}' for c in columns)} WHERE FALSE"

    def restore(self, dump: Dump) -> list[str]:
        """Give the names of the stream tables that were made."""
        catalog = self.workspace.catalog
        self.lifecycle.tidy()
        with self.workspace.working():
            self.workspace.registry.add_missing(dump.names)
        for name, source in ((name, own) for name, own in dump.sources.items() if not catalog.find_source(name)):
            if isinstance(source, PolledSource):
                self.sources.add_polled(TableName.parse(name), source)
            else:
                self.sources.add_topics(TableName.parse(name), source)
        drafts = [draft for draft in dump.stream_tables if not catalog.find(draft.name)]
        bulk.create_all(self.workspace, self.lifecycle, drafts)
        return [draft.name for draft in drafts]

    def repair(self) -> list[Repair]:
        return Repairer(self.refresher).run()

    def purge(self, source: str) -> Erasure:
        self.lifecycle.tidy()
        return self._eraser.purge(self.base_source(source)[0])

    def survey(self) -> Survey:
        return surveying.survey(self._surveyor)

    def follow_project(
        self,
        streamer: Streamer,
        declared: Mapping[TableName, Declared],
        own: Mapping[str, str],
        *,
        prune: bool,
        applies: bool,
    ) -> list[Change]:
        planner = Planner(self.workspace, self.lifecycle, self.sources, streamer.sql, declared, own)
        if not applies:
            return [step.change for step in planner.plan(prune=prune)]
        with self.workspace.catalog.locks.holding("project"):
            self.lifecycle.tidy()
            return applying.apply(planner.plan(prune=prune))

    def catch_up(self) -> list[RefreshResult]:
        self._tidy()
        try:
            self.dog_feeding.step(now=True)
        except StreamerError as error:
            logger.warning("The history could not be fed to the tables over it: %s", error.message)
        try:
            return CatchUp(self.refresher, self._lookout, self._keeper, self.publisher).run()
        finally:
            watch.forget_old(self.workspace.catalog)
            for courier in () if self.workspace.catalog.services.all() else self._couriers:
                courier.step()

    def base_source(self, name: str) -> tuple[Dependency, int]:
        """The Delta table that a name means, and its latest version."""
        workspace = self._lookout
        text = name if "`" in name else TableName.parse(name, self.namespace).sql
        with workspace.working():
            leaves = plans.leaves(rows := workspace.session.table(text))
            if plans.as_view(rows) or len(leaves) != 1 or leaves[0].location is None:
                raise SourceError(
                    "NOT_A_DELTA_TABLE", f"{name} is not a Delta table.", "Name the table that is loaded."
                )
            head = Heads(workspace).of(leaves[0].location)
        source = Dependency(
            delta_id=head.id, title=leaves[0].title, location=workspace.home.portable(leaves[0].location)
        )
        if workspace.catalog.world().graph.stream_table(source):
            raise DefinitionError("IS_STREAM_TABLE", f"{name} is a stream table, not a source.", "Suspend it instead.")
        return source, head.version

    def refresh(
        self,
        table: StreamTable,
        *,
        force_full: bool,
        ignore_gates: bool = False,
        fuse: Literal["apply", "skip_changes"] | None = None,
    ) -> RefreshResult:
        if table.blown_at and not fuse:
            raise RefreshError(
                "FUSE_BLOWN", f"The fuse of {table.name} has blown: {table.blow_reason}.", "Use reset_fuse."
            )
        if table.suspension and not fuse:
            raise RefreshError("SUSPENDED", f"{table.name} is suspended: {table.suspension}.", "Resume it first.")
        occasion = Occasion("MANUAL", pull_all=True, force_full=force_full, ignore_gates=ignore_gates, fuse=fuse)
        outcomes = self.refresher.refresh([table.uid], occasion)
        if table.uid not in outcomes:
            # Another process dropped it meanwhile.
            table = self.workspace.catalog.table(table.name)
            return self.refresh(table, force_full=force_full, ignore_gates=ignore_gates)
        if isinstance(outcome := outcomes[table.uid], StreamerError):
            raise outcome
        return outcome

    def read(self, name: TableName) -> DataFrame:
        location = self.workspace.home.resolved(self.workspace.catalog.location(str(name)))
        with failures.translating():
            return without_helpers(self.workspace.spark.read.format("delta").load(location))

    def changes(self, name: TableName, since: int | datetime | str | None) -> DataFrame:
        location = self.workspace.home.resolved(self.workspace.catalog.location(str(name)))
        with failures.translating():
            log = DeltaLog(self.workspace.spark, location, self.workspace.files)
            if (head := log.head()) is None:
                raise SourceError("NOT_A_DELTA_TABLE", f"The Delta table of {name} is gone.", "Refresh it.")
            return changes.shown(changes.feed(log, changes.version_at(log, head, since), head.version))

    def dead_letters(self, source: Source) -> DataFrame:
        with failures.translating():
            return dead_letters.read(self.workspace, self.workspace.spark, source)

    def verify(self, table: StreamTable) -> Verification:
        return verification.verify(self.refresher, table)

    def validate(self, query: str, dialect: str) -> Validation:
        definition = self.lifecycle.define(query, None, "AUTO", dialect, TableOptions())
        return explanation.validation(self.lifecycle.compile(definition))

    def explain(self, table: StreamTable, *, analyze: bool) -> Explanation:
        with self.workspace.working(), self.workspace.steps.recording(table.name) as steps:
            if analyze:
                for parent in self.workspace.catalog.world().graph.parents(table.uid):
                    self.refresher.refresh([parent.uid], Occasion("MANUAL", pull_all=True))
            found = explanation.explain(self.refresher, table)
            if not analyze:
                return found
            self.refresh(table, force_full=False)
        last = statistics.explain_mode(self.workspace.catalog, table).explanation
        return found.model_copy(update={"analysis": steps, "last_refresh": last})

    def _serve(self, request: Request) -> RefreshResult:
        table = self.workspace.catalog.table(request.name)
        return self.refresh(table, force_full=request.force_full, ignore_gates=request.ignore_gates)

    def _tidy(self) -> None:
        """Finish what a dead process left half made, and copy what a process with no Spark has defined."""
        catalog = self.workspace.catalog
        if (revision := catalog.revision()) != self._tidied and not catalog.locks.is_held("writer"):
            self.lifecycle.tidy()
            self._tidied = revision
