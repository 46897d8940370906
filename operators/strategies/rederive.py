"""Recursion with UNION, where data may have cycles: delete and rederive.

Each stored row rests on a derivation at exactly its own level, so rows in a cycle cannot hold each other up.

1. Delete each row that lost a derivation at its level, and, in rounds, each row that rested on a deleted one.
2. Add each deleted or new row that the anchor, or the step over the rows that remain, still derives.
3. In rounds, add what the step makes of the rows just added, if it is not there yet.

When rows only come, the first part is empty and the rest is semi-naive evaluation.
"""

from __future__ import annotations

from collections.abc import Sequence

from streamer.operators.conditions import same_values
from streamer.operators.expressions import Column, all_of, call, passed, sql
from streamer.operators.plan import TARGET, WEIGHT
from streamer.operators.planner import Planner
from streamer.operators.planner.netting import COPIES, counted, netted
from streamer.operators.planner.probes import matching
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules import lookup, whole
from streamer.operators.strategies.rounds import LEVEL, PENDING, Rounds, pending


class Rederive(Rounds):
    """Maintains a recursive CTE with UNION by the delete-and-rederive (DRed) algorithm."""

    @property
    def description(self) -> str:
        return "extend the rows that came; delete what rested on those that went, and rederive it"

    def closure(self, planner: Planner) -> Relation:
        return self._added(whole(self.anchor), None, planner)

    def maintain(self, planner: Planner) -> None:
        seeds = self.seeds(planner)
        if seeds is None:
            return
        seeds = planner.materialise("seeds", netted(seeds), lost=sql("count(CASE WHEN w < 0 THEN 1 END)", w=WEIGHT))
        deleted = self._deleted(seeds, planner)
        added = self._added(self._still_derived(seeds, deleted, planner), deleted, planner)
        self.write(union([added.signed(+1), deleted.signed(-1)]).project(self.layout.items), planner)

    def _deleted(self, seeds: Relation, planner: Planner) -> Relation:
        def resting_on(derivations: Relation) -> Relation:
            derivations, stored = self._beside_stored(derivations, planner)
            return _among(stored, derivations, self.columns, "SEMI")

        def advance(rows: Relation, _: str) -> Relation:
            more = resting_on(self._next(rows, planner))
            return union([pending(rows, False), pending(_among(more, rows, self.node.columns, "ANTI"))])

        any_lost = frozenset([seeds.tally("lost")])
        first = resting_on(seeds.where(sql("w < 0", w=WEIGHT))).only_if(any_lost)
        return self.loop("deleted", pending(first), advance, planner).keep(self.columns)

    def _still_derived(self, seeds: Relation, deleted: Relation, planner: Planner) -> Relation:
        """The new and the deleted rows that have a derivation which uses no deleted row.

        It counts derivations from all stored rows, less those from the deleted ones. A row that was not stored had none
        before, so the seeds hold all that it has.
        """
        columns = self.node.columns
        _, probe = planner.probe(deleted, same_values(columns, columns), self.node.label)
        found = [matching(lookup(part, probe, planner), probe).signed(+1) for part in (self.anchor, self.step)]
        lost = self.derived(deleted.signed(-1), planner)
        total = union([_among(seeds, deleted, columns, "ANTI"), *found, lost])
        return counted(total).where(sql("n > 0", n=COPIES)).keep(self.columns)

    def _added(self, first: Relation, deleted: Relation | None, planner: Planner) -> Relation:
        """`first` and all that follows from it, less the stored rows that remain. With no `deleted`, none remain."""
        columns = self.node.columns

        def fresh(derivations: Relation) -> Relation:
            rows = derivations.group([c.ref for c in columns], [*passed(columns), (LEVEL, call("min", LEVEL))])
            if deleted is None:
                return rows
            rows, stored = self._beside_stored(rows, planner)
            return _among(rows, _among(stored, deleted, columns, "ANTI"), columns, "ANTI")

        def advance(rows: Relation, _: str) -> Relation:
            more = _among(fresh(self._next(rows, planner)), rows, columns, "ANTI")
            return union([pending(rows, False), pending(more)])

        return self.loop("added", pending(fresh(first)), advance, planner).keep(self.columns)

    def _next(self, rows: Relation, planner: Planner) -> Relation:
        """What the step makes of the pending rows."""
        made = self.derived(rows.where(PENDING.ref).keep(self.columns).signed(+1), planner)
        return planner.without_phantoms(made).select(passed(self.columns))

    def _beside_stored(self, rows: Relation, planner: Planner) -> tuple[Relation, Relation]:
        """The rows, materialised if a probe needed that, and the stored rows that may equal them."""
        if planner.is_small(TARGET):
            return rows, self.stored()
        rows, probe = planner.probe(rows, same_values(self.node.columns, self.node.columns), self.node.label)
        return rows, matching(planner.bounded(TARGET, list(self.field_names().items()), probe), probe)


def _among(rows: Relation, others: Relation, columns: Sequence[Column], kind: str) -> Relation:
    """The rows that equal one of the others in these columns (SEMI), or that equal none (ANTI)."""
    renamed = others.select((column.prefixed("other"), column.ref) for column in columns)
    return rows.join(renamed, all_of(sql("a <=> b", a=c, b=c.prefixed("other")) for c in columns), kind)
