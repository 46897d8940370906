"""A result with no key. Each copy of a row is a stored row of its own.

A row that came n times is appended n times. A row that went n times is found by its exact values, and
n of its copies are deleted. No hash ever stands for a row. A table that has helper columns at all has two that tell
the copies apart, and the oldest go first.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlglot import exp

from streamer.operators import types
from streamer.operators.exactness import exact, identical
from streamer.operators.expressions import Column, Item, all_of, call, cast, null, passed, sql
from streamer.operators.plan import DELETE, INSERT, LEFT, OPERATION, PLACE, TARGET, Within, sequence
from streamer.operators.planner import Planner
from streamer.operators.planner.netting import COPIES, counted, repeated
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules import delta, whole
from streamer.operators.scalar_keys import sought_fields
from streamer.operators.showing import Showing
from streamer.operators.strategies.layout import PLACE_FIELDS, Layout
from streamer.operators.strategies.strategy import Strategy
from streamer.operators.tree import Project

# The refresh that wrote the row, and a number that is unique within that refresh.
IDENTITY = (Column("_st_seq", types.BIGINT), Column("_st_id", types.BIGINT))
_RANK = Column("_st_rank", types.INT)
_WENT = sql("n < 0", n=COPIES)
LOST = sql("sum(CASE WHEN went THEN -n END)", went=_WENT, n=COPIES)
WITH_HELPERS = Showing()
# Each bounded column adds comparisons to the read of the table; a few are enough to find the files.
_BOUNDED_COLUMNS = 3


class Bag(Strategy):
    """Maintains a table as a multiset of rows. Strategies for windows, top-K and recursion write through it too."""

    def __init__(
        self, output: Project, names: Sequence[str], kept: Iterable[Column] = (), showing: Showing = WITH_HELPERS
    ) -> None:
        super().__init__(output, layout := Layout(output, names, kept))
        # Delta cannot store a table whose columns are all bare NULLs.
        can_be_bare = layout.columns == layout.visible and any(
            c.type.kind is not types.Kind.VOID for c in layout.visible
        )
        self._identity: Sequence[Column] = () if can_be_bare and not showing.helpers else IDENTITY
        self._sought_by = [layout.visible[position] for position in showing.sought_by]

    @property
    def description(self) -> str:
        return "append the rows that came, and find and delete those that went"

    @property
    def fields(self) -> Sequence[tuple[Column, str]]:
        return [*self.layout.fields, *((column, column.name) for column in self._identity)]

    @property
    def keys(self) -> Sequence[Column]:
        return ([c for c in self._sought_by if c in self._comparable] or self._comparable)[:_BOUNDED_COLUMNS]

    @property
    def possible_keys(self) -> Sequence[Column]:
        return () if self._sought_by else self._comparable

    @property
    def _comparable(self) -> list[Column]:
        return [
            column
            for column in self.layout.columns
            if any(part.type.kind is not types.Kind.FLOAT for part in sought_fields(column, "").values())
        ]

    @property
    def identity(self) -> Sequence[Column]:
        return self._identity

    def initial(self) -> Relation:
        return self._recomputed().extend(*self._new_identity())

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
        net, went = self._netted(change, planner), _WENT
        lost_rows = net.tally("lost")
        inserts = self._inserts(repeated(net.where(sql("n > 0", n=COPIES)), COPIES.ref))
        stored = found.keep(dict(self.placed_fields)) if found else self._candidates(net, went, planner)
        deletes = self._copies(stored, net.where(went)).only_if(frozenset([lost_rows]))
        self.apply(union([inserts, deletes]), self._stored_columns, planner, deleting=lost_rows)

    def _netted(self, change: Relation, planner: Planner) -> Relation:
        """Each distinct row with its `COPIES` to write, from a step that has the tally `lost`."""
        return planner.materialise("delta", counted(change), lost=LOST)

    @property
    def placed_fields(self) -> list[tuple[Column, str]]:
        return [*self.fields, *PLACE_FIELDS]

    @property
    def _stored_columns(self) -> list[Column]:
        return [column for column, _ in self.fields]

    def _inserts(self, rows: Relation) -> Relation:
        nowhere = [(column, null(column.type)) for column in (*PLACE, *([] if self._identity else [LEFT]))]
        return rows.select(
            [*passed(self.layout.columns), *self._new_identity(), *nowhere, (OPERATION, exp.convert(INSERT))]
        )

    def _candidates(self, net: Relation, went: exp.Expr, planner: Planner) -> Relation:
        """A superset of the stored rows that the delta deletes."""
        sought = {*self.keys}
        keys = [
            Within(name, planner.bounds(net, part, went).name, or_null=True)
            for column, field in self.layout.fields
            for name, part in sought_fields(column, field).items()
            if (column in sought or name in planner.context.laid_out_by) and not planner.is_small(TARGET)
        ]
        return planner.narrowed(TARGET, self.placed_fields, keys)

    def _copies(self, stored: Relation, went: Relation) -> Relation:
        """As many stored copies of each row as went."""
        columns = self.layout.columns
        gone = went.select([*((c.prefixed("gone"), c.ref) for c in columns), *passed([COPIES])])
        comparable = [column for column in columns if column.type.kind is not types.Kind.VOID]
        copies = stored.join(gone, all_of(identical(column, column.prefixed("gone")) for column in comparable))
        same, oldest = [exact(column) for column in comparable], self._identity or PLACE
        order = exp.Order(expressions=[exp.Ordered(this=column.ref, nulls_first=True) for column in oldest])
        ranks = [(_RANK, exp.Window(this=call("row_number"), partition_by=same, order=order, over="OVER"))]
        left: list[Item] = []
        if not self._identity:
            ranks.append((LEFT, exp.Window(this=call("count", 1), partition_by=same, over="OVER")))
            left = [(LEFT, sql("CASE WHEN r = 1 THEN had + n END", r=_RANK, had=LEFT, n=COPIES))]
        chosen = copies.extend(*ranks).where(sql("r <= -n", r=_RANK, n=COPIES))
        return chosen.select([*passed([*columns, *self._identity, *PLACE]), *left, (OPERATION, exp.convert(DELETE))])

    def _recomputed(self) -> Relation:
        return whole(self.output.input).select(self.layout.items)

    def _new_identity(self) -> list[Item]:
        values = cast(sequence(), types.BIGINT), call("monotonically_increasing_id")
        return list(zip(self._identity, values, strict=False))
