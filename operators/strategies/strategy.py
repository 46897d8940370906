"""What every way of maintaining a stored table provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from sqlglot import exp

from streamer.operators.expressions import Column, sql
from streamer.operators.plan import DELETE, INSERT, KEEP, OPERATION, UPDATE, Apply, Plan, Require
from streamer.operators.planner import Planner
from streamer.operators.planner.relation import Relation
from streamer.operators.rules import whole
from streamer.operators.strategies.layout import Layout
from streamer.operators.tree import Node, Project

_TALLIES = {
    operation: sql("count(CASE WHEN op = name THEN 1 END)", op=OPERATION, name=operation)
    for operation in (INSERT, UPDATE, DELETE, KEEP)
}


@dataclass(frozen=True)
class Check:
    """Two relations that are equal if the stored table is right, or with `is_subset`, one within the other.

    `steps` materialise what the two read.
    """

    expected: Relation
    actual: Relation
    is_subset: bool = False
    steps: Plan = ()


class Strategy(ABC):
    """A way to maintain one stored table: it decides the columns, and plans the first fill and each refresh."""

    is_iterative: ClassVar[bool] = False
    """Whether it takes a loop to compute the table, so that `initial` has no rows and `reconcile` fills it."""
    layout_version: ClassVar[int] = 1
    """Raise it when what is stored comes to mean something else. Each table's state is then built again."""
    learns_spacing = False
    """Whether its plans use the row spacing that earlier refreshes measured (see `stretches`)."""
    nets_its_input = True
    """Whether it reads its input's delta once and nets it itself, so that the changes need no netting step before it.
    """

    def __init__(self, output: Project, layout: Layout) -> None:
        self.output = output
        self.layout = layout

    @property
    @abstractmethod
    def description(self) -> str:
        """What a change costs, for people."""

    @property
    def fields(self) -> Sequence[tuple[Column, str]]:
        """Every column of the stored table, with its name there."""
        return self.layout.fields

    @property
    @abstractmethod
    def keys(self) -> Sequence[Column]:
        """The stored columns by which a refresh looks for the rows to change, and so those to sort the files by."""

    @property
    def possible_keys(self) -> Sequence[Column]:
        """Stored columns of which any one would do in place of the `keys`, if it tells the rows apart."""
        return ()

    @property
    @abstractmethod
    def identity(self) -> Sequence[Column]:
        """The stored columns that tell the rows apart."""

    @property
    def stored_tree(self) -> Node:
        """Operators that give the layout's columns."""
        return Project(self.output.input, tuple(self.layout.items))

    @property
    def ambiguity(self) -> str | None:
        """Where SQL allows the result to come out in more than one way."""
        return None

    def open_choices(self) -> list[Relation] | None:
        """Relations that are all empty if the `ambiguity` does not arise in this data. None if there is no test."""
        return None

    def definition(self) -> list[exp.Expr]:
        """Trees that together fix what the table holds."""
        return [self.initial().query]

    @abstractmethod
    def initial(self) -> Relation:
        """The whole stored table, from scratch."""

    @abstractmethod
    def maintain(self, planner: Planner) -> None:
        """Plan the write that follows the sources' changes."""

    @abstractmethod
    def reconcile(self, planner: Planner) -> None:
        """Plan a recompute that writes only where the stored table differs."""

    def checks(self) -> list[Check]:
        """Comparisons with a recompute that every right answer passes."""
        return [Check(whole(self.output), self.layout.stored().keep(self.layout.visible))]

    def apply(self, changes: Relation, before: Sequence[Column], planner: Planner, deleting: str | None = None) -> None:
        """Materialise and write some changes. `deleting` is a tally of the stored rows that they must have found."""
        written = planner.materialise("write", changes, **_TALLIES)
        if deleting is not None:
            lacking = "a row that the changes remove is not in the stored table"
            planner.steps.append(Require(deleting, written.tally(DELETE), lacking))
        planner.steps.append(Apply(written.step, tuple(self.fields), tuple(before)))
