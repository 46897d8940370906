"""The refreshes that a caller waits for, and what one would do."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timezone
from typing import Literal

from streamer.catalog.records import StreamTable
from streamer.checkpoints.delta import LostRace
from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshResult
from streamer.queries.compilation import CompiledQuery
from streamer.refresh import decision
from streamer.refresh.changes import ChangeReader
from streamer.refresh.decision import Decision
from streamer.refresh.driver import Driver, Report, latest_versions
from streamer.refresh.examination import Examination, TableTask
from streamer.refresh.inputs import Inputs
from streamer.refresh.job import RefreshContext
from streamer.scheduling import planning
from streamer.scheduling.agenda import is_current
from streamer.scheduling.holds import Holds
from streamer.scheduling.request import RefreshRequest
from streamer.spark import failures, jvm
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


class Refresher(RefreshContext):
    """Runs refreshes on the caller's thread, in the workspace of the home's one writer."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace, self._catalog = workspace, workspace.catalog

    def refresh(self, uids: Collection[str], request: RefreshRequest) -> Report:
        """Refresh some tables and those that they pull."""
        graph = self._catalog.world().graph
        moving = {*uids, *(table.uid for uid in graph.tables.keys() & uids for table in graph.ancestors(uid))}
        with self._catalog.locks.about_to_write(moving), self._workspace.working():
            driver, report, world = Driver(self, self._workspace), Report(), self._catalog.world()
            if request.fuse:
                # One bulk change blows the fuses of all that move as one, and none of them can go alone.
                uids = [mate for table in world.graph.in_order(uids) for mate in world.mates(table.uid)]
            for group in planning.in_batches(world, uids) if request.initiated_by == "CATCH_UP" else [list(uids)]:
                driver.run(group, request, report)
        jvm.sweep()
        return report

    def refresh_by_name(
        self,
        name: str,
        force_full: bool = False,
        ignore_gates: bool = False,
        fuse: Literal["apply", "skip_changes"] | None = None,
    ) -> RefreshResult:
        """The refresh that a user has asked for, in this process or through the service."""
        table = self._catalog.table(name)
        if table.blown_at and not fuse:
            raise RefreshError("FUSE_BLOWN", f"The fuse of {name} has blown: {table.blow_reason}.", "Use reset_fuse.")
        if table.suspension and not fuse:
            raise RefreshError("SUSPENDED", f"{name} is suspended: {table.suspension}.", "Resume it first.")
        request = RefreshRequest("MANUAL", pulls_all=True, force_full=force_full, ignore_gates=ignore_gates, fuse=fuse)
        if (outcome := self.refresh([table.uid], request).outcomes.get(table.uid)) is None:
            # Another process dropped it meanwhile.
            return self.refresh_by_name(name, force_full, ignore_gates)
        if isinstance(outcome, StreamerError):
            raise outcome
        return outcome

    def refresh_all(self, force_full: bool, ignore_gates: bool) -> list[RefreshResult]:
        tables = self._catalog.world().graph.tables
        request = RefreshRequest("MANUAL", pulls_all=True, force_full=force_full, ignore_gates=ignore_gates)
        outcomes = self.refresh(list(tables), request).outcomes if tables else {}
        if errors := {uid: each for uid, each in outcomes.items() if isinstance(each, StreamerError)}:
            lines = "".join(f"\n  {tables[uid].name}: [{error.code}] {error.message}" for uid, error in errors.items())
            message = f"{len(errors)} of {len(tables)} tables could not be refreshed:{lines}"
            raise RefreshError("REFRESH_FAILED", message, "The others are up to date. See `streamer status`.")
        return [each for each in outcomes.values() if isinstance(each, RefreshResult)]

    def why_waiting(self, draft: StreamTable) -> str | None:
        """Why a table with this definition could not be filled now."""
        request, now = RefreshRequest("MANUAL", draft=draft), datetime.now(timezone.utc)
        return Driver(self, self._workspace).plan([draft.uid], request, now)[1].plan.waiting.get(draft.uid)

    def foresee(self, table: StreamTable, query: CompiledQuery, heads: Heads) -> str:
        """What the next refresh would do, in words. The decision goes by the table's direct inputs as they are now."""
        world, now = self._catalog.world(), datetime.now(timezone.utc)
        if why := Holds(world, now, RefreshRequest("MANUAL"), [table.uid]).of(table.uid):
            return f"The next refresh would do nothing: {why}."
        try:
            found = self._next_decision(table, query, heads)
        except (LostRace, *failures.SPARK_FAILURES) as error:
            return f"What the next refresh would do cannot be told now: {failures.describe(error)}"
        latest = latest_versions(world.graph, world.graph.base_sources(table.uid), heads)
        upstream = (other for other in world.graph.ancestors(table.uid) if other.uid not in world.graph.unit(table.uid))
        behind = [other.name for other in upstream if not is_current(world.graph, other, latest)]
        if behind and found.way == "nothing":
            return f"The next refresh would take in whatever changes once {', '.join(behind)} has been refreshed."
        return str(found)

    def _next_decision(self, table: StreamTable, query: CompiledQuery, heads: Heads) -> Decision:
        """What a refresh would do with its inputs as they are now: the most drastic of its stages' decisions."""
        world, placed = self._catalog.world(), self.storage.placed(table, query, heads)
        on_cycle = {mate.location for mate in world.graph.in_order(world.graph.unit(table.uid))}
        read = {
            source.view: source.dependency for source in query.sources if source.dependency.location not in on_cycle
        }
        versions = {view: heads.version(source.location, title=source.title) for view, source in read.items()}
        asked = self._workspace, heads, world, table, placed.query, RefreshRequest("MANUAL"), Inputs(versions)
        task, found = TableTask(*asked, self.clock(), ChangeReader(), self.recent), []
        for number, (stage, location) in enumerate(placed.locations.items(), 1):
            state = self.storage.state(table, location, heads)
            found.append(decision.decide(Examination(task, stage, location, state, versions).facts()))
            if state.head is None:
                break
            versions[stage.name] = replace(heads.version(location, title=f"state {number}"), is_state=True)
        return max(found, key=lambda each: list(decision.WAYS).index(each.way))
