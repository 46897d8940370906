"""Window calls over long partitions: only the stretch of each that a change can reach is computed again.

    ... far rows | context | rows that read the change | THE CHANGE | rows that read it | context | far rows ...
                 ^ READ    ^ END                       ^ EDGE       ^ EDGE              ^ END     ^ READ

A frame counts rows, and a scan can only be narrowed by values. So a first read goes as far as the series' usual spacing
suggests. Where a side of a partition turns out to be *short* of rows, a second read fetches all the rest of that side,
and all of it is computed again. Rows are counted by their distinct positions, so peers are never parted.

Among tied rows, a positional call could take another order than it did for the stored rows around them. So a partition
with a tie is short on both sides.

The terms, for each side of the change:

- EDGE is the position of the outermost changed row, moved out by the distance of any RANGE frame.
- END bounds the *stretch*: the rows whose values can change. READ bounds the first read, which adds their context.
- The *spacing* is the usual distance between the positions of neighbouring rows. Each refresh measures it for the next.
- A *mark* is an extra row that carries a touched partition's bounds, since the partition may have no rows left.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from streamer.operators import positions, types
from streamer.operators.conditions import same_values
from streamer.operators.expressions import Column, Item, all_of, call, cast, passed, sql
from streamer.operators.plan import TARGET, spacing
from streamer.operators.planner import SMALL_TABLE_BYTES, Planner
from streamer.operators.planner.probes import Limit, Probe
from streamer.operators.planner.relation import Relation, stack, union
from streamer.operators.positions import LAST
from streamer.operators.rules import lookup
from streamer.operators.strategies import resuming
from streamer.operators.strategies.frames import DOWN, SIDES, UP, Frames, can_resume
from streamer.operators.strategies.layout import Layout
from streamer.operators.strategies.resuming import over
from streamer.operators.tree import Window
from streamer.operators.types import Kind

WHOLE = 2**50
"""The spacing at which the first read takes each partition whole."""

_SLACK, _WIDENING, _FEW_ROWS = 3, 32, 64


def _sided(name: str, type: types.Type = types.BIGINT) -> dict[int, Column]:
    return {DOWN: Column(f"_st_{name}_down", type), UP: Column(f"_st_{name}_up", type)}


_EDGE, _NEAR, _READ, _END, _OLD = map(_sided, ("edge", "near", "read", "end", "old"))
"""Context rows are counted as far as NEAR. Stored rows are read as far as OLD, which is past END only for a seed."""
_IS_SHORT = _sided("is_short", types.BOOLEAN)
_AT, _ZONE, _DEPTH = Column("_st_at", types.BIGINT), Column("_st_zone", types.INT), Column("_st_depth", types.INT)
_IS_MARK, _IS_TIED = Column("_st_is_mark", types.BOOLEAN), Column("_st_is_tied", types.BOOLEAN)
"""Whether a row is a mark, and whether it ties with another in the window's order."""


def next_spacing(counts: Mapping[str, int], last: int | None) -> int | None:
    """The spacing for the next refresh, from the tallies of this one. None if they give no cause to change it."""
    found = {
        name.rpartition(".")[2]: count for name, count in counts.items() if name.startswith(("_st_near", "_st_old"))
    }
    if not (marks := found.get("marks")):
        return None
    if last == WHOLE and found["rows"] < _FEW_ROWS * marks:
        return None
    # Short partitions are cheaper to read whole at once.
    if found["missed"] and found["stored"] < _FEW_ROWS * marks and 4 * found["missed"] > marks:
        return WHOLE
    last = last or found["usual"]
    if not found["gap"]:
        return min(last * _WIDENING, WHOLE // 2) if found["missed"] or found["lacking"] else None
    measured = min(1 << found["gap"] - 1, WHOLE // 2)
    return None if measured <= last <= 2 * measured else measured


@dataclass(frozen=True)
class Stretches:
    """Plans the recompute of only the affected stretch of each partition that a delta touches."""

    node: Window
    frames: Frames
    layout: Layout
    fields: list[tuple[Column, str]]
    """The stored table's fields, with each row's identity and place."""
    has_loose_calls: bool

    @property
    def can_be_found(self) -> bool:
        """Whether the stored rows have the columns to find a stretch by, and to go on from the row before it."""
        frames, order = self.frames, resuming.sort_columns(self.node, self.frames)
        if frames.top or not frames.running:
            return bool(frames.top) or self.layout.holds(frames.along)
        is_stored = order and not self.node.conditions and all(map(self.layout.holds, [*order, *dict(frames.running)]))
        return bool(is_stored) and all(can_resume(*item) for item in frames.running)

    def is_of_use(self, planner: Planner) -> bool:
        frames, size = self.frames, planner.size(self.node.input)
        may_wrap = frames.along.type.kind is Kind.INTEGER and (frames.preceding | frames.following).distance
        if size < SMALL_TABLE_BYTES or not self.can_be_found or (may_wrap and not planner.context.is_ansi):
            return False
        return not frames.top or size >= _FEW_ROWS // 2 * planner.context.sizes[TARGET]

    def redone(self, net: Relation, planner: Planner) -> tuple[Relation, Relation]:
        """For the net change of the input: the stretches' new rows, in the layout's columns, and their stored rows."""
        frames, node = self.frames, self.node
        near = self._near(planner.materialise("partitions", self._touched(net)), planner)
        old = self._stored(near, planner)
        kept = [*node.input.columns, _AT, *_END.values()]
        far = [self._far(near, side, planner).keep(kept) for side in SIDES if not self._is_open(side)]
        rows = union([near.where(exp.Not(this=_IS_MARK.ref)).keep(kept), *far])
        is_within = sql("a >= low AND a <= high", a=_AT, low=_END[DOWN], high=_END[UP])
        running = () if frames.top else frames.running
        rows = rows.extend(*(item for item in node.calls if item not in running)).where(is_within)
        if running:
            rows = resuming.resumed(node, frames, self.layout, rows, old.where(exp.Not(this=is_within)))
        return rows.where(*node.conditions).select(self.layout.items).only_if(near.guards), old.where(is_within)

    def _is_open(self, side: int) -> bool:
        """Whether a side is always read to its end: where a top-N rank starts, or where a running call is heading."""
        frames = self.frames
        return side == frames.start if frames.top else bool(frames.running) and side != frames.start

    def _is_seeded(self, side: int) -> bool:
        return bool(self.frames.running) and not self.frames.top and side == self.frames.start

    def _needed(self, side: int) -> int:
        """How many positions to find past the edge: those of the rows that read the change, and their context."""
        frames = self.frames
        if self._is_open(side):
            return 0
        return frames.top or frames.towards(-side).rows + max(frames.towards(side).rows, self._is_seeded(side))

    def _position(self, column: Column) -> exp.Expr:
        found = positions.of_column(column.ref, column.type)
        return call("coalesce", found, cast(self.frames.null_side * LAST, types.BIGINT))

    def _touched(self, net: Relation) -> Relation:
        frames, keys, at = self.frames, self.node.partition, self._position(self.frames.along)
        step = cast(spacing(positions.usual_spacing(frames.along.type)), types.BIGINT)
        items: list[Item] = []
        for side in SIDES:
            furthest = call("max" if (frames.start if frames.top else side) == UP else "min", at)
            reach = 0 if frames.top else frames.towards(-side).distance
            edge = positions.clamped(sql("p + d", p=furthest, d=side * reach))
            stride = side * _SLACK * (self._needed(side) + 1) * bool(self._needed(side))
            near = positions.clamped(sql("p + s * n", p=edge, s=step, n=stride))
            near = sql("CASE WHEN s >= whole THEN last ELSE p END", s=step, whole=WHOLE, last=side * LAST, p=near)
            read = positions.clamped(sql("p + d", p=near, d=side * frames.towards(side).distance))
            ends = [cast(side * LAST, types.BIGINT)] * 3 if self._is_open(side) else [edge, near, read]
            items += zip((_EDGE[side], _NEAR[side], _READ[side]), ends, strict=True)
        return net.group([key.ref for key in keys], [*passed(keys), *items])

    def _asked(
        self, marks: Relation, keys: list[Column], limits: list[Limit], among: exp.Expr | None, planner: Planner
    ) -> tuple[Probe, Relation, exp.Expr]:
        """A probe for the marks' partitions, the marks with renamed keys, and the condition that joins the two."""
        node, marks = self.node, marks.where(among) if among else marks
        _, probe = planner.probe(marks, same_values(node.partition, keys), node.label, limits)
        ends = [
            column
            for column in marks.columns
            if column in {*_EDGE.values(), *_NEAR.values(), *_READ.values(), *_END.values(), *_OLD.values()}
        ]
        renamed = marks.select([*((key.prefixed("mark"), key.ref) for key in node.partition), *passed(ends)])
        pairs = zip(keys, node.partition, strict=True)
        return (
            replace(probe, among=among),
            renamed,
            all_of(sql("a <=> b", a=column, b=key.prefixed("mark")) for column, key in pairs),
        )

    def _input(self, marks: Relation, limits: list[Limit], among: exp.Expr | None, planner: Planner) -> Relation:
        """Rows of the marks' partitions, among them all within the limits. Each has its position and its ends."""
        probe, others, same = self._asked(marks, list(self.node.partition), limits, among, planner)
        return (
            lookup(self.node.input, probe, planner).join(others, same).extend((_AT, self._position(self.frames.along)))
        )

    def _near(self, touched: Relation, planner: Planner) -> Relation:
        """The first read, plus a mark for each partition. Every row carries the ends of its partition's stretch."""
        node, frames, keys = self.node, self.frames, [key.ref for key in self.node.partition]
        limits = [Limit(frames.along.ref, _READ[side], 0, side == DOWN, or_null=True) for side in SIDES]
        found = self._input(touched, limits, None, planner).where(
            sql("a >= low AND a <= high", a=_AT, low=_READ[DOWN], high=_READ[UP])
        )
        found = found.keep(dict.fromkeys([*node.input.columns, _AT, *touched.columns]))
        rows = stack([found.extend((_IS_MARK, exp.false())), touched.extend((_IS_MARK, exp.true()))])
        zone = sql(
            "CASE WHEN a < e AND a >= n THEN -1 WHEN a > f AND a <= m THEN 1 ELSE 0 END",
            a=_AT,
            e=_EDGE[DOWN],
            n=_NEAR[DOWN],
            f=_EDGE[UP],
            m=_NEAR[UP],
        )
        rows = rows.extend(
            (_ZONE, sql("CASE WHEN m THEN 0 ELSE z END", m=_IS_MARK, z=-frames.start) if frames.top else zone)
        )
        outwards = exp.Ordered(this=sql("z * a", z=_ZONE, a=_AT), nulls_first=True)
        peers = over(sql("count(1)"), [*keys, _IS_MARK.ref, *(term.this for term in frames.order)])
        is_tied = sql("n > 1", n=peers) if self.has_loose_calls and not frames.top else exp.false()
        rows = rows.extend((_DEPTH, over(call("dense_rank"), [*keys, _ZONE.ref], outwards)), (_IS_TIED, is_tied))

        def at(side: int, depth: int) -> exp.Expr:
            """The position so many past the edge, or NULL if there are fewer."""
            position = sql("CASE WHEN z = side AND d = n THEN a END", z=_ZONE, side=side, d=_DEPTH, n=depth, a=_AT)
            return over(call("max", position), keys) if depth else _EDGE[side].ref

        ends: list[Item] = []
        for side in SIDES:
            is_short = sql("tied OR p IS NULL", tied=over(call("max", _IS_TIED), keys), p=at(side, self._needed(side)))
            is_whole = exp.true() if frames.top or self._is_open(side) else is_short
            depth = frames.towards(-side).rows
            for column, end_depth in ((_END[side], depth), (_OLD[side], depth + self._is_seeded(side))):
                ends.append(
                    (
                        column,
                        sql(
                            "CASE WHEN w THEN last ELSE p END",
                            w=is_whole,
                            last=cast(side * LAST, types.BIGINT),
                            p=at(side, end_depth),
                        ),
                    )
                )
            ends.append((_IS_SHORT[side], sql("s AND r <> last", s=is_short, r=_READ[side], last=side * LAST)))
        return planner.materialise("near", rows.extend(*ends), **self._tallies())

    def _tallies(self) -> dict[str, exp.Expr]:
        past = sql("CASE WHEN z < 0 THEN e - a WHEN z > 0 THEN a - f END", z=_ZONE, e=_EDGE[DOWN], f=_EDGE[UP], a=_AT)
        gap = sql("CASE WHEN p > 0 THEN log2(greatest(p / d, 1)) END", p=past, d=_DEPTH)
        return {
            "marks": sql("count(CASE WHEN m THEN 1 END)", m=_IS_MARK),
            "rows": sql("count(1)"),
            "gap": cast(sql("floor(avg(g) + 0.7) + 1", g=gap), types.INT),
            "usual": call("max", positions.usual_spacing(self.frames.along.type)),
            "lacking": sql(
                "count(CASE WHEN s THEN 1 END)", s=_IS_SHORT[-self.frames.start] if self.frames.top else False
            ),
            **{flag.name: sql("count(CASE WHEN s THEN 1 END)", s=flag) for flag in _IS_SHORT.values()},
        }

    def _far(self, near: Relation, side: int, planner: Planner) -> Relation:
        """The second read, of all the rest of a side that is short."""
        limit = Limit(self.frames.along.ref, _READ[side], side, side == UP, or_null=side == self.frames.null_side)
        rows = self._input(near, [limit], sql("m AND s", m=_IS_MARK, s=_IS_SHORT[side]), planner)
        is_far = sql("a > r" if side == UP else "a < r", a=_AT, r=_READ[side])
        return rows.where(is_far).only_if(frozenset([near.tally(_IS_SHORT[side].name)]))

    def _stored(self, near: Relation, planner: Planner) -> Relation:
        """The stretches' stored rows. For a top-N rank, all of a partition's: its sort column may not be stored."""
        along = None if self.frames.top else self.layout.carrier(self.frames.along)
        limits = [Limit(along.ref, _OLD[side], 0, side == DOWN, or_null=True) for side in SIDES] if along else []
        keys = list(map(self.layout.carrier, self.node.partition))
        probe, marks, same = self._asked(near, keys, limits, _IS_MARK.ref, planner)
        rows = planner.bounded(TARGET, self.fields, probe).join(marks, same)
        rows = rows.extend((_AT, self._position(along) if along else cast(0, types.BIGINT)))
        rows = rows.where(sql("a >= low AND a <= high", a=_AT, low=_OLD[DOWN], high=_OLD[UP])).only_if(near.guards)
        was_missed = sql("a < low OR a > high", a=_AT, low=_READ[DOWN], high=_READ[UP]) if along else exp.false()
        tallies = {"stored": sql("count(1)"), "missed": sql("count(CASE WHEN m THEN 1 END)", m=was_missed)}
        return planner.materialise("old", rows, **tallies)
