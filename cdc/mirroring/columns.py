"""A mirror's columns, as the schemas of its messages change.

A database sends no event for the rows that a new column or a new type changes, and a schema's default does not tell
what they hold. So such a column is held until each of those rows has come again, or the user states a fill.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from pyspark.sql import types as T

from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.messages.codecs import ddl, struct_type
from streamer.cdc.messages.kinds import UNSTATED, keeps_values, kind_of, wider
from streamer.cdc.messages.layouts import Layout
from streamer.cdc.messages.positions import NOWHERE
from streamer.cdc.messages.reading import Reading
from streamer.cdc.messages.shape import FORMER, HELD, field_of, is_hidden, value_type
from streamer.cdc.mirroring.progress import Progress, Withheld
from streamer.cdc.mirroring.runs import Order, Run
from streamer.sql_text import quote


class Misfit(Exception):
    """Raised when the mirror cannot follow a schema change. `unfilled` names a column for which a fill would help."""

    def __init__(self, why: str, unfilled: str | None = None) -> None:
        super().__init__(why)
        self.unfilled = unfilled


@dataclass(frozen=True)
class ColumnFacts:
    """What a change of columns is planned from: the mirror as it stands, and the source's options."""

    stored: T.StructType
    has_rows: bool
    progress: Progress
    reading: Reading
    declared: T.StructType
    key: tuple[str, ...]
    key_only: Mapping[str, T.DataType]
    """The key's columns that no row has."""
    ends: Offsets


@dataclass
class Evolution:
    """A planned change of a mirror's columns, and the progress to commit with it.

    `values` has SQL over the stored rows for the columns that need it. Any other keeps its value, or is NULL if new.
    """

    progress: Progress
    columns: dict[str, T.DataType] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    since: dict[str, Order] = field(default_factory=dict)

    @property
    def schema(self) -> T.StructType:
        return struct_type(list(self.columns.items()))


@dataclass
class _Trace:
    """One column's state across successive schemas. If it `is_broken`, stored rows and events up to `since` lack it."""

    kind: str | None
    type: T.DataType | None
    is_broken: bool
    is_retyped: bool = False
    since: Order | None = None


def pending_fills(reading: Reading, progress: Progress) -> dict[str, str]:
    """The user's fills that have not been applied yet, by column name in lower case."""
    return {name.lower(): sql for name, sql in reading.fills.items() if progress.filled.get(name.lower()) != sql}


def evolve(facts: ColumnFacts, layouts: Mapping[str, Layout], runs: Mapping[str, Run]) -> Evolution:
    """Plan the mirror's columns after a batch. `runs` has the frames of the schemas seen since its last event."""
    frames = sorted(runs, key=lambda frame: runs[frame].last)
    if facts.reading.format == "json" or not frames or all(layouts[frame].is_of_a_file for frame in frames):
        return _grown(facts, {frame: layouts[frame] for frame in frames})
    return _Succession(facts, [(layouts[frame], runs[frame]) for frame in frames]).follow(frames[-1])


def released(stored: T.StructType, progress: Progress, fills: Mapping[str, str]) -> Evolution:
    """Show some held columns again. `fills` has SQL for the unknown values of each, and may read former columns."""
    still = {name: held for name, held in progress.withheld.items() if name not in fills}
    evolution, kinds = Evolution(progress), dict(progress.kinds)
    for column in stored.fields:
        if column.name.startswith(HELD) and (name := field_of(column.name)) in fills:
            evolution.columns[name] = type = value_type(column.name, column.dataType)
            filled = f"CAST(({fills[name]}\n) AS {ddl(type)})"
            evolution.values[name] = f"IF({quote(column.name)} IS NULL, {filled}, get({quote(column.name)}, 0))"
            kinds[name] = kinds.pop(column.name, UNSTATED)
        elif still or not column.name.startswith(FORMER):
            evolution.columns[column.name] = column.dataType
    evolution.progress = progress.changed(withheld=still, kinds=kinds)
    return evolution


def held_back(stored: T.StructType, progress: Progress, names: Collection[str], held: Withheld) -> Evolution:
    """Hold some visible columns. The stored rows keep their values."""
    evolution = Evolution(progress, values={HELD + name: f"array({quote(name)})" for name in names})
    for column in stored.fields:
        is_held = column.name in names
        evolution.columns[HELD * is_held + column.name] = T.ArrayType(column.dataType) if is_held else column.dataType
    kinds = {HELD * (name in names) + name: kind for name, kind in progress.kinds.items()}
    evolution.progress = progress.changed(withheld=progress.withheld | dict.fromkeys(names, held), kinds=kinds)
    return evolution


def _kept(facts: ColumnFacts) -> dict[str, T.DataType]:
    return {
        column.name: column.dataType for column in facts.stored.fields if facts.reading.keeps(field_of(column.name))
    }


def _given(facts: ColumnFacts) -> dict[str, T.StructField]:
    return {column.name.lower(): column for column in facts.declared.fields if facts.reading.keeps(column.name)}


def _grown(facts: ColumnFacts, layouts: Mapping[str, Layout]) -> Evolution:
    """Evolve the columns for plain records or files. With no database behind them, a missing field is just NULL."""
    progress, columns, given, reading = facts.progress, _kept(facts), _given(facts), facts.reading

    def spelled(name: str) -> str:
        return next((column for column in columns if column.lower() == name.lower()), name)

    carried = {name.lower() for layout in layouts.values() for name in layout.fields}
    takes_all = (reading.format == "json" and bool(columns)) or (not columns and carried <= given.keys())
    columns |= {spelled(o.name): o.dataType for o in given.values() if takes_all or spelled(o.name) in columns}
    for frame, layout in layouts.items():
        if reading.format == "debezium" and (lost := [name for name in columns if not layout.find(name)]):
            raise Misfit(f"it no longer has {', '.join(map(field_of, lost))}")
        for name, codec in layout.fields.items():
            old = columns.get(spelled(name), codec.type)
            if (type := wider(old, codec.type)) is None:
                raise Misfit(f"{name} was {ddl(old)}, and is now {ddl(codec.type)}")
            columns[spelled(name)] = type
        progress = progress.changed(frame=frame, fields=layout.names or ())
    withheld = {name: held for name, held in progress.withheld.items() if HELD + name in columns}
    columns = {name: type for name, type in columns.items() if withheld or not name.startswith(FORMER)}
    return Evolution(
        progress.changed(withheld=withheld, untyped=tuple(filter(reading.keeps, progress.untyped))), columns
    )


class _Succession:
    """Follows a database table through successive schemas, and decides which columns to keep, drop or hold."""

    def __init__(self, facts: ColumnFacts, steps: list[tuple[Layout, Run]]) -> None:
        self._facts, self._steps, self._last = facts, steps, steps[-1][0]
        self._old, self._given, self._progress = _kept(facts), _given(facts), facts.progress
        self._evolution = Evolution(self._progress)
        self._kinds: dict[str, str] = {}
        self._withheld: dict[str, Withheld] = {}
        self._filled = dict(self._progress.filled)
        self._lost: list[str] = []
        """The visible columns that lose their values."""
        self._has_broken = False

    def follow(self, frame: str) -> Evolution:
        facts, last, evolution, progress = self._facts, self._last, self._evolution, self._progress
        self._check()
        stored = {field_of(name).lower(): name for name in self._old if not name.startswith(FORMER)}
        for lower, column in stored.items():
            if column in facts.key and not last.find(lower) and lower in map(str.lower, facts.key_only):
                evolution.columns[column] = self._old[column]
            elif last.find(lower):
                self._place(field_of(column), column)
            elif lower in map(str.lower, facts.key):
                raise Misfit(f"it no longer has {column}, of the key")
            elif not is_hidden(column):
                self._lost.append(column)
        declared = {lower: stated.name for lower, stated in self._given.items() if last.schema is None}
        for name in (name for name in last.fields if name.lower() not in stored):
            self._place(declared.get(name.lower(), name), None)
        key_columns = {name: type for name, type in facts.key_only.items() if name.lower() not in stored}
        evolution.columns = key_columns | evolution.columns
        self._keep_formers()
        evolution.progress = progress.changed(
            frame=frame,
            changed_at=self._changed_at(frame),
            fields=last.names or (),
            kinds=self._kinds,
            withheld=self._withheld,
            filled=self._filled,
            untyped=self._untyped(),
            unsent=tuple(o.name for o in self._given.values() if not (last.find(o.name) or self._is_in_key(o.name))),
        )
        return evolution

    def _is_in_key(self, name: str) -> bool:
        return name.lower() in map(str.lower, self._facts.key)

    def _check(self) -> None:
        reading, names, was = self._facts.reading, self._last.names or (), self._progress.fields
        if len({name.lower() for name in self._last.fields}) < len(self._last.fields):
            raise Misfit("two of its columns differ only in letter case")
        went = [name for name in reading.absent_from(names) if name.lower() in map(str.lower, was)]
        if went and (came := [name for name in self._last.fields if name.lower() not in map(str.lower, was)]):
            raise Misfit(f"{went[0]} may have been renamed to {came[0]}, so exclude_columns must drop the old name")

    def _trace(self, name: str, column: str | None) -> _Trace:
        trace, previous = _Trace(None, None, True), None
        if column and (not is_hidden(column) or name in self._progress.withheld):
            type = value_type(column, self._old[column])
            unknown = UNSTATED if name.lower() in self._given else kind_of(type, None)
            trace = _Trace(self._progress.kinds.get(column, unknown), type, False)
        for layout, run in self._steps:
            if (spelling := layout.find(name)) is None:
                trace = _Trace(None, None, True, since=run.last)
            else:
                kind, type = layout.kinds.get(spelling, UNSTATED), layout.fields[spelling].type
                if trace.kind is not None and not keeps_values(trace.kind, kind):
                    trace = _Trace(kind, type, True, True, previous if layout is self._last else run.last)
                trace.type = type if name.lower() in self._given else wider(trace.type or type, type) or type
                trace.kind = kind or trace.kind or UNSTATED
            previous = run.last
        return trace

    def _place(self, name: str, column: str | None) -> None:
        facts, evolution, trace = self._facts, self._evolution, self._trace(name, column)
        assert trace.type is not None and trace.kind is not None
        held = self._progress.withheld.get(name) if column else None
        is_blank = facts.reading.new_columns_are_null and not column and not trace.is_retyped
        # A column that appears as another disappears may be a rename, so its old values need not be NULL.
        is_blank = is_blank and self._last.find(name) not in self._last.preset and not self._lost
        if trace.is_broken and (facts.has_rows or trace.since) and not (is_blank and not trace.since):
            why = "its type has changed" if trace.is_retyped else "it was dropped and added" if column else "it is new"
            why += ", and no message tells what the older rows hold"
            self._has_broken = True
            self._lost += [column] if column and not is_hidden(column) else []
            if self._is_in_key(name):
                raise Misfit(f"{name} is of the key: {why}")
            since = trace.since.position if trace.since else NOWHERE
            held = Withheld(why=why, since=since, ends=facts.ends, fill="NULL" if is_blank else None)
            if not facts.key:
                self._fill(name, held, trace)
                held = None
            else:
                evolution.values |= {HELD + name: "NULL"} if column == HELD + name else {}
                evolution.since |= {HELD + name: trace.since} if trace.since else {}
        elif trace.is_broken:
            held = None
            evolution.values |= {name: "NULL"} if column else {}
        self._withheld |= {name: held} if held else {}
        evolution.columns[stored_name := HELD * bool(held) + name] = T.ArrayType(trace.type) if held else trace.type
        self._kinds[stored_name] = trace.kind

    def _fill(self, name: str, held: Withheld, trace: _Trace) -> None:
        """Fill a column of a keyless mirror at once. Rows are matched by all their values, so it cannot be held."""
        fill = pending_fills(self._facts.reading, self._progress).get(name.lower(), held.fill)
        if fill is None or trace.since:
            raise Misfit(f"{name} is needed to find rows, as there is no key, but {held.why}", name)
        self._evolution.values[name], self._filled[name.lower()] = f"({fill}\n)", fill

    def _keep_formers(self) -> None:
        """Keep the former columns of the last change only, since events have not kept earlier ones up to date."""
        kept = {name: name for name in self._old if name.startswith(FORMER) and not self._lost}
        if self._has_broken:
            kept = {FORMER + name: name for name in self._lost}
        for former, column in kept.items() if self._withheld else ():
            self._evolution.columns[former] = self._old[column]
            self._evolution.values |= {} if former == column else {former: quote(column)}
            self._kinds[former] = self._progress.kinds.get(column, kind_of(self._old[column], None))

    def _changed_at(self, frame: str) -> tuple[int, int, int]:
        if len(self._steps) == 1 and self._progress.frame in (None, frame):
            return self._progress.changed_at
        passed = [(*run.last.position[:2], run.last.position[2] + 1) for _, run in self._steps[:-1]]
        first = self._steps[-1][1].first.position
        return NOWHERE if first == NOWHERE else max([first, *passed])

    def _untyped(self) -> tuple[str, ...]:
        progress, last = self._progress, self._last
        first = progress.fields or self._steps[0][0].names or ()
        chosen = {name.lower() for name in first if name not in progress.untyped}
        unread = (name for name in last.names or () if self._facts.reading.keeps(name) and not last.find(name))
        return tuple(name for name in unread if name.lower() not in chosen and not self._is_in_key(name))
