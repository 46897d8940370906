"""EXISTS, IN and scalar subqueries.

While a clause is bound, a subquery is a call whose arguments are the outer values that it reads, so grouping and
windows treat it as any function. Once the rows that it is computed for are known, it becomes a join to them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlglot import exp

from streamer.operators import types
from streamer.operators.binding.binder import Binder
from streamer.operators.binding.cardinality import has_at_most_one_row, has_one_row, with_duplicates, without_limit
from streamer.operators.binding.correlation import Correlation
from streamer.operators.binding.decorrelation import decorrelate
from streamer.operators.binding.scope import Bound
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, Item, all_of, call, cast, replace_parts, split, sql, substitute
from streamer.operators.tree import Aggregate, InnerJoin, Node
from streamer.operators.types import Kind

_CALL = "_st_subquery_"
_TOO_MANY = "[SCALAR_SUBQUERY_TOO_MANY_ROWS] More than one row returned by a subquery used as an expression: "


class Form(Enum):
    """How an expression uses a subquery."""

    SCALAR = auto()
    EXISTS = auto()
    IN = auto()
    MAYBE_IN = auto()
    """IN as it stands under NOT: true unless every row is known to differ."""


@dataclass(frozen=True)
class _Subquery:
    """A bound subquery that is waiting to be joined to its outer rows."""

    form: Form
    node: Node
    outputs: tuple[Column, ...]
    parameters: tuple[Column, ...]


class Subqueries:
    """The subqueries of one statement, by the number in their calls."""

    def __init__(self, binder: Binder) -> None:
        self._binder = binder
        self._found: list[_Subquery] = []
        self.memberships: dict[str, bool] = {}
        """The columns that say whether an IN found a row, each with whether it was bound as standing under NOT."""

    def add(self, form: Form, bound: Bound, correlation: Correlation, operands: Sequence[exp.Expr]) -> exp.Expr:
        """Record a bound subquery, and give the call that stands for it. `operands` are the values left of IN."""
        outputs = tuple(entry.column for entry in bound.scope.visible)
        if form is not Form.EXISTS and len(outputs) != max(1, len(operands)):
            raise Unsupported("a subquery that is compared as a struct is not maintained incrementally")
        node = without_limit(bound.node) if form is Form.EXISTS else bound.node
        node = node if form is Form.SCALAR else with_duplicates(node)
        arguments = correlation.arguments(node)
        parameters = tuple(column for column, _ in arguments)
        name = f"{_CALL}{len(self._found)}"
        self._found.append(_Subquery(form, node, () if form is Form.EXISTS else outputs, parameters))
        self._binder.placeholder(name, outputs[0].type if form is Form.SCALAR else types.BOOLEAN)
        return call(name, *(value for _, value in arguments), *operands)

    def attach(self, node: Node, values: Sequence[exp.Expr]) -> tuple[Node, Callable[[exp.Expr], exp.Expr]]:
        """The node joined to each subquery in the values, and the rewrite of a value to read the joins."""
        results: dict[exp.Expr, exp.Expr] = {}

        def lift(value: exp.Expr) -> exp.Expr:
            return replace_parts(value, lambda part: results.get(part) if _is_call(part) else None)

        for found in dict.fromkeys(found for value in values for found in calls_in(value)):
            subquery, given = self._of(found), [lift(value) for value in found.expressions]
            self._binder.items(node, [("argument", value) for value in given])
            count = len(subquery.parameters)
            arguments = list(zip(subquery.parameters, given[:count], strict=True))
            join = _Join(self._binder, node, arguments, self.memberships)
            results[found] = join.result(subquery, given[count:])
            node = join.node
        return node, lift if results else lambda value: value

    def filter(self, node: Node, condition: exp.Expr) -> Node:
        """Filter by a condition that may hold subqueries.

        The terms with no subquery come first: they hold the join keys, and leave fewer rows to join to the subqueries.
        """
        terms = split(condition)
        plain = [term for term in terms if not any(calls_in(term))]
        node = self._binder.filter(node, all_of(plain)) if plain else node
        rest = [term for term in terms if term not in plain]
        node, lift = self.attach(node, rest)
        return self._binder.filter(node, lift(all_of(rest))) if rest else node

    def _of(self, found: exp.Expr) -> _Subquery:
        return self._found[int(found.name.removeprefix(_CALL))]


def calls_in(value: exp.Expr) -> Iterator[exp.Expr]:
    """The subqueries of a bound expression, each after those in its arguments."""
    return reversed([node for node in value.find_all(exp.Anonymous) if _is_call(node)])


def _is_call(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.startswith(_CALL)


class _Join:
    """Joins one subquery to `node`, which gains columns and keeps its rows."""

    def __init__(self, binder: Binder, node: Node, arguments: Sequence[Item], memberships: dict[str, bool]) -> None:
        self.node = node
        self._binder = binder
        self._arguments = arguments
        self._memberships = memberships

    def result(self, subquery: _Subquery, operands: Sequence[exp.Expr]) -> exp.Expr:
        # Fresh column names let one subquery be joined in several places.
        rows = self._binder.project(subquery.node, [(column.name, column.ref) for column in subquery.outputs])
        for column in rows.columns:
            self._binder.widths.pop(column.name, None)
        if subquery.form is Form.SCALAR:
            return self._scalar(rows)
        if subquery.form is Form.EXISTS:
            if self._arguments:
                return self._any(rows, exp.true())
            return sql("flag IS NOT NULL", flag=self._flag(rows, exp.true()))
        pairs = [self._comparable(value, column) for value, column in zip(operands, rows.columns, strict=True)]
        if subquery.form is Form.IN:
            return self._member(rows, False, all_of(sql("x = y", x=x, y=y) for x, y in pairs))
        if self._arguments or len(pairs) > 1:
            return self._member(rows, True, all_of(sql("x = y OR x IS NULL OR y IS NULL", x=x, y=y) for x, y in pairs))
        # With no correlation, the equality is the only join key and must stay plain. NULLs get a separate check.
        x, y = pairs[0]
        matched, has_null = self._member(rows, True, sql("x = y", x=x, y=y)), self._flag(rows, sql("y IS NULL", y=y))
        return sql("matched OR (flag IS NOT NULL AND (flag OR x IS NULL))", matched=matched, flag=has_null, x=x)

    def _comparable(self, value: exp.Expr, column: Column) -> tuple[exp.Expr, exp.Expr]:
        """IN widens a string and another type as UNION does, which is not always as `=` does."""
        type = self._binder.type_of(value)
        if (type.kind is Kind.STRING) == (column.type.kind is Kind.STRING):
            return value, column.ref
        common = self._binder.type_of(call("coalesce", value, column))
        return cast(value, common), cast(column, common)

    def _any(self, rows: Node, condition: exp.Expr) -> exp.Expr:
        pulled = decorrelate(rows, self.node, self._arguments, self._binder)
        self.node, mark = pulled.mark_join(self.node, condition, self._binder.names)
        return mark

    def _member(self, rows: Node, is_negated: bool, condition: exp.Expr) -> exp.Expr:
        mark = self._any(rows, condition)
        if not isinstance(mark, exp.Column):
            self.node, (column,) = self._binder.extend(self.node, [("matched", mark)])
            mark = column.ref
        self._memberships[mark.name] = is_negated
        return mark

    def _flag(self, rows: Node, condition: exp.Expr) -> exp.Expr:
        """Whether any row meets the condition, and NULL if there are none. It is stored, and seldom changes."""
        calls = self._binder.items(rows, [("any", call("bool_or", condition))], row_wise=False)
        return self._single(Aggregate(rows, (), tuple(calls)), calls[0][0].ref)

    def _scalar(self, rows: Node) -> exp.Expr:
        (column,) = rows.columns
        if has_at_most_one_row(rows):
            return self._single(rows, column.ref)
        pick = "any_value" if column.type.contains(Kind.MAP, Kind.VARIANT, Kind.VOID) else "max"
        count, value = self._binder.items(rows, [("n", call("count", 1)), ("only", call(pick, column))], row_wise=False)
        checked = sql(
            "CASE WHEN n > 1 THEN raise_error(concat(message, CAST(n AS STRING))) ELSE v END",
            n=count[0],
            message=_TOO_MANY,
            v=value[0],
        )
        return self._single(Aggregate(rows, (), (count, value)), checked)

    def _single(self, rows: Node, value: exp.Expr) -> exp.Expr:
        """Join a subquery that has at most one row, and give `value` over that row."""
        if not self._arguments and has_one_row(rows):
            self.node = InnerJoin((self.node, rows), ())
            return value
        pulled = decorrelate(rows, self.node, self._arguments, self._binder)
        self.node, items = pulled.left_join(self.node, exp.true(), self._binder.names)
        return substitute(value, items)
