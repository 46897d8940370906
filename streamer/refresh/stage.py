"""Taking one stored table to new versions of its inputs, by the cheapest way that is exact."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial

from pyspark.sql import DataFrame

from streamer.catalog.records import StreamTable
from streamer.checkpoints.delta import audit, upkeep
from streamer.checkpoints.delta.commits import Commit, LostRace, Position
from streamer.checkpoints.delta.direct import layout
from streamer.checkpoints.delta.direct.entries import live_rows
from streamer.checkpoints.delta.feed import Changes
from streamer.checkpoints.delta.properties import Storing
from streamer.checkpoints.delta.versions import Version
from streamer.checkpoints.delta.writes import Write
from streamer.checkpoints.frontier import REPEAT_FRONTIER_AFTER, Frontier
from streamer.models import Action
from streamer.operators import interpreter
from streamer.operators.errors import StateMismatch, TooComplex, Unsupported
from streamer.operators.lookups import Sought
from streamer.operators.plan import CLOCK, TARGET, Apply, Plan, changes_of
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.operators.stages import Stage
from streamer.queries.compilation import CompiledQuery
from streamer.refresh import costs, fitness, recent
from streamer.refresh.changes import ChangeReader, Readers
from streamer.refresh.engine import SparkEngine, Table
from streamer.refresh.indexes.reading import Lookups
from streamer.refresh.recent import Recent
from streamer.refresh.results import result_table
from streamer.refresh.stored import Standing, Storage
from streamer.refresh.weighing import BetterRecomputed, Weighing
from streamer.spark import failures, jvm
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

_NOTED = ("cut", "inputs", "commits", "follows_skipped")


class RebuildForbidden(Exception):
    """The changes cannot bring a table up to date, and nobody has given leave to compute it anew."""

    def __init__(self, table: StreamTable, reason: str) -> None:
        self.table = table
        self.reason = reason


@dataclass(frozen=True)
class Request:
    """What is asked of every stage of one table."""

    table: StreamTable
    query: CompiledQuery
    cut: dict[str, int]
    evaluated_at: datetime
    is_volatile: bool
    is_read: bool
    """Whether a stream table reads this one."""
    reader: ChangeReader
    recent: Recent
    change_ratio: float | None
    """The `differential_max_change_ratio` of the table or of the service, if either has one."""
    force_full: bool = False
    populate: bool = True
    skips: bool = False
    """Whether the changes are to be passed over."""
    follows_skipped: bool = False
    restates: bool = False
    may_rebuild: bool = True
    is_redefined: bool = False
    """Whether the user has just given the table this definition."""
    result: Callable[[], DataFrame] | None = None
    """The rows of a table on a cycle."""


@dataclass
class StageResult:
    action: Action
    frontier: Frontier
    reason: str | None = None
    rescanned: list[str] = field(default_factory=list)
    rows_inserted: int = 0
    rows_deleted: int = 0
    change_ratio: float | None = None


class StageRefresh:
    """`versions` has every table that the query reads so far, by the name that plans give it."""

    def __init__(
        self,
        workspace: Workspace,
        heads: Heads,
        request: Request,
        stage: Stage,
        location: str,
        standing: Standing,
        versions: Mapping[str, Version],
    ) -> None:
        self._workspace = workspace
        self._heads = heads
        self._request = request
        self._stage = stage
        self._location = location
        self._standing = standing
        self._versions = versions
        self._log = workspace.log(location)
        self.storing = Storing.of(stage, request.query.options, is_internal=location != request.table.location)
        self._is_snapshot = stage is request.query.snapshot
        self._inputs = dict(versions) if self._is_snapshot else {name: versions[name] for name in stage.inputs}
        self._unfit = fitness.why_unfit(
            request.query,
            stage,
            standing,
            self._inputs.values(),
            has_existed=not self.storing.is_internal and request.table.delta_id is not None,
            is_redefined=request.is_redefined,
        )
        read, fit = versions.values() if request.populate else (), request.query.fit(stage)
        old = None if self._unfit and not self._unfit.keeps_rows else standing.frontier
        self._frontier = Frontier(
            sequence=standing.position.sequence + 1,
            cut=request.cut if request.populate else {},
            inputs={version.head.id: version.number for version in read},
            commits={own.head.id: found for own in read if (found := own.log.fingerprint(own.number))},
            evaluated_at=request.evaluated_at,
            definition=old.definition if old else fit.plan,
            fit=fit,
            is_populated=request.populate,
            is_volatile=request.is_volatile,
            has_skipped=bool(old and not (request.force_full or self._unfit) and (request.skips or old.has_skipped)),
            follows_skipped=request.follows_skipped,
        )
        fence = workspace.catalog.locks.fence
        self._commit = Commit(self._log, Storage.app_id(request.table), standing.position, self._frontier, fence)
        self._write = Write(self._log, standing.head, self._commit, self.storing)
        self._is_followed = request.is_read or self.storing.is_internal
        self._ranges: dict[str, Changes] = {}
        self.changes: dict[str, Changes] = {}
        """After `run`, those of each input whose rows had changed."""
        self.is_sought = False
        """After `run`, whether it has looked for its own rows by exact keys."""
        self.sorted_by: tuple[str, ...] = ()
        """After `run`, the order in which it has written a large table whole."""
        self.lookups = Lookups(workspace, request.recent, request.table.uid)
        self._kept: dict[str, DataFrame] = {}
        has_choice = request.query.definition.refresh_mode == "AUTO" and not self._is_snapshot and request.populate
        facts = request.table.uid, stage, standing.head, self._inputs, self.changes, self.lookups
        self._weighing = Weighing(workspace.catalog, *facts, has_choice, self._is_followed, request.change_ratio)

    def run(self) -> StageResult:
        request, old, start = self._request, self._standing.frontier, time.monotonic()
        if unfit := self._unfit:
            self._check_leave(unfit.reason)
            if unfit.keeps_rows:
                return self._run(self._stage.reconciliation(self._sizes), {}, unfit.action, unfit.reason)
            return self._timed(self._overwrite(unfit.action, unfit.reason, sort=True), "LOAD", start)
        assert old is not None
        if request.skips:
            self._write.repeat_frontier()
            self._commit.confirm(self._heads.reload(self._location))
            return StageResult("NO_DATA", self._frontier, "reset_fuse skipped its changes")
        for name, version in self._inputs.items():
            self._ranges[name] = found = Changes.between(version.log, old.inputs[version.head.id], version.number)
            if not found.is_empty:
                self.changes[name] = found
                if (now := version.log.head()) is None or now.id != version.head.id:
                    raise LostRace(f"{version.title} was replaced while its log was read")
        if request.force_full:
            return self._timed(self._recompute("a full refresh was asked for"), "FULL", start)
        for version in self._inputs.values():
            if reason := fitness.why_unrelated(old, version, request.evaluated_at):
                self.changes.clear()
                return self._recompute(self._check_leave(reason))
        reads_clock = request.query.is_timed if self._is_snapshot else self._stage.reads_clock
        clock = [CLOCK] if reads_clock and old.evaluated_at != request.evaluated_at else []
        is_quiet = not (self.changes or clock or request.query.is_volatile)
        if self._is_snapshot and not is_quiet:
            return self._recompute(request.query.binding.reason or "")
        if not is_quiet and (reason := self._weighing.why_full()):
            return self._timed(self._recompute(reason), "FULL", start)
        try:
            if not (reason := self._why_untrusted()):
                if is_quiet:
                    return StageResult("NO_DATA", self._unchanged(old, is_new=request.query.is_timed))
                return self._timed(self._follow([*self.changes, *clock]), "DIFFERENTIAL", start)
        except BetterRecomputed as better:
            return self._timed(self._recompute(str(better)), "FULL", time.monotonic())
        except StateMismatch as error:
            return self._overwrite("REINITIALIZE", self._check_leave(str(error)), sort=True)
        except (Unsupported, TooComplex, *failures.SPARK_FAILURES) as error:
            if failures.is_interruption(error) or (not request.may_rebuild and failures.may_pass(error)):
                raise
            # The changes may be gone, or hold a row that no version ever had. Only a recompute's error is the user's.
            reason = f"the changes could not give the answer: {failures.describe(error)}"
        return self._recompute(self._check_leave(reason))

    def _why_untrusted(self) -> str | None:
        for name, version in self._inputs.items():
            changes = self._ranges[name]
            # Where its rows would be read more than once, they are kept, and the check counts them on the way.
            is_reread = audit.takes_a_job(changes) or self.lookups.built_on(version)
            if is_reread and Recent.takes(version, changes):
                for rows in self._request.recent.rows(self._workspace, version, changes.after, changes.through) or ():
                    self._kept[name] = rows
            if why := recent.why_untrusted(self._workspace, version, changes):
                return f"the change feed of {version.title} cannot be trusted: {why}"
        return None

    def _check_leave(self, reason: str) -> str:
        if not self._request.may_rebuild:
            raise RebuildForbidden(self._request.table, reason)
        return reason

    def _follow(self, changed: list[str]) -> StageResult:
        """Nothing is committed before the last step. So what fails with an index, or kept rows, is tried without."""
        try:
            return self._follow_by_plan(changed)
        except (StateMismatch, *failures.SPARK_FAILURES) as error:
            is_lost = self._kept and "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" in failures.describe(error)
            if not (self.lookups.used or is_lost) or failures.is_conflict(error) or failures.is_cancellation(error):
                raise
            used, why = self.lookups.do_without(), failures.describe(error)
        self._request.recent.forget()
        self._kept.clear()
        result = self._follow_by_plan(changed)
        self.lookups.give_up(used, why)
        return result

    def _follow_by_plan(self, changed: list[str]) -> StageResult:
        reader, head = self._request.reader, self._standing.head
        tables = {
            changes_of(name): reader.table(self._inputs[name], found, self._kept.get(name))
            for name, found in self.changes.items()
        }
        laid_out_by, is_ansi = self.storing.laid_out_by, self._request.query.definition.is_ansi
        if head and head.size >= SMALL_TABLE_BYTES:
            laid_out_by += upkeep.sort_order(head, self._log.data_files(head, head.version))
        plan = partial(self._stage.differential, changed, self._sizes, laid_out_by=laid_out_by, is_ansi=is_ansi)
        # Netting the changes first takes time. It is worth that where they may cancel, or fail the plan without it.
        unnetted = [name for name, found in self.changes.items() if not found.may_cancel]
        if unnetted or self._stage.can_be_direct:
            only_inserts = all(found.only_inserts for found in self.changes.values())
            try:
                quick = plan(unnetted=unnetted, direct=True, only_inserts=only_inserts)
                return self._run(quick, tables, "DIFFERENTIAL")
            except failures.SPARK_FAILURES as error:
                if only_inserts or failures.is_interruption(error):
                    raise
        return self._run(plan(), tables, "DIFFERENTIAL")

    def _timed(self, result: StageResult, way: costs.Way, start: float) -> StageResult:
        result.change_ratio = self._weighing.note_time(way, start, self._heads.of(self._location))
        return result

    def _recompute(self, reason: str) -> StageResult:
        """Where another table follows this one's changes, write only the rows that differ."""
        if not (self._is_followed or self._stage.is_iterative):
            return self._overwrite("FULL", reason, sort=bool(self.storing.laid_out_by))
        return self._run(self._stage.reconciliation(self._sizes), {}, "FULL", reason)

    def _run(self, plan: Plan, changes: Mapping[str, Table], action: Action, reason: str | None = None) -> StageResult:
        old = self._standing.frontier
        assert old is not None
        with SparkEngine(
            self._workspace, self._tables | dict(changes), self._write, reads_whole=action != "DIFFERENTIAL"
        ) as engine:
            weighing, frontier = self._weighing, self._frontier
            outcome = interpreter.run(
                plan,
                engine,
                frontier.sequence,
                now=frontier.micros,
                before=old.micros,
                spacing=weighing.spacing,
                watch=weighing.watch,
            )
            weighing.note_spacing(outcome.counts)
            if outcome.is_written:
                version = self._commit.confirm(head := self._heads.reload(self._location))
                if self._is_followed and isinstance(plan[-1], Apply):
                    self._request.reader.hand_down(head, version, plan[-1], engine)
        frontier = self._frontier if outcome.is_written else self._unchanged(old, is_new=True)
        return StageResult(action, frontier, reason, outcome.rescanned, outcome.rows_inserted, outcome.rows_deleted)

    def _overwrite(self, action: Action, reason: str, *, sort: bool) -> StageResult:
        if self._stage.is_iterative and self._request.populate:
            return self._empty_and_fill(action, reason) if self._target is None else self._swap(action, reason)
        deleted = self._target.count() if self._target else 0
        recomputing = self._workspace.steps.running("recompute")
        with SparkEngine(self._workspace, self._tables, reads_whole=True) as engine, recomputing as step:
            rows = engine.frame(self._stage.initial(self._frontier.sequence, self._frontier.micros))
            order: tuple[str, ...] = ()
            if not self._request.populate:
                rows = rows.limit(0)
            elif sort and sum(version.head.size for version in self._inputs.values()) >= SMALL_TABLE_BYTES:
                rows = jvm.pinned(rows) if self.storing.possible_keys else rows
                rows = layout.arranged(rows, order := self.storing.order_for(rows))
            with layout.in_small_pages(self._workspace.session, is_needed=bool(order)):
                self._write.overwrite(rows)
        entry = self._log.entry(self._commit.confirm(head := self._heads.reload(self._location)))
        self.sorted_by = order if head.size >= SMALL_TABLE_BYTES else ()
        step.rows = inserted = entry.metrics.get("numOutputRows", live_rows(entry.added) or 0)
        return StageResult(action, self._frontier, reason, rows_inserted=inserted, rows_deleted=deleted)

    def _swap(self, action: Action, reason: str) -> StageResult:
        """Build a recursion beside its table, so that no reader finds that empty. Its rows get this sequence number."""
        assert self._target is not None
        beside, deleted = f"{Storage.state_folder(self._request.table)}/beside", self._target.count()
        self._workspace.delete(beside)
        heads, start = Heads(self._workspace), Standing(None, Position(-1, self._frontier.sequence - 2, None), None)
        try:
            request = replace(self._request, reader=ChangeReader(None, Readers()))
            twin = StageRefresh(self._workspace, heads, request, self._stage, beside, start, self._versions)
            inserted = twin._empty_and_fill(action, reason).rows_inserted
            request.reader.close()
            head = heads.of(beside)
            self._workspace.tune({})
            self._write.overwrite(self._workspace.log(beside).read(head, head.version))
            self._commit.confirm(self._heads.reload(self._location))
        finally:
            self._workspace.delete(beside)
        return StageResult(action, self._frontier, reason, rows_inserted=inserted, rows_deleted=deleted)

    def _empty_and_fill(self, action: Action, reason: str) -> StageResult:
        """No one query gives a recursion's rows. So a new table is first committed empty, and marked unpopulated."""
        emptying = self._again(replace(self._request, populate=False), self._standing)
        emptied = emptying._overwrite(action, reason, sort=False)
        head, frontier = self._heads.of(self._location), emptied.frontier
        filling = self._again(
            self._request, Standing(head, Position(head.version, frontier.sequence, frontier), frontier)
        )
        result = filling._run(self._stage.reconciliation(filling._sizes), {}, action, reason)
        return replace(result, rows_deleted=emptied.rows_deleted)

    def _again(self, request: Request, standing: Standing) -> StageRefresh:
        return StageRefresh(
            self._workspace, self._heads, request, self._stage, self._location, standing, self._versions
        )

    def _unchanged(self, old: Frontier, *, is_new: bool = False) -> Frontier:
        """Record that the rows also hold at the new frontier. Losing the note costs only a reread."""
        head, committed = self._standing.head, self._standing.position.frontier
        assert head is not None and committed is not None
        is_due = self._request.evaluated_at - committed.evaluated_at >= REPEAT_FRONTIER_AFTER
        if self._request.restates or is_due or committed.fit != self._frontier.fit:
            self._write.repeat_frontier()
            self._commit.confirm(self._heads.reload(self._location))
            return self._frontier
        if not is_new and all(getattr(old, part) == getattr(self._frontier, part) for part in _NOTED):
            return old
        noted = self._frontier.model_copy(update={"sequence": old.sequence})
        self._workspace.catalog.put_note(self._request.table.uid, head.id, noted)
        return noted

    @property
    def _target(self) -> Version | None:
        head = self._standing.head
        return Version("", self._log, head, head.version, is_target=True) if head else None

    @cached_property
    def _tables(self) -> dict[str, Table]:
        if self._is_snapshot:
            tables = result_table(
                self._workspace, self._request.query, self._inputs, self._frontier.micros, self._request.result
            )
        else:
            tables = {name: self.lookups.table(version) for name, version in self._inputs.items()}
        return tables | (
            {TARGET: replace(own.table, part=partial(self._own_rows, own))} if (own := self._target) else {}
        )

    def _own_rows(self, target: Version, sought: Sought) -> Table:
        # A window's partition may be long. Any other stored row is sought by what tells it apart.
        is_one_row = self.storing.possible_keys or self.storing.identity == self.storing.keys
        seeker = target.seeker(sought, rows_per_key=1 if is_one_row else None)
        self.is_sought |= bool(seeker and seeker.exact)
        return seeker.table() if seeker else target.table.within(sought)

    @property
    def _sizes(self) -> dict[str, int]:
        return {name: table.size or 0 for name, table in self._tables.items()}
