"""GROUP BY and DISTINCT. Each stored row is a group, found by its keys, with its state in helper columns.

    state(new group) = state(old group) + state(rows that came) - state(rows that went)

A group whose state cannot answer is computed again from its own rows of the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

from sqlglot import exp

from streamer.operators import functions, types
from streamer.operators.conditions import same_values
from streamer.operators.environment import Environment
from streamer.operators.exactness import identical
from streamer.operators.expressions import Column, Item, all_of, any_of, call, cast, columns_of, passed, sql
from streamer.operators.plan import DELETE, INSERT, KEEP, OPERATION, PLACE, RESTATE, TARGET, UPDATE, WEIGHT
from streamer.operators.planner import Planner
from streamer.operators.planner.netting import netted
from streamer.operators.planner.probes import matching
from streamer.operators.planner.relation import Relation, stack, union
from streamer.operators.rules import delta, lookup, whole
from streamer.operators.strategies.accumulators import ROWS
from streamer.operators.strategies.calls import accumulated
from streamer.operators.strategies.layout import PLACE_FIELDS, Layout
from streamer.operators.strategies.strategy import Check, Strategy
from streamer.operators.tree import Aggregate, Node, Project
from streamer.operators.types import Kind

_EXISTED, _EXISTS = Column("_st_existed", types.BOOLEAN), Column("_st_exists", types.BOOLEAN)
_UNSURE, _TOUCHED = Column("_st_unsure", types.BOOLEAN), Column("_st_touched", types.BOOLEAN)
_KEPT = Column("_st_kept", types.BOOLEAN)
# The write copies a table under this size whole.
_TINY_BYTES = 32 << 10


class Accumulate(Strategy):
    """Maintains an aggregate by folding each delta into the stored state of the groups that it touches.

    A group is *unsure* if its new value does not follow from its state, as when it loses its MIN. It is then rescanned.
    """

    def __init__(self, node: Aggregate, output: Project, names: Sequence[str], environment: Environment) -> None:
        self._node = node
        arguments, self._calls, self._accumulators = accumulated(node, environment)
        self._rescanned = [item for item in node.calls if item[0] not in self._accumulators]
        read = {key.name for key in node.keys} | columns_of(*(value for _, value in self._rescanned))
        self._input = Project(node.input, (*passed(c for c in node.input.columns if c.name in read), *arguments))
        states = [
            ROWS,
            *(state for accumulator in self._accumulators.values() for state in accumulator.states),
        ]
        self._states = list({state.column: state for state in states}.values())
        super().__init__(output, Layout(output, names, [*node.keys, *(state.column for state in self._states)]))

    @property
    def description(self) -> str:
        if self._rescanned:
            names = ", ".join(sorted({functions.name_of(value) for _, value in self._rescanned}))
            return f"recompute the touched groups, for {names}"
        if any(functions.name_of(value) in ("min", "max") for _, value in self._node.calls):
            return "accumulate; rescan a group only if it lost its extreme"
        return "accumulate"

    @property
    def keys(self) -> Sequence[Column]:
        return [self.layout.carrier(key) for key in self._node.keys]

    @property
    def identity(self) -> Sequence[Column]:
        return self.keys

    @property
    def stored_tree(self) -> Node:
        values = (*((state.column, state.of_rows) for state in self._states), *self._calls)
        return Project(Aggregate(self._input, self._node.keys, values), tuple(self.layout.items))

    @property
    def ambiguity(self) -> str | None:
        if any(key.type.contains(Kind.COLLATED) for key in self._node.keys):
            return "which spelling of a collated key is shown"
        names = sorted({functions.name_of(value) for _, value in self._order_dependent()})
        return f"the values of {', '.join(names)}, which depend on the order of rows" if names else None

    def initial(self) -> Relation:
        return self._groups(whole(self._input)).select(self.layout.items)

    def reconcile(self, planner: Planner) -> None:
        stored = Relation.table(TARGET, self._placed_fields)
        self._write(self._paired(self._groups(whole(self._input)), self._old(stored)), planner)

    def maintain(self, planner: Planner) -> None:
        change = delta(self._input, planner)
        if change is None:
            return
        folded = self._folded(change, planner)
        if _UNSURE not in folded.columns:
            self._write(self._answered(folded), planner)
            return
        folded = planner.materialise("groups", folded, unsure=sql("count(CASE WHEN u THEN 1 END)", u=_UNSURE))
        any_unsure = frozenset([folded.tally("unsure")])
        unsure = folded.where(_UNSURE.ref).only_if(any_unsure)
        # A separate step measures the key ranges of the unsure groups alone, and is skipped if there are none.
        keys = planner.materialise("unsure", unsure.keep(self._node.keys))
        _, probe = planner.probe(keys, same_values(self._node.keys, self._node.keys), self._node.label)
        rows = matching(lookup(self._input, probe, planner), probe)
        old = unsure.keep([*self._node.keys, *self._old_columns, _EXISTED])
        rescanned = self._paired(self._groups(rows), old).only_if(any_unsure)
        self._write(union([self._answered(folded.where(exp.Not(this=_UNSURE.ref))), rescanned]), planner)

    def checks(self) -> list[Check]:
        loose = {column.name for column, _ in self._order_dependent()}
        loose |= {key.name for key in self._node.keys if key.type.contains(Kind.COLLATED)}
        firm = [column for column, value in self.output.items if not columns_of(value) & loose]
        return [Check(whole(self.output).keep(firm), self.layout.stored().keep(firm))]

    def _order_dependent(self) -> list[Item]:
        return [item for item in self._rescanned if functions.depends_on_order(item[1])]

    @property
    def _values(self) -> list[Column]:
        """What the layout is computed from, beside the keys."""
        return [*(state.column for state in self._states), *(column for column, _ in self._node.calls)]

    @property
    def _placed_fields(self) -> list[tuple[Column, str]]:
        return [*self.layout.fields, *PLACE_FIELDS]

    @cached_property
    def _before(self) -> list[Column]:
        """The columns for a stored row's old values.

        Plain keys are not copied: carrying a second copy of a string key would make Spark use a sort aggregate.
        """
        same = {key for key in self.keys if key.type.is_plain}
        return [column if column in same else column.prefixed("old") for column in self.layout.columns]

    @cached_property
    def _old_columns(self) -> list[Column]:
        new = set(self.layout.columns)
        return [*(column for column in self._before if column not in new), *PLACE]

    @property
    def _folded_columns(self) -> list[Column]:
        return [*self._node.keys, *(state.column for state in self._states), *self._old_columns, _EXISTED]

    def _groups(self, rows: Relation) -> Relation:
        """The state and the values of the groups of some rows, by the engine's own aggregates."""
        states = [(state.column, state.of_rows) for state in self._states]
        users = [item for item in self._calls if functions.is_user_aggregate(item[1])]
        if not users:
            return self._grouped(rows, [*states, *self._calls])
        # Spark cannot compute an aggregate that is written in Python beside one of its own.
        parts = [[*states, *(item for item in self._calls if item not in users)], users]
        return self._grouped(stack([self._grouped(rows, part) for part in parts]), _picked(self._values))

    def _grouped(self, rows: Relation, items: Sequence[Item]) -> Relation:
        return rows.group([key.ref for key in self._node.keys], [*passed(self._node.keys), *items])

    def _old(self, stored: Relation, *more: Item) -> Relation:
        """Stored rows as their keys, and each column's old value, and their place."""
        keys = [(key, self.layout.carrier(key).ref) for key in self._node.keys]
        old = [
            (old, column.ref) for old, column in zip(self._before, self.layout.columns, strict=True) if old != column
        ]
        return stored.select([*keys, *old, *passed(PLACE), (_EXISTED, exp.true()), *more])

    def _old_values(self) -> list[Item]:
        """Aggregates that pick the stored row out of a group."""
        return [*_picked(self._old_columns), (_EXISTED, sql("count(CASE WHEN e THEN 1 END) > 0", e=_EXISTED))]

    def _folded(self, change: Relation, planner: Planner) -> Relation:
        """Each touched group's new state, beside its stored row. Of a tiny table, the others may come too."""
        keys = [key.ref for key in self._node.keys]
        if self._rescanned or any(accumulator.needs_real_rows for accumulator in self._accumulators.values()):
            change = netted(change)
        states = [(state.column, state.of_rows) for state in self._states]
        parts = change.group([*keys, WEIGHT.ref], [*passed([*self._node.keys, WEIGHT]), *states])
        stored = Relation.table(TARGET, self._placed_fields)
        if keys and not planner.is_small(TARGET):
            parts, probe = planner.probe(parts, same_values(self._node.keys, self.keys), self._node.label)
            stored = matching(planner.bounded(TARGET, self._placed_fields, probe), probe)
        old = self._old(stored, (WEIGHT, sql("0")), *passed(state.column for state in self._states))
        first, *later = self._steps()
        folds = [*((state.column, state.fold) for state in self._states if state.fold), *first, *self._old_values()]
        folds.append((_TOUCHED, sql("max(abs(w)) > 0", w=WEIGHT)))
        wary = [a for a in self._accumulators.values() if not (a.doubts_only_overflow and planner.context.is_ansi)]
        doubts = [accumulator.unsure for accumulator in wary if accumulator.unsure]
        if self._rescanned:
            doubts = [sql("n > 0", n=ROWS.fold) if keys else exp.true()]
        if doubts:
            folds.append((_UNSURE, sql("coalesce(doubt, FALSE)", doubt=any_of(doubts))))
        groups = stack([old, parts]).group(keys, [*passed(self._node.keys), *folds])
        is_sure = not (doubts or later or any(accumulator.doubts for accumulator in self._accumulators.values()))
        is_tiny = planner.context.sizes[TARGET] < _TINY_BYTES
        if keys and is_sure and is_tiny and all(key.type.is_plain for key in self.keys):
            return replace(groups.extend((_KEPT, exp.Not(this=_TOUCHED.ref))), guards=parts.guards)
        groups = groups.where(_TOUCHED.ref)
        for step in later:
            groups = groups.extend(*step)
        return replace(self._with_doubts(groups), guards=parts.guards)

    def _steps(self) -> list[list[Item]]:
        """The accumulators' `steps`, merged round by round. An item that several share is computed once."""
        steps = zip_longest(*(accumulator.steps for accumulator in self._accumulators.values()), fillvalue=())
        return [list({column: value for part in step for column, value in part}.items()) for step in steps] or [[]]

    def _with_doubts(self, groups: Relation) -> Relation:
        """Drop the steps' temporary columns, and mark a group unsure if any accumulator's `doubts` hold."""
        doubts = list(dict.fromkeys(d for accumulator in self._accumulators.values() for d in accumulator.doubts))
        if not doubts:
            return groups
        doubt = any_of([*doubts, *([_UNSURE.ref] if _UNSURE in groups.columns else [])])
        return groups.select([*passed(self._folded_columns), (_UNSURE, doubt)])

    def _answered(self, folded: Relation) -> Relation:
        """Groups whose values follow from their state, in the form of `_paired`."""
        values = [
            (
                column,
                cast(self._accumulators[column].value if column in self._accumulators else None, column.type),
            )
            for column, _ in self._node.calls
        ]
        exists = sql("n > 0", n=ROWS.column) if self._node.keys else exp.true()
        kept = [_KEPT] if _KEPT in folded.columns else []
        return folded.select([*passed([*self._folded_columns, *kept]), *values, (_EXISTS, exists)])

    def _paired(self, groups: Relation, old: Relation) -> Relation:
        """Each group's keys, values and old row, and whether it exists and existed."""
        items = [*_picked(self._values), *self._old_values(), (_EXISTS, sql("count(n) > 0", n=ROWS.column))]
        return self._grouped(stack([groups, old]), items)

    def _write(self, pairs: Relation, planner: Planner) -> None:
        """Insert, update or delete each group whose stored row would differ."""
        carriers = self.keys
        kept = [_KEPT] if _KEPT in pairs.columns else []

        def new(column: Column, value: exp.Expr) -> exp.Expr:
            if column in carriers:
                return value
            # The outputs of a group that is gone, such as a ratio of its counts, may not be computable.
            value = sql("CASE WHEN e THEN v END", e=_EXISTS, v=value)
            return sql("IF(k, old, v)", k=_KEPT, old=column.prefixed("old"), v=value) if kept else value

        items = [(column, new(column, value)) for column, value in self.layout.items]
        rows = pairs.select([*items, *passed([*self._old_columns, _EXISTED, _EXISTS, *kept])])

        def same(columns: Sequence[Column]) -> exp.Expr:
            return all_of(identical(column, column.prefixed("old")) for column in columns if column not in carriers)

        operation = sql(
            "CASE WHEN NOT existed THEN CASE WHEN e THEN i END WHEN NOT e THEN d "
            "WHEN NOT shown THEN u WHEN NOT hidden THEN r END",
            existed=_EXISTED,
            e=_EXISTS,
            shown=same(self.layout.visible),
            hidden=same(self.layout.columns[len(self.layout.visible) :]),
            i=INSERT,
            d=DELETE,
            u=UPDATE,
            r=RESTATE,
        )
        if kept:
            # A touched group that comes out as it was is kept too.
            keep = sql("CASE WHEN existed THEN k END", existed=_EXISTED, k=KEEP)
            operation = call("coalesce", operation, keep)
        changes = rows.select([*passed([*self.layout.columns, *self._old_columns]), (OPERATION, operation)])
        self.apply(changes.where(sql("op IS NOT NULL", op=OPERATION)), self._before, planner)


def _picked(columns: Sequence[Column]) -> list[Item]:
    """Aggregates for columns in which at most one row of a group has a value."""
    return [(column, call("any_value", column, True)) for column in columns]
