"""Analyses window frames: how far before and after a row the calls read. `stretches` limits its work by this."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sqlglot import exp

from streamer.operators import positions
from streamer.operators.expressions import Column, Item
from streamer.operators.functions import name_of
from streamer.operators.tree import Window
from streamer.operators.types import Kind

RANKS = ("row_number", "rank", "dense_rank")
DOWN, UP = SIDES = -1, +1
"""Towards lower positions, and higher ones."""

_MOST_ROWS, _MOST_DISTANCE = 500, 2**55


@dataclass(frozen=True)
class Reach:
    """How far a frame extends on one side: a number of `rows`, and a `distance` in the units of `positions`."""

    rows: int = 0
    distance: int = 0

    def __or__(self, other: Reach) -> Reach:
        return Reach(max(self.rows, other.rows), max(self.distance, other.distance))


@dataclass(frozen=True)
class Frames:
    """The combined frames of a window operator's calls. They share an `order`, whose first column is `along`."""

    along: Column
    order: tuple[exp.Ordered, ...]
    preceding: Reach
    following: Reach
    running: tuple[Item, ...]
    """The calls that read from the start of the partition."""
    top: int | None
    """The rank past which the operator keeps no row, if no call reads a later row."""

    @property
    def start(self) -> int:
        """The side on which a partition starts."""
        return UP if self.order[0].args.get("desc") else DOWN

    @property
    def null_side(self) -> int:
        return self.start if self.order[0].args.get("nulls_first") else -self.start

    def towards(self, side: int) -> Reach:
        return self.preceding if side == self.start else self.following


def frames_of(node: Window) -> Frames | None:
    """The operator's frames. None if a call may read to the partition's end, or the order has no usable positions."""
    orders = {tuple(order.expressions) if (order := call.args.get("order")) else () for _, call in node.calls}
    if len(orders) != 1 or not (order := orders.pop()) or not node.partition:
        return None
    along = next((candidate for candidate in node.input.columns if candidate.ref == order[0].this), None)
    if along is None or not positions.has_positions(along.type):
        return None
    found = Frames(along, order, Reach(), Reach(), (), None)
    for column, call in node.calls:
        if (ends := _ends(call, along)) is None:
            return None
        preceding, following = ends
        running = (*found.running, (column, call)) if preceding is None else found.running
        found = replace(
            found,
            preceding=found.preceding | (preceding or Reach()),
            following=found.following | following,
            running=running,
        )
    return found if found.following != Reach() else replace(found, top=_top(node))


def can_resume(column: Column, call: exp.Expr) -> bool:
    """Whether a running call can go on from its value at the row before."""
    function, type = call.this, column.type
    if not isinstance(function, exp.Anonymous) or len(function.expressions) > 1 or function.find(exp.Distinct):
        return False
    # A sum that has all of a decimal's digits may have overflowed, and be NULL for that reason.
    is_exact = type.kind in (Kind.INTEGER, Kind.FLOAT) or (type.kind is Kind.DECIMAL and type.precision < 38)
    name = name_of(function)
    return name in (*RANKS, "count") or (name == "sum" and is_exact) or (name in ("min", "max") and type.is_plain)


def _ends(call: exp.Expr, along: Column) -> tuple[Reach | None, Reach] | None:
    """What a call reads before a row, with None for everything, and after it."""
    name, spec = name_of(call.this), call.args.get("spec")
    if name in ("lag", "lead"):
        given = call.this.expressions[1:2] or [exp.convert(1)]
        reach = _rows(given[0]) if isinstance(call.this, exp.Anonymous) else None
        return None if reach is None else (reach, Reach()) if name == "lag" else (Reach(), reach)
    if name in ("percent_rank", "cume_dist", "ntile"):
        return None
    if name in RANKS or spec is None:
        return None, Reach()
    bounds = [(spec.args.get(end) or "CURRENT ROW", spec.text(f"{end}_side").upper()) for end in ("start", "end")]
    words = [amount.upper() if isinstance(amount, str) else "" for amount, _ in bounds]
    if "UNBOUNDED" in words:
        return (None, Reach()) if words[1] == "CURRENT ROW" else None
    found = {"PRECEDING": Reach(), "FOLLOWING": Reach()}
    for amount, side in (bound for bound, word in zip(bounds, words, strict=True) if not word):
        reach = _rows(amount) if spec.text("kind").upper() == "ROWS" else _distance(amount, along)
        if reach is None:
            return None
        found[side] |= reach
    return found["PRECEDING"], found["FOLLOWING"]


def _rows(amount: object) -> Reach | None:
    is_count = isinstance(amount, exp.Literal) and not amount.is_string and amount.name.isdecimal()
    return Reach(rows=int(str(amount))) if is_count and int(str(amount)) <= _MOST_ROWS else None


def _distance(amount: object, along: Column) -> Reach | None:
    found = positions.distance(amount, along.type) if isinstance(amount, exp.Expr) else None
    return Reach(distance=found[1]) if found and found[1] <= _MOST_DISTANCE else None


def _top(node: Window) -> int | None:
    ranks = [column.ref for column, call in node.calls if name_of(call.this) in RANKS]
    limits = []
    for test in node.conditions:
        if isinstance(test, (exp.EQ, exp.LT, exp.LTE)) and test.this in ranks:
            limits.append(_rows(test.expression))
        elif isinstance(test, (exp.EQ, exp.GT, exp.GTE)) and test.expression in ranks:
            limits.append(_rows(test.this))
        elif isinstance(test, exp.Between) and test.this in ranks:
            limits.append(_rows(test.args["high"]))
    return min((max(1, limit.rows) for limit in limits if limit), default=None)
