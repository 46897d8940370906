"""What the two kinds of recursion share: a level beside each row, and a loop over one growing relation.

A row of the anchor has level 1, and a row that the step makes has one more than the row that it was made from.
The step is linear, so one round is the step's ordinary delta for a change to the recursive table alone.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import Column, passed, sql
from streamer.operators.plan import TARGET, Loop, Materialise
from streamer.operators.planner import PlanContext, Planner
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules import delta, whole
from streamer.operators.strategies.bag import Bag
from streamer.operators.strategies.strategy import Check
from streamer.operators.tree import Node, Previous, Project, Recursion, Scan, Union
from streamer.operators.tree.traversal import fed_by

LEVEL = Column("_st_level", types.INT)
PENDING = Column("_st_pending", types.BOOLEAN)
"""Whether the step has yet to be applied to the row."""
_PREMISE = Column("_st_premise", types.INT)


class Rounds(Bag):
    """The base of the strategies for recursive CTEs. It stores each row's level, and plans the loop."""

    is_iterative = True
    nets_its_input = False

    def __init__(self, node: Recursion, output: Project, names: Sequence[str]) -> None:
        self.node = node
        self.columns = (*node.columns, LEVEL)
        super().__init__(output, names, self.columns)
        self._leaves: list[Scan] = []
        self.anchor = Project(node.anchor, (*passed(node.columns), (LEVEL, sql("1"))))
        self.step = Project(self._over_table(), (*passed(node.columns), (LEVEL, sql("n + 1", n=_PREMISE))))
        """The step, applied to the stored table."""

    @abstractmethod
    def closure(self, planner: Planner) -> Relation:
        """Plan all the rows, from scratch."""

    def definition(self) -> list[exp.Expr]:
        stored = self.stored().select(self.layout.items)
        return [whole(self.anchor).query, whole(self.step).query, stored.query, exp.convert(self.node.is_distinct)]

    def initial(self) -> Relation:
        return Relation.empty([column for column, _ in self.fields])

    def reconcile(self, planner: Planner) -> None:
        rows = self.closure(planner).select(self.layout.items)
        self.write(union([rows.signed(+1), self.layout.stored().signed(-1)]), planner)

    def checks(self) -> list[Check]:
        planner = Planner(self.output, PlanContext(frozenset(), defaultdict(int)))
        expected = self.closure(planner).select(self.output.items)
        return [Check(expected, self.layout.stored().keep(self.layout.visible), steps=tuple(planner.steps))]

    def stored(self) -> Relation:
        return self.layout.recovered(self.columns)

    def seeds(self, planner: Planner) -> Relation | None:
        """The first round's delta: the change in the anchor, and in what the step makes of the stored rows."""
        changes = [change for part in (self.anchor, self.step) if (change := delta(part, planner))]
        return union(changes) if changes else None

    def derived(self, rows: Relation, planner: Planner) -> Relation:
        """What the step makes of some signed rows, with every other input at its new state."""
        quiet = copy.copy(planner)
        quiet.context = replace(planner.context, changed=frozenset())
        columns = {name: column for column, name in self.field_names().items()}
        quiet.deltas = {
            leaf: rows.project((column, columns[name].ref) for column, name in leaf.fields) for leaf in self._leaves
        }
        made = delta(self.step, quiet)
        assert made is not None, "the step reads the recursive table"
        return made

    def loop(
        self, hint: str, start: Relation, advance: Callable[[Relation, str], Relation], planner: Planner
    ) -> Relation:
        """Replace a relation by what `advance` makes of it, until no row of it is `PENDING`.

        `advance` is also given the tally of the lowest level that is pending.
        """
        lowest = sql("min(CASE WHEN p THEN n END)", p=PENDING, n=LEVEL)
        rows = planner.materialise(hint, start, level=lowest)
        name, position = rows.step, len(planner.steps)
        loop = Loop(self.node.name, name, rows.tally("level"), 0, self.node.is_distinct)
        planner.steps.append(loop)
        after = advance(rows, loop.level).select(passed(rows.columns))
        planner.steps.append(Materialise(name, after.query, rows.columns, None, {loop.level: lowest}, after.rescans))
        planner.steps[position] = replace(loop, length=len(planner.steps) - position - 1)
        return rows

    def field_names(self) -> dict[Column, str]:
        names = dict(self.fields)
        return {column: names[self.layout.carrier(column)] for column in self.columns}

    def _over_table(self) -> Node:
        """The step with the stored table for the round before, and each row with the level that it came from."""
        stored = {column.name: name for column, name in self.field_names().items()}
        done: dict[Node, Node] = {}
        for node in fed_by(self.node.step, self.node.key):
            rebuilt = node.with_inputs([done.get(child, child) for child in node.inputs])
            if isinstance(rebuilt, Previous):
                fields = [(column, stored[name]) for column, name in (*rebuilt.fields, (_PREMISE, LEVEL.name))]
                self._leaves.append(rebuilt := Scan(TARGET, tuple(fields), self.node.name))
            elif isinstance(rebuilt, Project):
                rebuilt = replace(rebuilt, items=(*rebuilt.items, *passed([_PREMISE])))
            elif isinstance(rebuilt, Union):
                rebuilt = replace(rebuilt, outputs=(*rebuilt.outputs, _PREMISE))
            done[node] = rebuilt
        return done[self.node.step]


def pending(rows: Relation, is_pending: bool = True) -> Relation:
    return rows.select([*passed(c for c in rows.columns if c != PENDING), (PENDING, exp.convert(is_pending))])
