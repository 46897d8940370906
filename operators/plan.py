"""A plan: the steps that take a stored table from one frontier to the next.

Steps name three kinds of table: a source at its new version, `changes_of` that source, and what an earlier
step materialised. No step reads an old version: an old state is the new one less the changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import Column, call
from streamer.operators.types import Type

TARGET = "_st_target"
"""The table being refreshed, as it stands before the plan's write. Beside its fields, it has each row's `PLACE`."""

FILE, ROW = PLACE = Column("_st_in_file", types.BIGINT), Column("_st_at_row", types.BIGINT)
"""A stored row's file, by number, and its index there.

The step that finds the rows to change notes their places, so the write need not find them again.
"""

NTH = Column("_st_nth", types.BIGINT)
"""A measure can read it: a number that no other row of the relation has. Those of a few rows are mostly all low."""

CLOCK = "_st_clock"
"""Among the changed inputs, this says that the evaluation time has moved."""

WEIGHT = Column("_st_w", types.INT)
"""+1 for a row that came, -1 for one that went. Weights stay at one: Spark cannot scale a wide decimal exactly."""

OPERATION = Column("_st_op", types.STRING)
INSERT, UPDATE, DELETE = "insert", "update", "delete"
RESTATE = "restate"
"""An update to helper columns alone."""

Guards = frozenset[str] | None
"""Names of relations or tallies. What they guard is empty whenever all of them are. None guards nothing."""


def changes_of(source: str) -> str:
    """The table of a source's changes: its columns, and the weight."""
    return f"{source}_changes"


@dataclass(frozen=True)
class Rescan:
    """An operator reads a whole input, unless its guards are all empty."""

    operator: str
    guards: Guards = None
    reading: exp.Expr | None = field(default=None, compare=False)
    """The query that reads it."""


@dataclass(frozen=True)
class Materialise:
    """Compute a relation once, count its rows, and take each tally: an aggregate that gives an integer."""

    name: str
    query: exp.Select
    columns: tuple[Column, ...]
    guards: Guards
    tallies: Mapping[str, exp.Expr] = field(default_factory=dict)
    rescans: tuple[Rescan, ...] = ()


@dataclass(frozen=True)
class Bounds:
    """Collect a few ranges that cover a column of a materialised relation. They cost no pass of their own."""

    name: str
    relation: str
    column: Column
    among: exp.Expr | None = None


@dataclass(frozen=True)
class Within:
    """A field of a table lies in some bounds, or with `or_null`, is NULL where a value of the bounds was."""

    field: str
    bounds: str
    or_null: bool


@dataclass(frozen=True)
class End:
    """The position of the column of some bounds, and a distance from it. `operators.positions` has the units."""

    bounds: str
    offset: int = 0


@dataclass(frozen=True)
class Between:
    """A field of a table lies between two ends, of which one may be open. With `or_null`, it may also be NULL."""

    field: str
    type: Type
    low: End | None
    high: End | None
    or_null: bool = False


@dataclass(frozen=True)
class Narrow:
    """Name a part of a table: the rows that meet all the keys, and perhaps others. It is read where it is used.

    Only its `fields` are read.
    """

    name: str
    table: str
    keys: tuple[Within, ...]
    between: tuple[Between, ...]
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Require:
    """Two tallies agree, or else the stored table is not what its frontier says."""

    left: str
    right: str
    otherwise: str


@dataclass(frozen=True)
class Apply:
    """Write a relation of changes to the target in one commit. Each row's `OPERATION` says what to do.

    `fields` gives each field of the target the column that fills it. Unless it is an insert, a row also has the
    `PLACE` of a stored row, and that row's values in the columns `before`.
    """

    relation: str
    fields: tuple[tuple[Column, str], ...]
    before: tuple[Column, ...]


@dataclass(frozen=True)
class Loop:
    """Run the next `length` steps for as long as the tally `level` is not zero.

    The last of them replaces `relation`, which the tally is taken from. `name` is that of the recursive query.
    """

    name: str
    relation: str
    level: str
    length: int
    is_distinct: bool


Step = Materialise | Bounds | Narrow | Require | Apply | Loop
Plan = tuple[Step, ...]

# Calls that stand for what is known only once the plan runs.
ANY_ROWS, SEQUENCE, MEASURED = "_st_any_rows", "_st_sequence", "_st_measured"
SPACING = "_st_spacing"
NOW, BEFORE = "now", "_st_before"
"""The evaluation times of the frontier being written and of the one before it."""


def any_rows(names: Iterable[str]) -> exp.Expr:
    """Whether any of these relations or tallies is not empty."""
    return call(ANY_ROWS, *sorted(names))


def measured(tally: str) -> exp.Expr:
    """The value of a tally."""
    return call(MEASURED, tally)


def sequence() -> exp.Expr:
    """The sequence number of the frontier being written."""
    return call(SEQUENCE)


def spacing(usual: int) -> exp.Expr:
    """The distance between a series' neighbouring positions, as earlier refreshes found it. It affects only speed."""
    return call(SPACING, usual)


def tally_of(relation: str, name: str) -> str:
    return f"{relation}.{name}"
