"""A result with no key. Each copy of a row is a stored row with an identity of its own.

A row that came n times is appended n times. A row that went n times is found by its exact values, and
n of its copies are deleted, the oldest first. No hash ever stands for a row.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlglot import exp

from streamer.operators import types
from streamer.operators.bounds import can_bound
from streamer.operators.exactness import exact, identical
from streamer.operators.expressions import Column, Item, all_of, call, cast, null, passed, sql
from streamer.operators.plan import DELETE, INSERT, OPERATION, PLACE, TARGET, Within, sequence
from streamer.operators.planner import Planner
from streamer.operators.planner.netting import COPIES, counted, repeated
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules import delta, whole
from streamer.operators.strategies.layout import PLACE_FIELDS, Layout
from streamer.operators.strategies.strategy import Strategy
from streamer.operators.tree import Project

# The refresh that wrote the row, and a number that is unique within that refresh.
IDENTITY = (Column("_st_seq", types.BIGINT), Column("_st_id", types.BIGINT))
_RANK = Column("_st_rank", types.INT)
# Each bounded column adds comparisons to the read of the table; a few are enough to find the files.
_BOUNDED_COLUMNS = 3


class Bag(Strategy):
    """Maintains a table as a multiset of rows. Strategies for windows, top-K and recursion write through it too."""

    def __init__(self, output: Project, names: Sequence[str], kept: Iterable[Column] = ()) -> None:
        super().__init__(output, Layout(output, names, kept))

    @property
    def description(self) -> str:
        return "append the rows that came, and find and delete those that went"

    @property
    def fields(self) -> Sequence[tuple[Column, str]]:
        return [*self.layout.fields, *((column, column.name) for column in IDENTITY)]

    @property
    def keys(self) -> Sequence[Column]:
        return self._comparable[:_BOUNDED_COLUMNS]

    @property
    def possible_keys(self) -> Sequence[Column]:
        return self._comparable

    @property
    def _comparable(self) -> list[Column]:
        return [
            column
            for column in self.layout.columns
            if can_bound(column.type, column.type) and column.type.kind is not types.Kind.FLOAT
        ]

    @property
    def identity(self) -> Sequence[Column]:
        return IDENTITY

    def initial(self) -> Relation:
        return self._recomputed().extend(*_new_identity())

    def maintain(self, planner: Planner) -> None:
        change = delta(self.output, planner)
        if change and planner.context.only_inserts:
            self.apply(self._inserts(change), self._stored_columns, planner)
        elif change:
            self.write(change, planner)

    def reconcile(self, planner: Planner) -> None:
        self.write(union([self._recomputed().signed(+1), self.layout.stored().signed(-1)]), planner)

    def write(self, change: Relation, planner: Planner, found: Relation | None = None) -> None:
        """Plan the write of a delta in the layout's columns.

        `found` saves a search: it has the stored rows to delete, and perhaps others, with their `placed_fields`.
        """
        went = sql("n < 0", n=COPIES)
        lost = sql("sum(CASE WHEN went THEN -n END)", went=went, n=COPIES)
        net = planner.materialise("delta", counted(change), lost=lost)
        lost_rows = net.tally("lost")
        inserts = self._inserts(repeated(net.where(sql("n > 0", n=COPIES)), COPIES.ref))
        stored = found.keep(dict(self.placed_fields)) if found else self._candidates(net, went, planner)
        deletes = self._copies(stored, net.where(went)).only_if(frozenset([lost_rows]))
        self.apply(union([inserts, deletes]), self._stored_columns, planner, deleting=lost_rows)

    @property
    def placed_fields(self) -> list[tuple[Column, str]]:
        return [*self.fields, *PLACE_FIELDS]

    @property
    def _stored_columns(self) -> list[Column]:
        return [column for column, _ in self.fields]

    def _inserts(self, rows: Relation) -> Relation:
        nowhere = [(column, null(column.type)) for column in PLACE]
        return rows.select([*passed(self.layout.columns), *_new_identity(), *nowhere, (OPERATION, exp.convert(INSERT))])

    def _candidates(self, net: Relation, went: exp.Expr, planner: Planner) -> Relation:
        """A superset of the stored rows that the delta deletes."""
        sought = {*self.keys}
        keys = [
            Within(field, planner.bounds(net, column, went).name, or_null=True)
            for column, field in self.layout.fields
            if column in sought or field in planner.context.laid_out_by
            if can_bound(column.type, column.type) and not planner.is_small(TARGET)
        ]
        return planner.narrowed(TARGET, self.placed_fields, keys)

    def _copies(self, stored: Relation, went: Relation) -> Relation:
        """As many stored copies of each row as went."""
        columns = self.layout.columns
        gone = went.select([*((c.prefixed("gone"), c.ref) for c in columns), *passed([COPIES])])
        comparable = [column for column in columns if column.type.kind is not types.Kind.VOID]
        copies = stored.join(gone, all_of(identical(column, column.prefixed("gone")) for column in comparable))
        rank = exp.Window(
            this=call("row_number"),
            partition_by=[exact(column) for column in comparable],
            order=exp.Order(expressions=[exp.Ordered(this=column.ref, nulls_first=True) for column in IDENTITY]),
            over="OVER",
        )
        chosen = copies.extend((_RANK, rank)).where(sql("r <= -n", r=_RANK, n=COPIES))
        return chosen.select([*passed([*columns, *IDENTITY, *PLACE]), (OPERATION, exp.convert(DELETE))])

    def _recomputed(self) -> Relation:
        return whole(self.output.input).select(self.layout.items)


def _new_identity() -> list[Item]:
    return [(IDENTITY[0], cast(sequence(), types.BIGINT)), (IDENTITY[1], call("monotonically_increasing_id"))]
