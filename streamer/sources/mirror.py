"""The Delta table in which a source lands.

Its rows and its progress (offsets, schema, log positions) are written in one commit. So whenever a process dies, each
message has been applied exactly once or is still to come, and the catalog's copy of the progress may safely lag.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.catalog.records import Source
from streamer.cdc.faults import NEW_SNAPSHOT, Fault
from streamer.cdc.messages import positions
from streamer.cdc.messages.codecs import ddl
from streamer.cdc.messages.shape import FORMER, field_of, is_hidden
from streamer.cdc.mirroring.progress import Progress
from streamer.checkpoints.delta import Head, Storing, Table, Version, Write, tuning
from streamer.checkpoints.delta.columns import type_of, types_of
from streamer.checkpoints.frontier import Frontier
from streamer.operators import interpreter
from streamer.operators.errors import StateMismatch
from streamer.operators.expressions import Column
from streamer.operators.lookups import Sought
from streamer.operators.plan import TARGET, Plan, changes_of
from streamer.operators.scalar_keys import sought_fields
from streamer.operators.stages import Stage, snapshot_stage
from streamer.queries.environment import as_source
from streamer.queries.outputs import check_outputs
from streamer.refresh.engine import SparkEngine
from streamer.refresh.kept.states import IS_RESYNC, JOURNAL
from streamer.spark import plans
from streamer.spark.workspace import Workspace
from streamer.sql_text import quote

logger = logging.getLogger("streamer")

POSITION, EPOCH = "_st_position", "_st_epoch"
_KEYED = f"{POSITION} {positions.TYPE}, {EPOCH} INT"
_KEYLESS = "_st_seq BIGINT, _st_id BIGINT"
_ROWS = "_st_polled"


def folder_of(source: Source) -> str:
    return f"./sources/{source.uid}"


class Mirror:
    """Reads and writes one source's Delta table, under the sources' lock.

    With a key, each row carries the log position of its last event. With none, it carries a generated identity.
    """

    def __init__(self, workspace: Workspace, source: Source) -> None:
        self.workspace = workspace
        self.source = source
        self.delta = workspace.delta(source.location)
        self.journal: str | None = None
        """The folder with the events of its next commit, if they were kept."""
        self._is_sought = False
        self._app_id = f"streamer-{source.uid}"
        self._read_state()

    def _read_state(self) -> None:
        self.head = self.delta.head()
        self._position = self.delta.position(self.head, self._app_id, may_grow=True)
        # A batch that changes no row commits nothing, and the catalog notes how far it went.
        is_noted = self.source.sequence == self._position.sequence or self._position.progress is None
        self.progress = self.source.progress if is_noted else Progress.model_validate(self._position.progress)
        self.__dict__.pop("_stage", None)

    @property
    def is_intact(self) -> bool:
        return self.head is not None and not self._position.problem

    @property
    def must_be_emptied(self) -> bool:
        """Whether it cannot be mended row by row. Another writer may have copied the ids that a MERGE goes by."""
        is_merged = not self.workspace.access.is_direct or bool(self.head and self.head.left_to_delta)
        return is_merged and self.head is not None and not self.is_intact

    def check_intact(self) -> None:
        problem = "its Delta table is gone" if self.head is None and self.source.delta_id else self._position.problem
        if problem:
            message = f"The mirror of {self.source.name} cannot be trusted: {problem}."
            raise Fault("MIRROR_CHANGED", message, "Load it again with resync_source.")

    @property
    def sequence(self) -> int:
        return self._position.sequence

    @property
    def schema(self) -> T.StructType:
        """The source's own columns."""
        helpers = (POSITION, EPOCH, "_st_seq", "_st_id")
        fields = self.head.schema.fields if self.head else []
        return T.StructType([T.StructField(f.name, f.dataType) for f in fields if f.name not in helpers])

    @property
    def has_rows(self) -> bool:
        """Whether it may have rows: its files may hold only deleted ones."""
        return self.head is not None and self.progress.events > 0 and self.head.size > 0

    @property
    def stored(self) -> Version:
        assert self.head is not None
        return replace(self.delta.at(self.head, title=self.source.name), is_target=True)

    def part(self, sought: Sought) -> Table:
        """Some stored rows, with the session tuned to read them."""
        table = self.stored.as_input.within(sought)
        if table.pages:
            self._is_sought = True
            self.workspace.configure(tuning.for_pages(has_arms=table.pages == "arms"))
        return table

    def shape(self, schema: T.StructType, progress: Progress, values: Mapping[str, str] | None) -> None:
        """Make the table, or give it these columns. With `values` of None, it is emptied.

        `values` has the SQL of some columns over the stored rows, in which a former column has its old name.
        """
        old = {field.name: type_of(field.dataType) for field in self.schema.fields}
        new = dict(zip(schema.names, types_of(schema), strict=True))
        is_laid_out = self.head is not None and (POSITION in self.head.schema.names) == bool(progress.key)
        if is_laid_out and values == {} and list(old.items()) == list(new.items()):
            return
        # A published table's key may be a helper column.
        key = progress.key or ()
        shown = [field for field in schema.fields if field.name not in key and not field.name.startswith(FORMER)]
        outputs = T.StructType([T.StructField(field_of(field.name), field.dataType) for field in shown])
        check_outputs(outputs, self.workspace.access.build)
        helpers = self.workspace.session.createDataFrame([], _KEYED if progress.key else _KEYLESS).schema
        added = [field for field in schema.fields if field.name not in old]
        # A mirror is given its key before it has any row.
        if not is_laid_out or values is None:
            rows = plans.stand_in(self.workspace.session, T.StructType([*schema.fields, *helpers.fields])).limit(0)
        elif old.items() <= new.items() and not values and all(map(_can_be_added, added)):
            listed = ", ".join(f"{quote(field.name)} {ddl(field.dataType)}" for field in added)
            self.delta.upkeep.add_columns(listed)
            self._read_state()
            if any(is_hidden(field.name) for field in added):
                self.progress = progress
                self.restate()
            else:
                logger.warning("%s has new columns: %s.", self.source.name, listed)
            return
        else:
            logger.warning("The mirror of %s is written anew, since its columns have changed.", self.source.name)
            given = {name: values.get(name, quote(name) if name in old else "NULL") for name in new}
            cast = [f"CAST({given[f.name]} AS {ddl(f.dataType)}) AS {quote(f.name)}" for f in schema.fields]
            formers = (f"{quote(name)} AS {quote(field_of(name))}" for name in old if name.startswith(FORMER))
            rows = self.stored.rows().selectExpr("*", *formers).selectExpr(*cast, *helpers.names)
        self.workspace.tune({})

        def writing(write: Write) -> bool:
            write.overwrite(rows)
            return True

        self.commit(progress, writing)

    def add(self, changes: Table, progress: Progress, *, only_inserts: bool) -> None:
        """Apply weighted rows to a mirror with no key."""
        sizes = {_ROWS: 0, TARGET: self.stored.size}
        plan = self._stage.differential([_ROWS], sizes, direct=True, only_inserts=only_inserts)
        try:
            self._run(plan, {changes_of(_ROWS): changes}, progress, reads_whole=False)
        except StateMismatch:
            raise Fault(
                "ROW_NOT_FOUND",
                f"An event removes a row that the mirror of {self.source.name} does not have.",
                f"A table with no key needs REPLICA IDENTITY FULL. {NEW_SNAPSHOT}",
            ) from None

    def reconcile(self, rows: DataFrame, progress: Progress) -> None:
        """Make a mirror with no key equal to some rows, by writing only the difference."""
        plan = self._stage.reconciliation({_ROWS: self.stored.size, TARGET: self.stored.size})
        self._run(plan, {_ROWS: Table(lambda: rows, None)}, progress, reads_whole=True)

    def commit(self, progress: Progress, writing: Callable[[Write], bool]) -> None:
        """Commit `progress` with what `writing` writes. If that returns False, none may be needed."""
        frontier = Frontier(
            sequence=self.sequence + 1, cut={}, inputs={}, evaluated_at=datetime.now(timezone.utc), definition="mirror"
        )
        fence = self.workspace.catalog.locks.fence
        storing, noted = self._storing(progress), progress.model_dump(mode="json")
        journal, self.journal = self.journal, None
        noted |= {JOURNAL: journal} if journal else {}
        noted |= {IS_RESYNC: True} if progress.epoch != self.progress.epoch else {}
        write = self.delta.write(self.head, storing, self._app_id, self._position, frontier, fence, noted)
        if not writing(write):
            if not (self._position.problem or journal):
                self.progress = progress
                return
            write.repeat_frontier()
        write.confirm(head := self._reload())
        if self.delta.upkeep.conform(head, storing):
            head = self._reload()
        self.delta.upkeep.compact(head, storing, is_sought=self._is_sought)
        self._read_state()

    def restate(self) -> None:
        """Commit the progress alone."""

        def writing(write: Write) -> bool:
            write.repeat_frontier()
            return True

        self.check_intact()
        self.commit(self.progress, writing)

    def _run(self, plan: Plan, tables: dict[str, Table], progress: Progress, *, reads_whole: bool) -> None:
        def writing(write: Write) -> bool:
            inputs = tables | {TARGET: self.stored.as_input}
            with SparkEngine(self.workspace, inputs, write, reads_whole=reads_whole) as engine:
                return interpreter.run(plan, engine, self.sequence + 1).is_written

        self.commit(progress, writing)

    @cached_property
    def _stage(self) -> Stage:
        return snapshot_stage(as_source(_ROWS, self.source.name, self.schema))

    def _storing(self, progress: Progress) -> Storing:
        columns = {field.name: Column(field.name, type_of(field.dataType)) for field in self.schema.fields}
        keys = tuple(
            part for name in progress.key or () if name in columns for part in sought_fields(columns[name], name)
        )
        return Storing(keys, is_internal=False, identity=tuple(progress.key or ("_st_seq", "_st_id")))

    def _reload(self) -> Head:
        head = self.delta.head()
        assert head is not None
        return head


def _can_be_added(field: T.StructField) -> bool:
    """Whether ADD COLUMNS will do. Other columns need a table feature that only a write turns on."""
    return field.name.isidentifier() and not any(word in ddl(field.dataType) for word in ("NTZ", "VARIANT", "STRUCT"))
