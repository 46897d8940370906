"""What it takes to make a home agree with its project, in the order in which it can be done. Nothing is changed.

A query may read tables that do not exist yet, so it is compiled against the columns that earlier steps will give them.
What it reads shows only as it is compiled: a name that is not planned yet raises `_Needs`, that name is planned
first, and the query is tried again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from pyspark.sql.types import StructType

from streamer.admin.projects.declarations import Declared, DeclaredSource, PlainTable, StreamTableFile, View
from streamer.admin.projects.group_steps import GroupPlanner
from streamer.admin.projects.programs import Programs
from streamer.admin.projects.rehearsal import Rehearsal
from streamer.admin.projects.source_steps import SourcePlanner
from streamer.admin.projects.steps import Step
from streamer.catalog.configuration.places import Place, place_of
from streamer.catalog.configuration.project import Project
from streamer.catalog.graph import cycle_error
from streamer.catalog.records import Definition, StreamTable
from streamer.errors import DefinitionError, StreamerError, nearest
from streamer.models import Change
from streamer.models.definitions.names import DEFAULT_NAMESPACE, TableName
from streamer.models.definitions.options import TableOptions
from streamer.monitoring.self_monitoring import PREFIX
from streamer.queries.compilation import CompiledQuery, compile_definition
from streamer.queries.frames.udfs import GIVEN_NAME
from streamer.queries.notes import notes
from streamer.queries.rescans import rescans
from streamer.queries.resolution import is_helper
from streamer.queries.text import refuse_too_complex
from streamer.sources.lifecycle import SourceLifecycle, check_keeps_no_rows
from streamer.sources.session import declared_types
from streamer.spark import failures
from streamer.spark import settings as spark_settings
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace
from streamer.sql_text import quote, tokens
from streamer.tables.lifecycle import Lifecycle


class _Needs(Exception):
    """A query reads something of the project that has not been planned so far."""

    def __init__(self, name: TableName) -> None:
        self.name = name


class _Unknown(_Needs):
    """It reads something whose columns are known only once that is made."""


class Planner:
    """Makes one plan. `sql` runs a statement as a user would."""

    def __init__(
        self,
        workspace: Workspace,
        lifecycle: Lifecycle,
        sources: SourceLifecycle,
        programs: Programs,
        sql: Callable[[str], object],
        declared: Mapping[TableName, Declared],
        project: Project,
        discard_kept: bool,
    ) -> None:
        self._workspace, self._catalog, self._lifecycle = workspace, workspace.catalog, lifecycle
        self._rehearsal = Rehearsal(workspace, lifecycle)
        self._sources, self._source_planner = sources, SourcePlanner(workspace, sources, self._rehearsal)
        self._sql, self._declared, self._spark_settings = sql, dict(declared), project.spark
        self._programs, self._project, self._discards = programs, project, discard_kept
        self._steps: dict[TableName, Step] = {}
        self._stack: list[TableName] = []
        self._coming: dict[TableName, StructType | str | None] = {}
        """For each new name, its columns, or its query if it is a view. None if that is not known."""
        self._schemas: dict[str, StructType] = {}
        """The columns that tables are about to get, by location."""
        self._renamed: set[str] = set()
        """Those of them whose columns get other names."""
        self._read: set[str] = set()

    def plan(self, *, prune: bool) -> list[Step]:
        with self._workspace.working():
            for name in list(self._declared):
                self._plan(name)
            deferred = {str(name) for name, step in self._steps.items() if step.is_deferred}
            # What a function reads shows only once it can run.
            is_known = not any(
                getattr(each, "dataset", None) for name, each in self._declared.items() if str(name) in deferred
            )
            drops = list(self._drops(prune)) if is_known else []
            groups = GroupPlanner(self._workspace, list(map(str, self._declared)), deferred)
            going = {step.change.name for step in drops if step.run}
            steps = [self._sparing(step, going) for step in self._steps.values()]
            return [*self._databases(), *steps, *groups.plan(self._project, prune=prune), *drops]

    def _plan(self, first: TableName) -> None:
        self._stack = [first]
        while self._stack:
            try:
                if (name := self._stack[-1]) not in self._steps:
                    self._steps[name] = self._step(self._declared[name])
                self._stack.pop()
            except _Needs as needs:
                if needs.name in self._stack:
                    names = [str(each) for each in self._stack[self._stack.index(needs.name) :]]
                    raise self._declared[name].place.located(cycle_error(names, "Break it at one of these.")) from None
                self._stack.append(needs.name)

    def _step(self, each: Declared) -> Step:
        if isinstance(each, (StreamTableFile, View)) and each.dataset:
            try:
                each = self._written_out(each)
            except _Unknown:
                return self._deferred(each)
        if isinstance(each, StreamTableFile):
            return self._stream_table(each)
        if isinstance(each, View) and each.dataset and GIVEN_NAME.search(each.query):
            return each.step("keep", detail="it calls a Python function, so only the project's functions can read it")
        if isinstance(each, View):
            return self._view(each)
        with each.place.blamed(), failures.translating():
            if isinstance(each, PlainTable):
                return self._plain_table(each)
            assert isinstance(each, DeclaredSource)
            return self._source(each)

    def _written_out(self, each: StreamTableFile | View) -> StreamTableFile | View:
        """With the SQL of its function."""

        def columns(name: TableName) -> StructType:
            if source := self._programs.sources.get(name):
                self._declared.setdefault(name, DeclaredSource(name, each.place, source))
            with self._blaming("", each.place):
                everything = self._defined(f"SELECT * FROM {name.sql}", None, "AUTO", "spark", TableOptions())
                return self._previewed(everything).schema

        assert each.dataset is not None
        query, schema = self._programs.sql_of(each.dataset, columns), each.dataset.given.get("schema")
        if isinstance(each, View):
            return replace(each, query=query)
        fields = self._programs.parsed(schema).fields if schema else []
        comments = {field.name: field.metadata["comment"] for field in fields if "comment" in field.metadata}
        options = each.options.changed({"column_comments": comments | each.options.column_comments})
        return replace(each, arguments=each.arguments | {"query": query}, options=options)

    def _deferred(self, each: StreamTableFile | View) -> Step:
        self._coming[each.name] = None
        exists = self._catalog.find(str(each.name)) or self._workspace.spark.catalog.tableExists(each.name.sql)
        if isinstance(each, View):
            step = each.step("alter" if exists else "create")
        else:
            step = each.step("rebuild" if exists else "create", strategy="known once its sources are made")
        return replace(step, is_deferred=True)

    def _source(self, each: DeclaredSource) -> Step:
        if polled := each.polled_table:
            self._read.add(str(polled))
            with suppress(_Unknown):
                self._preview(polled)
        step, schema = self._source_planner.plan(each, is_readable=polled not in self._coming)
        old = self._catalog.find_source(str(each.name))
        if step.change.action == "create":
            self._coming[each.name] = schema
        elif old and old.delta_id is None and not old.is_pattern:
            self._coming[each.name] = None
            return replace(step, run=step.run or partial(self._sources.look_for_columns, old.name))
        elif schema is not None:
            self._reshape(each.name, self._catalog.source(str(each.name)).location, schema)
        return step

    def _reshape(self, name: TableName, location: str, schema: StructType) -> None:
        self._schemas[location] = schema
        head = Heads(self._workspace).find(location)
        if head is None or [column for column in head.schema.names if not is_helper(column)] != schema.names:
            self._renamed.add(str(name))

    def _plain_table(self, each: PlainTable) -> Step:
        if self._catalog.find(str(each.name)) or self._catalog.find_source(str(each.name)):
            raise DefinitionError("NAME_TAKEN", f"{each.name} is a stream table or a mirror.", "Drop it first.")
        if self._workspace.spark.catalog.tableExists(each.name.sql):
            return each.step("keep")
        self._rehearsal.plain_table(each)
        columns = re.sub(r"(?i)\s+NOT\s+NULL\b", "", each.columns)
        self._coming[each.name] = declared_types(self._workspace, columns)
        return each.step("create", partial(self._sql, f"CREATE TABLE {each.name.sql} {each.rest}"))

    def _view(self, each: View) -> Step:
        old = self._workspace.registry.metastore.get(("table", f"{each.name.database}.{each.name.table}"))
        with self._blaming(each.query, each.query_place):
            if old and not old.get("view"):
                raise DefinitionError("NAME_TAKEN", f"There is already a table named {each.name}.", "Drop it first.")
            query = self._compiled(self._defined(each.query, None, "AUTO", "spark", TableOptions()))
        if query is None:
            return self._deferred(each)
        if old and self._is_same_view(each, query):
            return each.step("keep")
        self._coming[each.name] = each.query
        run = partial(self._sql, f"CREATE OR REPLACE VIEW {each.name.sql} AS {each.query}")
        return each.step("alter" if old else "create", run)

    def _is_same_view(self, each: View, query: CompiledQuery) -> bool:
        """A view holds on to the names of the columns that it read when it was made."""
        if any(source.dependency.title in self._renamed for source in query.sources):
            return False
        return self._workspace.registry.metastore.view_text(each.name.database, each.name.table) == each.query

    def _stream_table(self, each: StreamTableFile) -> Step:
        given, old = each.arguments, self._catalog.find(str(each.name))
        with each.place.blamed():
            stated = given["query"], given["schedule"], given["refresh_mode"], given["dialect"]
            new = self._defined(*stated, each.options)
            conf = each.dataset.given.get("spark_conf") or {} if each.dataset else {}
            own = {key: str(value) for key, value in conf.items() if key in spark_settings.SEMANTIC}
            new = self._inheriting(new, old) if old else new
            new = new.model_copy(update={"settings": new.settings | own})
            if not old:
                self._rehearsal.name(each.name, new)
        with self._blaming(given["query"], each.query_place):
            query = self._compiled(new)
        if query is None:
            with each.place.blamed(), failures.translating():
                if old is None:
                    self._rehearsal.creation(each.name, new, None)
                else:
                    self._rehearsal.change(old, new, None, rebuilds=True)
            return self._deferred(each)
        with each.place.blamed():
            # Reading the options checks them, and their errors belong to the statement rather than to its query.
            _ = query.options
        strategy = self._strategy(query, old)
        if each.dataset:
            strategy += f"; DATAFRAME of {each.place}, stored as SQL"
        feed = {"enable_change_feed": given["enable_change_feed"]}
        if old is None:
            with each.place.blamed(), failures.translating():
                self._rehearsal.creation(each.name, new, query)
            self._coming[each.name] = query.schema
            create = partial(self._lifecycle.create, each.name, new, initialize=given["initialize"], **feed)
            return each.step("create", create, strategy=strategy)
        if self._lifecycle.definer.is_respelled(old, query):
            query = self._compiled(new := new.model_copy(update={"query": old.definition.query})) or query
        is_rebuilt, differences = self._is_rebuilt(old, new, query), _differences(old.definition, new)
        if is_rebuilt:
            self._reshape(each.name, old.location, query.schema)
        elif not differences:
            is_known = all(source.seen_schema for source in query.sources)
            detail = self._lifecycle.next_refresh(old, query) if is_known else None
            return each.step("keep", strategy=strategy, detail=detail)
        with each.place.blamed(), failures.translating():
            self._rehearsal.change(old, new, query, rebuilds=is_rebuilt)
        why = f"new {', '.join(differences)}" if differences else "what it reads has changed"
        redefine = partial(self._lifecycle.redefine, each.name, new, **feed, discard_kept=self._discards)
        return each.step("rebuild" if is_rebuilt else "alter", redefine, strategy=strategy, detail=why)

    def _strategy(self, query: CompiledQuery, old: StreamTable | None) -> str:
        heads = Heads(self._workspace)
        ways = [stage.strategy.description for stage in query.stages] if query.is_differential else []
        ways += [f"RESCAN: {rescan.text}" for rescan in rescans(query, heads)]
        ways += notes(query, heads, heads.find(old.location) if old else None)
        return f"{query.binding.mode}: {'; '.join(filter(None, [query.binding.reason, *ways]))}"

    def _defined(self, query: str, when: str | None, mode: str, dialect: str, options: TableOptions) -> Definition:
        made = self._lifecycle.definer.define(query, when, mode, dialect, options)
        # The project's settings count even if the caller supplied a session that was started with others.
        settings = {key: self._spark_settings.get(key, value) for key, value in made.settings.items()}
        return made.model_copy(update={"namespace": DEFAULT_NAMESPACE, "settings": settings})

    def _inheriting(self, new: Definition, old: StreamTable) -> Definition:
        """A table keeps what its file does not say. So a laptop in another time zone rebuilds nothing."""
        was, kept = old.definition, ["location", "helper_columns"]
        if self._catalog.world().settings().dog_feeding_auto_apply != "off":
            kept.append("differential_max_change_ratio")
        options = {name: getattr(was.options, name) for name in kept if getattr(new.options, name) is None}
        settings = was.settings | {key: value for key, value in new.settings.items() if key in self._spark_settings}
        return new.model_copy(update={"settings": settings, "options": new.options.model_copy(update=options)})

    def _is_rebuilt(self, old: StreamTable, new: Definition, query: CompiledQuery) -> bool:
        was = old.definition
        if old.frontier is None or not self._lifecycle.is_stored_alike(old, query):
            return True
        if self._catalog.world().graph.is_on_cycle(old.uid):
            return was.query != new.query
        return not self._lifecycle.holds_query(old, query)

    def _compiled(self, definition: Definition) -> CompiledQuery | None:
        """None if it reads something whose columns are not known so far."""
        refuse_too_complex(definition.query)
        try:
            query = self._previewed(definition)
        except _Unknown:
            self._read |= _possible_names(definition.query)
            return None
        self._read |= {source.dependency.title for source in query.sources}
        return query

    def _previewed(self, definition: Definition) -> CompiledQuery:
        try:
            with failures.translating():
                return compile_definition(
                    self._workspace, Heads(self._workspace), definition, self._schemas, self._preview
                )
        except StreamerError as error:
            # Spark looks up the names itself in a query that only it can read.
            if (name := _missing(error)) and name in self._declared and self._preview(name) is not None:
                raise _Unknown(name) from None
            raise

    def _preview(self, name: TableName) -> StructType | str | None:
        # A pattern of topics stands for a whole database.
        database = self._declared.get(TableName.of([name.database], DEFAULT_NAMESPACE))
        if name not in self._declared and isinstance(database, DeclaredSource) and database.is_pattern:
            name = database.name
        is_on_an_old_cycle = name in self._stack and self._catalog.find(str(name))
        if name in self._declared and name not in self._steps and not is_on_an_old_cycle:
            raise _Needs(name)
        if name in self._coming and self._coming[name] is None:
            raise _Unknown(name)
        return self._coming.get(name)

    @contextmanager
    def _blaming(self, query: str, start: Place) -> Iterator[None]:
        try:
            with failures.translating():
                yield
        except StreamerError as error:
            if wrong := _missing(error):
                known = [name.removeprefix("default.") for kind, name in self._catalog.spark_names() if kind == "table"]
                hint = nearest(wrong, [*map(str, self._declared), *known], "Add it to sources in streamer.yml.")
                message = f"There is no table `{wrong}`."
                raise place_of(error, query, start).located(type(error)(error.code, message, hint)) from error
            raise place_of(error, query, start).located(error) from error

    def _sparing(self, step: Step, going: set[str]) -> Step:
        """A new query may break the old ones of the tables below, if those are about to change or go."""
        if step.change.kind != "stream table" or step.change.action not in ("alter", "rebuild") or step.is_deferred:
            return step
        assert step.run is not None and step.place is not None
        table, changing = self._catalog.table(step.change.name), {*map(str, self._declared), *going}
        if table.location in self._schemas:
            with step.place.blamed():
                self._lifecycle.checks.tables_below(self._catalog.world().graph, table, self._schemas, changing)
        return replace(step, run=partial(step.run, changing=changing))

    def _databases(self) -> Iterator[Step]:
        for catalog, database in sorted({(name.catalog, name.database) for name in self._declared}):
            if not self._workspace.spark.catalog.databaseExists(name := quote(catalog, database)):
                change = Change(action="create", kind="database", name=database)
                yield Step(change, partial(self._sql, f"CREATE DATABASE IF NOT EXISTS {name}"))

    def _drops(self, prune: bool) -> Iterator[Step]:
        """What the home has and the project lacks, downstream first, unless something that stays reads it."""
        world, declared, needed = self._catalog.world(), set(map(str, self._declared)), set(self._read)
        note = None if prune else "only with --prune"
        dropping = {"cascade": False, "discard_kept": self._discards}
        for table in reversed(world.graph.in_order(world.graph.tables)):
            if table.name in declared or table.name.startswith(PREFIX):
                continue
            if table.name in needed:
                needed |= {source.title for source in table.binding.dependencies}
                yield Step(Change(action="keep", kind="stream table", name=table.name, detail="the project reads it"))
                continue
            drop = partial(self._lifecycle.drop, TableName.parse(table.name), **dropping)
            if prune and not self._discards:
                self._lifecycle.checks.keeps_no_rows(table)
            change = Change(action="drop", kind="stream table", name=table.name, detail=note)
            yield Step(change, drop if prune else None)
        for source in (each for each in world.sources if each.parent is None and each.name not in declared):
            if not any(name == source.name or name.startswith(f"{source.name}.") for name in needed):
                change = Change(action="drop", kind="source", name=source.name, detail=note)
                if prune and not self._discards:
                    check_keeps_no_rows(self._workspace, source)
                yield Step(change, partial(self._sources.drop, source.name, **dropping) if prune else None)


def _missing(error: StreamerError) -> TableName | None:
    named = re.search(r"(`[^`]+`\.?)+", error.message) if error.code == "TABLE_OR_VIEW_NOT_FOUND" else None
    return TableName.of(re.findall("`([^`]+)`", named[0]), DEFAULT_NAMESPACE) if named else None


def _possible_names(query: str) -> set[str]:
    """Every word, and every two with a dot between them. So a prune spares too much rather than too little."""
    words = [token.text.strip('`"').lower() for token in tokens(query)]
    return {*words, *("".join(words[n - 1 : n + 2]) for n, word in enumerate(words) if word == ".")}


def _differences(old: Definition, new: Definition) -> list[str]:
    parts = (
        (name, value, other)
        for was, now in ((old, new), (old.options, new.options))
        for (name, value), (_, other) in zip(was, now, strict=True)
    )
    return [name for name, value, other in parts if value != other and name != "options"]
