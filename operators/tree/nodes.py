"""The operators. Each has its columns, its inputs, and what it reads of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import ClassVar

from sqlglot import exp

from streamer.operators.dialect import render
from streamer.operators.expressions import Column, Item, all_of, columns_of


class Node(ABC):
    """A relation, as a multiset of rows. Nodes compare by identity."""

    is_stateful: ClassVar[bool] = False
    """Whether the operator's result is stored, because its delta needs what it gave before."""
    rule: ClassVar[str] = "linear"
    """How the delta of an operator with no state is found, for people."""

    @property
    @abstractmethod
    def columns(self) -> tuple[Column, ...]: ...

    @property
    @abstractmethod
    def label(self) -> str:
        """The operator, for people."""

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @property
    def names(self) -> set[str]:
        return {column.name for column in self.columns}

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return self

    def narrowed(self, needed: Set[str]) -> Node:
        """The operator without the work for columns that are not needed."""
        return self

    def reads(self, needed: Set[str]) -> set[str]:
        """The input columns that it takes to produce the needed ones."""
        return set(needed)


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """The rows of a table. Each column reads the field of that name."""

    rule: ClassVar[str] = "change feed"
    source: str
    fields: tuple[tuple[Column, str], ...]
    title: str
    max_rows: int | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.fields)

    @property
    def label(self) -> str:
        return f"Scan {self.title}"

    def narrowed(self, needed: Set[str]) -> Node:
        return replace(self, fields=tuple(field for field in self.fields if field[0].name in needed))


@dataclass(frozen=True, eq=False)
class Previous(Scan):
    """Inside the step of the `Recursion` whose key is `source`: the rows of the round before."""

    rule: ClassVar[str] = "the rows of the round before"


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """Rows that read no table and never change: VALUES, range(), or a SELECT with no FROM."""

    rule: ClassVar[str] = "never changes"
    query: exp.Select
    outputs: tuple[Column, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    @property
    def label(self) -> str:
        return "Constant"


@dataclass(frozen=True, eq=False)
class Unary(Node):
    """An operator with one input."""

    input: Node

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return replace(self, input=inputs[0])


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    """The rows for which the condition is true."""

    condition: exp.Expr

    @property
    def label(self) -> str:
        return f"Filter {render(self.condition)}"

    def reads(self, needed: Set[str]) -> set[str]:
        return set(needed) | columns_of(self.condition)


@dataclass(frozen=True, eq=False)
class Project(Unary):
    """One computed row for each input row. One that `is_stored` ends a stage, since its rows are few."""

    items: tuple[Item, ...]
    is_stored: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.items)

    @property
    def label(self) -> str:
        return f"Project {_listed(self.columns)}"

    def narrowed(self, needed: Set[str]) -> Node:
        return replace(self, items=tuple(item for item in self.items if item[0].name in needed))

    def reads(self, needed: Set[str]) -> set[str]:
        return columns_of(*(value for column, value in self.items if column.name in needed))


@dataclass(frozen=True, eq=False)
class Generate(Unary):
    """Each row beside each row that a generator makes of it. With `is_outer`, beside NULLs if it makes none."""

    generator: exp.Expr
    outputs: tuple[Column, ...]
    is_outer: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns + self.outputs

    @property
    def label(self) -> str:
        return f"Generate {render(self.generator)}"

    def reads(self, needed: Set[str]) -> set[str]:
        return set(needed) | columns_of(self.generator)


@dataclass(frozen=True, eq=False)
class Union(Node):
    """UNION ALL. Every branch has the output columns under their own names and types."""

    branches: tuple[Node, ...]
    outputs: tuple[Column, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    @property
    def label(self) -> str:
        return "Union all"

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.branches

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return replace(self, branches=tuple(inputs))

    def narrowed(self, needed: Set[str]) -> Node:
        return replace(self, outputs=tuple(column for column in self.outputs if column.name in needed))


@dataclass(frozen=True, eq=False)
class InnerJoin(Node):
    """The combinations of one row from each side that meet all the conditions."""

    rule: ClassVar[str] = "product: each delta joined to the other sides"
    sides: tuple[Node, ...]
    conditions: tuple[exp.Expr, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for side in self.sides for column in side.columns)

    @property
    def label(self) -> str:
        return f"Inner join on {render(all_of(self.conditions))}" if self.conditions else "Cross join"

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.sides

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return replace(self, sides=tuple(inputs))

    def reads(self, needed: Set[str]) -> set[str]:
        return set(needed) | columns_of(*self.conditions)


@dataclass(frozen=True, eq=False)
class BinaryJoin(Node):
    """A join whose two sides have different roles, so that it cannot be reordered as an inner join can."""

    left: Node
    right: Node
    condition: exp.Expr

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return replace(self, left=inputs[0], right=inputs[1])

    def reads(self, needed: Set[str]) -> set[str]:
        return set(needed) | columns_of(self.condition)


@dataclass(frozen=True, eq=False)
class OuterJoin(BinaryJoin):
    """LEFT JOIN, or FULL JOIN. A RIGHT JOIN is a LEFT JOIN with its sides swapped."""

    rule: ClassVar[str] = "product, and a count of matches for the touched keys"
    is_full: bool

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.left.columns + self.right.columns

    @property
    def label(self) -> str:
        return f"{'Full' if self.is_full else 'Left'} join on {render(self.condition)}"


@dataclass(frozen=True, eq=False)
class MarkJoin(BinaryJoin):
    """Each left row, with a column that says whether any right row meets the condition. It is never NULL.

    A filter on the mark makes a semi join or an anti join.
    """

    rule: ClassVar[str] = "count of matches for the touched keys"
    mark: Column

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.left.columns, self.mark)

    @property
    def label(self) -> str:
        return f"Mark join {self.mark.name} on {render(self.condition)}"


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    """One row for each group, and exactly one if there are no keys. DISTINCT is this with no calls."""

    is_stateful: ClassVar[bool] = True
    keys: tuple[Column, ...]
    calls: tuple[Item, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.keys + tuple(column for column, _ in self.calls)

    @property
    def label(self) -> str:
        calls = ", ".join(render(value) for _, value in self.calls)
        grouping = f" by {_listed(self.keys)}" if self.keys else ""
        return f"Aggregate {calls}{grouping}" if calls else f"Distinct {_listed(self.keys)}"

    def narrowed(self, needed: Set[str]) -> Node:
        return replace(self, calls=tuple(item for item in self.calls if item[0].name in needed))

    def reads(self, needed: Set[str]) -> set[str]:
        calls = (value for column, value in self.calls if column.name in needed)
        return {key.name for key in self.keys} | columns_of(*calls)


@dataclass(frozen=True, eq=False)
class Window(Unary):
    """Each row with the values of window calls that share one partitioning, if it then meets the conditions."""

    is_stateful: ClassVar[bool] = True
    partition: tuple[Column, ...]
    calls: tuple[Item, ...]
    conditions: tuple[exp.Expr, ...] = ()

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns + tuple(column for column, _ in self.calls)

    @property
    def label(self) -> str:
        kept = f", keeping {render(all_of(self.conditions))}" if self.conditions else ""
        return f"Window {', '.join(render(value) for _, value in self.calls)}{kept}"

    def narrowed(self, needed: Set[str]) -> Node:
        used = columns_of(*self.conditions).union(needed)
        return replace(self, calls=tuple(item for item in self.calls if item[0].name in used))

    def reads(self, needed: Set[str]) -> set[str]:
        used = columns_of(*self.conditions).union(needed)
        calls = (value for column, value in self.calls if column.name in used)
        return used | {key.name for key in self.partition} | columns_of(*calls)


@dataclass(frozen=True)
class SortKey:
    """One term of an ORDER BY."""

    column: Column
    descending: bool
    nulls_first: bool

    @property
    def ordered(self) -> exp.Ordered:
        return exp.Ordered(this=self.column.ref, desc=self.descending or None, nulls_first=self.nulls_first)


@dataclass(frozen=True, eq=False)
class TopK(Unary):
    """ORDER BY ... LIMIT ... OFFSET."""

    is_stateful: ClassVar[bool] = True
    order: tuple[SortKey, ...]
    limit: int | None
    offset: int = 0

    @property
    def label(self) -> str:
        size = "All" if self.limit is None else f"Top {self.limit}"
        offset = f" after {self.offset}" if self.offset else ""
        order = ", ".join(render(key.ordered) for key in self.order)
        return f"{size}{offset} by {order}" if order else f"{size}{offset}"

    def reads(self, needed: Set[str]) -> set[str]:
        return set(needed) | {key.column.name for key in self.order}


@dataclass(frozen=True, eq=False)
class Recursion(Node):
    """WITH RECURSIVE: the anchor's rows, and what the step makes of each round's new rows until there are none."""

    is_stateful: ClassVar[bool] = True
    anchor: Node
    step: Node
    outputs: tuple[Column, ...]
    key: str
    name: str
    is_distinct: bool

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    @property
    def label(self) -> str:
        return f"Recursive {'union' if self.is_distinct else 'union all'} {self.name}"

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.anchor, self.step)

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        return replace(self, anchor=inputs[0], step=inputs[1])

    def reads(self, needed: Set[str]) -> set[str]:
        return self.names


def _listed(columns: Sequence[Column]) -> str:
    return ", ".join(column.name for column in columns)
