"""Recursion with UNION ALL. Level 1 is the anchor A, and each next level is the step S applied to the one before:

    ΔR(1)     = ΔA
    ΔR(n + 1) = [new S - old S](old R(n)) + new S(ΔR(n))

The bracket is found for all levels at once, from the stored rows. The rounds then take the lowest level that has
a change, and net what it gives into the next. So each round follows the exact change of one level: a row that came
is extended semi-naively, a row that went takes with it all that was made from it, and one made from a row that
went is cancelled before it is followed. The loop thus ends whenever the query itself does, on the new data.
"""

from __future__ import annotations

from streamer.operators.expressions import passed, sql
from streamer.operators.plan import WEIGHT, measured
from streamer.operators.planner import Planner
from streamer.operators.planner.netting import netted
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules import whole
from streamer.operators.strategies.rounds import LEVEL, Rounds, pending


class FollowLevels(Rounds):
    """Maintains a recursive CTE with UNION ALL, by propagating its delta one level at a time."""

    @property
    def description(self) -> str:
        return "follow the rows that came and went through the step, level by level"

    def closure(self, planner: Planner) -> Relation:
        return self._followed(whole(self.anchor).signed(+1), planner).select(passed(self.columns))

    def maintain(self, planner: Planner) -> None:
        if seeds := self.seeds(planner):
            self.write(self._followed(netted(seeds), planner).project(self.layout.items), planner)

    def _followed(self, seeds: Relation, planner: Planner) -> Relation:
        def advance(rows: Relation, level: str) -> Relation:
            def at(comparison: str) -> Relation:
                chosen = rows.where(sql(comparison, n=LEVEL, lowest=measured(level)))
                return chosen.select(passed([*self.columns, WEIGHT]))

            later = netted(union([at("n > lowest"), self.derived(at("n = lowest"), planner)]))
            return union([pending(at("n <= lowest"), False), pending(later)])

        return self.loop("levels", pending(seeds), advance, planner)
