"""Making, changing and dropping stream tables. Each either happens whole, or leaves nothing behind."""

from __future__ import annotations

import logging
import os
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, get_args

from pyspark.sql.types import StructField, StructType

from cdc.spelling import quote
from checkpoints.delta_log import CHANGE_FEED, COLUMN_MAPPING
from operators.errors import Unsupported
from operators.text.recursion import for_analysis
from operators.text.tables import replace_tables
from streamer import locations, progress, schedule
from streamer.catalog.graph import Graph, cycle_error
from streamer.catalog.locks import Claims
from streamer.catalog.records import Definition, StreamTable
from streamer.errors import DefinitionError, QueryError, SourceError, StreamerError
from streamer.models import RefreshMode, RefreshResult
from streamer.names import TableName
from streamer.options import TableOptions
from streamer.queries.compilation import CompiledQuery, compile_definition
from streamer.queries.sources import check_distinct, is_helper, temporary_view_error
from streamer.queries.text import refuse_too_complex
from streamer.refresh.properties import Storing, conform, set_properties
from streamer.refresh.refresher import Refresher, latest_versions
from streamer.refresh.rounds import Occasion
from streamer.scheduling import planning, setbacks
from streamer.scheduling.holds import Manner, forced
from streamer.spark import failures, jvm, plans, settings
from streamer.statements.scanner import folded, split_statements
from streamer.workspace import Heads

logger = logging.getLogger("streamer")


class Lifecycle:
    def __init__(self, refresher: Refresher) -> None:
        self._refresher = refresher
        self._compiler = refresher.compiler
        self._workspace = refresher.workspace
        self._catalog = refresher.workspace.catalog

    def define(
        self, query: str, when: str | None, refresh_mode: str, dialect: str, options: TableOptions
    ) -> Definition:
        """A definition in the surroundings of the user's session."""
        spark = self._workspace.spark
        statements = split_statements(query) if isinstance(query, str) else []
        if statements and dialect.lower() != "spark":
            # Other dialects quote in other ways, and their own readers count the statements.
            statements = [query.strip()]
        if len(statements) != 1:
            raise QueryError("NOT_A_QUERY", f"The query has {len(statements)} statements.", "Give one SELECT.")
        if options.append_only and _refresh_mode(refresh_mode) == "FULL":
            message = "A table that is always recomputed cannot be append_only."
            raise DefinitionError("INVALID_OPTION", message, "Use refresh_mode AUTO or DIFFERENTIAL.")
        if options.location is not None:
            options = options.model_copy(update={"location": locations.stored(self._workspace, options.location)})
        return Definition(
            query=statements[0],
            dialect=dialect.lower(),
            namespace=jvm.current_namespace(spark),
            settings={key: str(spark.conf.get(key)) for key in settings.SEMANTIC},
            schedule=schedule.normalised(when),
            refresh_mode=_refresh_mode(refresh_mode),
            options=options,
        )

    def compile(self, definition: Definition, name: TableName | None = None) -> CompiledQuery:
        """Compile a query that the user has just written, whose names mean what they do in the user's session."""

        def check(parts: tuple[str, ...]) -> None:
            if plans.is_temporary_view(self._workspace.spark, quote(*parts)):
                raise temporary_view_error(".".join(parts))
            may_loop = name and self._catalog.world().settings().allow_circular and self._catalog.find(str(name))
            if name and TableName.of(parts, definition.namespace) == name and not may_loop:
                raise cycle_error([str(name)])

        with self._workspace.working():
            refuse_too_complex(definition.query)
            with suppress(Unsupported, RecursionError):
                replace_tables(definition.query, check)
            progress.report("Planning the query")
            return compile_definition(self._workspace, Heads(self._workspace), definition)

    def create(
        self,
        name: TableName,
        definition: Definition,
        *,
        initialize: bool,
        enable_change_feed: bool,
        bulk: str | None = None,
    ) -> None:
        home, uid = self._workspace.home, uuid.uuid4().hex
        with self._workspace.working():
            self.clear_leftovers(sparing=bulk)
            self._workspace.registry.check_free(name)
            self._check_schedule(definition)
            query = self.compile(definition, name)
            location = home.portable(home.location("tables", f"{name.table.lstrip('_')[:60]}-{uid[:8]}"))
            if query.options.location is not None:
                location = locations.free(self._workspace, query.options.location)
            table = StreamTable(
                uid=uid,
                name=str(name),
                location=location,
                phase="CREATING",
                definition=definition,
                binding=query.binding,
                bulk=bulk,
            )
            self._check_sources(table, query, enable_change_feed)
            if initialize and (why := self._hold(table)):
                logger.warning("%s is made empty for now: %s.", name, why)
                initialize = False
            self._catalog.add(table)
            try:
                locations.claim(self._workspace, table)
                self._try_options(table, query)
                self._build(table, query, Occasion("INITIAL", populate=initialize))
                self._conform(table, query)
                self._workspace.registry.register(name, home.resolved(location))
                self._catalog.update(uid, phase="READY")
            except BaseException:
                self._clear(table)
                raise

    def redefine(
        self, name: TableName, definition: Definition, *, enable_change_feed: bool, changing: Collection[str] = ()
    ) -> None:
        """Give a table a new definition. If that changes its rows, they change in one commit.

        It may break the tables below that are `changing`, since those are about to be redefined or dropped.
        """
        with self._workspace.working(), self._catalog.locks.holding(self._catalog.table(str(name)).uid):
            self._workspace.copies.check_owner(old := self._catalog.table(str(name)))
            if definition.schedule != old.definition.schedule:
                self._check_schedule(definition)
            if definition.options.location is None:
                options = definition.options.model_copy(update={"location": old.definition.options.location})
                definition = definition.model_copy(update={"options": options})
            query = self.compile(definition, name)
            if self.is_respelled(old, query):
                definition = definition.model_copy(update={"query": old.definition.query})
                query = self.compile(definition, name)
            table = old.model_copy(update={"definition": definition, "binding": query.binding})
            if definition.options.location not in (None, old.location):
                message = f"{old.name} is at {self._workspace.home.shown(old.location)}, and cannot be moved."
                raise DefinitionError("INVALID_OPTION", message, "Drop it, and make it again at the new location.")
            world, heads, compiler = self._catalog.world().with_tables(table), Heads(self._workspace), self._compiler
            compiler.remember(table.uid, query)
            if table.binding.dependencies != old.binding.dependencies or definition.query != old.definition.query:
                compiler.check_cycle(world.graph, table.uid, heads, world.settings())
            query = compiler.query(table, heads, world.graph)
            table = table.model_copy(update={"binding": query.binding})
            self.check_below(world.graph, table, {table.location: query.schema}, changing)
            self._check_sources(table, query, enable_change_feed)
            if (definition.query, definition.options) != (old.definition.query, old.definition.options):
                self._try_options(table, query)
            is_same = old.frontier is not None and old.frontier.definition == query.digest(query.stages[-1])
            is_arranged = old.definition.options.partition_by == definition.options.partition_by
            if not (is_arranged and (is_same or _keeps_waiting(old.definition, definition))):
                is_populated = old.frontier is None or old.frontier.is_populated
                if is_populated and (why := self._hold(table)):
                    message = f"{old.name} cannot be rebuilt now: {why}."
                    raise SourceError("SOURCE_NOT_READY", message, "Try again when it can move.")
                try:
                    self._build(table, query, Occasion("MANUAL", "a new definition", populate=is_populated))
                except StreamerError:
                    self._catalog.update(old.uid, **{name: getattr(old, name) for name in setbacks.CLEARED})
                    raise
            self._conform(table, query, old.definition.options)
            if (definition, query.binding) != (old.definition, old.binding):
                may_rebuild = {} if definition.options.on_rebuild == "wait" else {"rebuild_reason": None}
                self._catalog.update(table.uid, definition=definition, binding=query.binding, **may_rebuild)

    def alter(
        self, name: TableName, changes: Mapping[str, Any], options: Mapping[str, Any], *, enable_change_feed: bool
    ) -> None:
        """Change some of `query`, `dialect`, `schedule` and `refresh_mode`, and some options."""
        with self._workspace.working():
            old = self._catalog.table(str(name)).definition
            new = dict(old) | {key: value for key, value in changes.items() if value is not None}
            # The stored location is no longer a path as users write one.
            changed = old.options.model_copy(update={"location": None}).changed(options)
            definition = self.define(new["query"], new["schedule"], new["refresh_mode"], new["dialect"], changed)
            kept = {"settings": old.settings} | ({} if changes.get("query") else {"namespace": old.namespace})
            self.redefine(name, definition.model_copy(update=kept), enable_change_feed=enable_change_feed)

    def drop(self, name: TableName, *, cascade: bool) -> list[str]:
        """Drop a table, and give the names of all that went."""
        with self._workspace.working(), Claims(self._catalog.locks) as claims:
            self.clear_leftovers()
            table = self._catalog.table(str(name))
            below = self._catalog.world().graph.descendants(table.uid)
            if below and not cascade:
                message = f"{table.name} is read by {', '.join(other.name for other in below)}."
                raise DefinitionError("HAS_DEPENDENTS", message, "Drop those first, or drop with cascade.")
            doomed = [*reversed(below), table]
            claims.take([other.uid for other in doomed], wait=True)
            self._catalog.update([other.uid for other in doomed], phase="DROPPING")
            claims.give([other.uid for other in doomed])
            for other in doomed:
                self._clear(other)
            return [other.name for other in doomed]

    def add_source(self, name: TableName, path: str | os.PathLike[str], *, enable_change_feed: bool) -> None:
        with self._workspace.working():
            self._workspace.registry.check_free(name)
            location = locations.qualified(self._workspace, os.fspath(path))
            self._need_feed(str(name), location, enable_change_feed)
            self._workspace.registry.register(name, location)

    def is_respelled(self, old: StreamTable, query: CompiledQuery) -> bool:
        """Whether a query is the table's own but for blanks, comments and letter case, and means the same."""
        was, now = old.definition, query.definition
        if was.query == now.query or (was.dialect, was.namespace) != (now.dialect, now.namespace):
            return False
        if folded(was.query) != folded(now.query):
            return False
        with suppress(StreamerError), failures.translating():
            before = compile_definition(self._workspace, Heads(self._workspace), was)
            both = (plans.analyse_query(self._workspace.session, for_analysis(q.text_at(0))) for q in (before, query))
            return before.schema == query.schema and plans.mean_the_same(*both)
        return False

    def _check_schedule(self, definition: Definition) -> None:
        least = self._catalog.world().settings().min_schedule_seconds
        if (schedule.seconds(definition.schedule) or least) < least:
            message = f"The schedule {definition.schedule} is under min_schedule_seconds, which is {least}."
            raise DefinitionError("INVALID_SCHEDULE", message, "Give a longer one, or lower that setting.")

    def _hold(self, table: StreamTable) -> str | None:
        """Why a table with this definition could not be filled now."""
        world = self._catalog.world().with_tables(table)
        own = world.mates(table.uid)
        latest = latest_versions(world.graph, set().union(*map(world.graph.base_sources, own)), Heads(self._workspace))
        manner = Manner(own, forced(world, own, [table.uid]))
        plan = planning.plan(world, own, planning.Circumstances(latest), manner, datetime.now(timezone.utc))
        return plan.waiting.get(table.uid)

    def _try_options(self, table: StreamTable, query: CompiledQuery) -> None:
        """Let Delta refuse a property or a clustering on an empty table, before any row of the real one changes."""
        if not (query.options.table_properties or query.options.cluster_by):
            return
        trial = f"{self._refresher.storage.state_folder(table)}/trial"
        log, storing = self._workspace.log(trial), Storing.of(query.stages[-1], query.options, is_internal=False)
        fields = [StructField(field.name, field.dataType) for field in query.schema.fields]
        try:
            with failures.translating(DefinitionError):
                writer = plans.stand_in(log.spark, StructType(fields)).write.format("delta").mode("overwrite")
                writer.options(overwriteSchema=True, **{COLUMN_MAPPING: "name"}).save(log.location)
                conform(log, Heads(self._workspace).of(trial), storing)
        finally:
            self._workspace.delete(trial)

    def _conform(self, table: StreamTable, query: CompiledQuery, before: TableOptions | None = None) -> None:
        """A refresh only warns of a property that Delta refuses. Here it is the user's error."""
        if head := Heads(self._workspace).find(table.location):
            storing = Storing.of(query.stages[-1], query.options, is_internal=False)
            with failures.translating(DefinitionError):
                conform(self._workspace.log(table.location), head, storing, before)

    def _build(self, table: StreamTable, query: CompiledQuery, occasion: Occasion) -> RefreshResult:
        if query.cycle is None:
            self._compiler.remember(table.uid, query)
        outcome = self._refresher.refresh([table.uid], occasion, draft=table)[table.uid]
        if isinstance(outcome, StreamerError):
            raise outcome
        if outcome.action == "NO_DATA" and outcome.frontier.definition != query.digest(query.stages[-1]):
            message = f"{table.name} cannot be rebuilt now: {outcome.reason}."
            raise SourceError("SOURCE_NOT_READY", message, "Try again when it can move.")
        self._workspace.registry.borrow(query.resolution.signatures)
        return outcome

    def _check_sources(self, table: StreamTable, query: CompiledQuery, enable_change_feed: bool) -> None:
        known = Graph(other for other in self._catalog.world().graph.tables.values() if other.uid != table.uid).sources
        for dependency in query.binding.dependencies:
            other = known.get(dependency.delta_id)
            if other and (head := Heads(self._workspace).find(other.location)) and head.id == other.delta_id:
                check_distinct(dependency, other)
        # A table that is always recomputed needs versions, but no changes.
        for dependency in query.binding.dependencies:
            if table.definition.refresh_mode != "FULL" or enable_change_feed:
                self._need_feed(dependency.title, dependency.location, enable_change_feed)

    def _need_feed(self, title: str, location: str, enable: bool) -> None:
        if Heads(self._workspace).of(location).has_change_feed:
            return
        if not enable:
            raise SourceError(
                "CHANGE_FEED_OFF",
                f"{title} has no change feed, and Streamer does not alter a source unasked.",
                "Pass enable_change_feed=True (on the command line, --enable-change-feed) to turn it on. "
                "Or leave it as it is, and have it polled with add_polled_source.",
            )
        set_properties(self._workspace.log(location), {CHANGE_FEED: "true"})

    def check_below(
        self, graph: Graph, table: StreamTable, schemas: Mapping[str, StructType], changing: Collection[str]
    ) -> None:
        """Refuse new columns that would break a table below, however far they are handed down."""
        heads, coming = Heads(self._workspace), dict(schemas)
        for child in graph.descendants(table.uid):
            if child.name in (table.name, *changing) or not any(
                s.location in coming for s in child.binding.dependencies
            ):
                continue
            try:
                with failures.translating():
                    query = compile_definition(self._workspace, heads, child.definition, coming)
                    _ = query.options
            except StreamerError as error:
                message = f"The new query of {table.name} would break {child.name}: {error.message}"
                raise DefinitionError("BREAKS_DEPENDENT", message, f"Change or drop {child.name} first.") from error
            stored = head.schema.fields if (head := heads.find(child.location)) else []
            if (
                StructType([own for own in stored if not is_helper(own.name)]).simpleString()
                != query.schema.simpleString()
            ):
                coming[child.location] = query.schema

    def tidy(self) -> None:
        with self._workspace.working():
            self.clear_leftovers()

    def clear_leftovers(self, sparing: str | None = None) -> None:
        """The caller is the one writer. So a table that is half made or dropped was given up, but for its bulk."""
        self._workspace.copies.check()
        graph = self._catalog.world().graph
        given_up = [table.uid for table in graph.tables.values() if table.bulk not in (None, sparing)]
        if given_up:
            with Claims(self._catalog.locks) as claims:
                claims.take(given_up, wait=True)
                self._catalog.update(given_up, phase="DROPPING")
        for table in self._catalog.tables("CREATING", "DROPPING"):
            self._clear(table)

    def _clear(self, table: StreamTable) -> None:
        home = self._workspace.home
        self._workspace.registry.unregister(TableName.parse(table.name), home.resolved(table.location))
        locations.give_up(self._workspace, table)
        self._workspace.delete(self._refresher.storage.state_folder(table))
        self._compiler.forget(table.uid)
        self._catalog.remove(table.uid)


def _keeps_waiting(old: Definition, new: Definition) -> bool:
    """A new schedule or option is no leave for a rebuild that a source calls for."""
    same = {"schedule": old.schedule, "options": old.options}
    return new.options.on_rebuild == "wait" and new.model_copy(update=same) == old


def _refresh_mode(text: str) -> RefreshMode:
    modes: tuple[RefreshMode, ...] = get_args(RefreshMode)
    for mode in modes:
        if mode == str(text).strip().upper():
            return mode
    raise DefinitionError("INVALID_OPTION", f"{text!r} is not a refresh mode.", f"Use one of {', '.join(modes)}.")
