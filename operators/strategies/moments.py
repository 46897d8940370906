"""Variance, covariance and regression, from a count, means, and sums of products about those means.

Sums of raw squares would lose every digit to a large mean. Central ones merge through the distances between
the means of the parts, where the rows that went have a negative count:

    n = Σ n(i)        xy = Σ ±xy(i) + Σ(i < j) n(i) n(j) / n * dx(i, j) * dy(i, j)

Two more states bound the rounding, in units of 1e-16: `drift` that of the mean, and `turnover` that of the sum
of squares. When 1e16 leaves a group, or all that remains is constant, the turnover dwarfs the sum of squares
and the group is read again. The bounds of two variables cover their sum of products too.

NaN and the infinities are counted, and stand as zero in the sums. While there is one, the result is NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import combinations

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import Column, Item, Operand, cast, sql
from streamer.operators.strategies.accumulators import (
    INFINITY,
    NAN,
    Accumulator,
    State,
    counter,
    finite,
    non_null,
    state_column,
    tagged,
)
from streamer.operators.types import NUMBERS, Type

_OLD, _CAME, _WENT = 0, 1, -1
_PARTS = {_OLD: "old", _CAME: "came", _WENT: "went"}
_PAIRS = list(combinations(_PARTS, 2))


def spread(template: str) -> Callable[[Column, Type], Accumulator | None]:
    """A function of the count `n` and the sum of squares `xx`."""

    def accumulator(argument: Column, result: Type) -> Accumulator | None:
        if argument.type.kind not in NUMBERS:
            return None
        x = _Variable(argument)
        value = sql(template, n=x.n.column, xx=_unless_special(x.squares, x))
        return Accumulator(x.states(), value, needs_real_rows=True, steps=x.steps(), doubts=(x.doubt(),))

    return accumulator


def joint(template: str) -> Callable[[Column, Column, Type], Accumulator | None]:
    """A function of `n`, `xx`, `yy`, `xy`, `mean_x` and `mean_y`. The arguments are NULL in the same rows."""

    def accumulator(first: Column, second: Column, result: Type) -> Accumulator | None:
        if first.type.kind not in NUMBERS or second.type.kind not in NUMBERS:
            return None
        y, x = _Variable(first), _Variable(second)
        products = state_column(first, f"by_{second.name}", types.DOUBLE)
        of_rows = sql(
            "CASE WHEN x_varies AND y_varies THEN covar_pop(x, y) * count(x) ELSE 0 END",
            x_varies=x.varies,
            y_varies=y.varies,
            x=x.value,
            y=y.value,
        )
        product_steps = (x.picks(products), (), ((products, x.merged(products, y)),))
        value = sql(
            template,
            n=x.n.column,
            xx=_unless_special(x.squares, x),
            yy=_unless_special(y.squares, y),
            xy=_unless_special(products, x, y),
            mean_x=x.mean,
            mean_y=y.mean,
        )
        return Accumulator(
            (*y.states(), *x.states(), State(products, of_rows)),
            value,
            needs_real_rows=True,
            steps=tuple(a + b + c for a, b, c in zip(y.steps(), x.steps(), product_steps, strict=True)),
            doubts=(y.doubt(), x.doubt()),
        )

    return accumulator


def _unless_special(moment: Column, *variables: _Variable) -> exp.Expr:
    specials = _sum(variable.specials.column.ref for variable in variables)
    return sql("CASE WHEN specials > 0 THEN nan ELSE m END", specials=specials, nan=NAN, m=moment)


def _sum(terms: Iterable[exp.Expr]) -> exp.Expr:
    return reduce(lambda left, right: exp.Add(this=left, expression=right), terms)


def _part(column: Column, tag: int) -> Column:
    return state_column(column, _PARTS[tag], types.DOUBLE)


class _Variable:
    """The moments of one argument. They are merged in three steps: pick the parts, compare them, and add up."""

    def __init__(self, argument: Column) -> None:
        number = cast(argument, types.DOUBLE)
        is_special = sql("CASE WHEN abs(x) >= inf THEN 1 END", x=number, inf=INFINITY)
        self.value = finite(number)
        self.varies = sql("min(x) < max(x)", x=self.value)
        self.n = non_null(argument)
        self.specials = counter(state_column(argument, "specials", types.BIGINT), is_special)
        self.mean, self.squares, self._drift, self._turnover = (
            state_column(argument, part, types.DOUBLE) for part in ("mean", "squares", "drift", "squares_turnover")
        )

    def states(self) -> tuple[State, ...]:
        def state(column: Column, varying: str, constant: Operand = 0) -> State:
            # The engine's sums of a constant need not be exact, but its mean and its variance are known.
            squares = sql("var_pop(x) * count(x)", x=self.value)
            value = sql(varying, x=self.value, xx=squares)
            return State(column, sql("CASE WHEN varies THEN v ELSE c END", varies=self.varies, v=value, c=constant))

        return (
            self.n,
            self.specials,
            state(self.mean, "avg(x)", sql("coalesce(min(x), 0)", x=self.value)),
            state(self.squares, "xx"),
            state(self._drift, "avg(abs(x))"),
            state(self._turnover, "xx + sqrt(xx * count(x)) * abs(avg(x))"),
        )

    def steps(self) -> tuple[tuple[Item, ...], ...]:
        picked = (self.n.column, self.mean, self.squares, self._drift, self._turnover)
        totals = (
            (self.mean, self._merged_mean()),
            (self.squares, self.merged(self.squares, self)),
            (self._drift, self._merged_drift()),
            (self._turnover, self._merged_turnover()),
        )
        return tuple(item for column in picked for item in self.picks(column)), self._comparisons(), totals

    def doubt(self) -> exp.Expr:
        """True where the error bound is too large, so that the group must be rescanned.

        It allows 1e-11 of the result, plus a few times what Spark's own variance loses to a large mean.
        """
        return sql(
            "NOT (t <= least(1e5 * xx + 64 * sqrt(abs(xx) * n) * abs(m), 1e10 * xx) AND t < inf)",
            xx=self.squares,
            t=self._turnover,
            n=self.n.column,
            m=self.mean,
            inf=INFINITY,
        )

    def picks(self, column: Column) -> tuple[Item, ...]:
        """A state of each part, or zero. When all the old rows went, they leave no rounding behind."""
        n = self.n.column
        remain = sql("old > coalesce(went, 0)", old=tagged(n, _OLD), went=tagged(n, _WENT))
        values = {tag: tagged(column, tag) for tag in _PARTS}
        values.update({tag: sql("CASE WHEN r THEN v END", r=remain, v=values[tag]) for tag in (_OLD, _WENT)})
        return tuple((_part(column, t), cast(sql("coalesce(v, 0)", v=v), types.DOUBLE)) for t, v in values.items())

    def merged(self, products: Column, other: _Variable) -> exp.Expr:
        """The sum of products with another variable, or with itself the sum of squares."""
        within = sql("old + came - went", **{name: _part(products, tag) for tag, name in _PARTS.items()})
        between = (
            sql("w * dx * dy", w=self._weight(*p), dx=self._distance(*p), dy=other._distance(*p)) for p in _PAIRS
        )
        return _sum([within, *between])

    def _weight(self, left: int, right: int) -> Column:
        return _part(_part(self.n.column, left), right)

    def _distance(self, left: int, right: int) -> Column:
        return _part(_part(self.mean, left), right)

    def _comparisons(self) -> tuple[Item, ...]:
        """For each two parts: n(i) n(j) / n, and the distance between their means."""
        n = self.n.column
        items: list[Item] = []
        for left, right in _PAIRS:
            weight = sql("a * b / greatest(n, 1)", a=_part(n, left), b=_part(n, right), n=n)
            distance = sql(
                "CASE WHEN a * b > 0 THEN mb - ma ELSE 0 END",
                a=_part(n, left),
                b=_part(n, right),
                ma=_part(self.mean, left),
                mb=_part(self.mean, right),
            )
            items.append((self._weight(left, right), exp.Neg(this=weight) if right == _WENT else weight))
            items.append((self._distance(left, right), distance))
        return tuple(items)

    def _merged_mean(self) -> exp.Expr:
        return sql(
            "CASE WHEN old = 0 THEN mean_came ELSE mean_old + (came * to_came - went * to_went) / n END",
            **{name: _part(self.n.column, tag) for tag, name in _PARTS.items()},
            mean_old=_part(self.mean, _OLD),
            mean_came=_part(self.mean, _CAME),
            to_came=self._distance(_OLD, _CAME),
            to_went=self._distance(_OLD, _WENT),
            n=self.n.column,
        )

    def _merged_drift(self) -> exp.Expr:
        n = self.n.column
        carried = _sum(sql("k * e", k=_part(n, tag), e=_part(self._drift, tag)) for tag in _PARTS)
        moved = _sum(sql("k * abs(d)", k=_part(n, tag), d=self._distance(_OLD, tag)) for tag in (_CAME, _WENT))
        return sql(
            "(carried + moved) / greatest(n, 1) + CASE WHEN moved > 0 THEN abs(m) ELSE 0 END",
            carried=carried,
            moved=moved,
            n=n,
            m=_part(self.mean, _OLD),
        )

    def _merged_turnover(self) -> exp.Expr:
        carried = [_part(column, tag).ref for column in (self._turnover, self.squares) for tag in _PARTS]
        between = (
            sql(
                "abs(w * d) * (abs(d) + 2 * (a + b))",
                w=self._weight(left, right),
                d=self._distance(left, right),
                a=_part(self._drift, left),
                b=_part(self._drift, right),
            )
            for left, right in _PAIRS
        )
        return _sum([*carried, *between])
