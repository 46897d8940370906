"""Compute a value that can fail only for the rows that a join keeps, as Spark mostly does.

SELECT n FROM w JOIN (SELECT name, CAST(text AS INT) AS n FROM a) a ON a.name = w.name
    ->  SELECT CAST(text AS INT) AS n FROM w JOIN (SELECT name, text FROM a) a ON a.name = w.name
"""

from __future__ import annotations

from collections.abc import Set

from sqlglot import exp

from streamer.operators.conditions import can_fail
from streamer.operators.expressions import Item, Names, columns_of, passed, substitute
from streamer.operators.rewrites.merge_projections import merged
from streamer.operators.tree import Filter, InnerJoin, MarkJoin, Node, OuterJoin, Project
from streamer.operators.tree.clock import has_clock
from streamer.operators.tree.traversal import shared, walk


def delay_failures(root: Node) -> Node:
    names, twice, done = Names("d"), shared(root), dict[Node, Node]()
    for node in walk(root):
        made = node.with_inputs([done[child] for child in node.inputs])
        if isinstance(made, Project) and not made.is_stored and _is_lifted(node.inputs[0], made.input, twice):
            made = merged(made)
        else:
            made = _delayed(made, twice, names)
        done[node] = made
        twice |= {made} if node in twice else set()
    return done[root]


def _is_lifted(was: Node, now: Node, twice: Set[Node]) -> bool:
    return isinstance(now, Project) and not isinstance(was, Project) and now not in twice


def _delayed(node: Node, twice: Set[Node], names: Names) -> Node:
    """The operator with the inputs' fallible values that it does not read moved into a projection above it."""
    is_one_sided = isinstance(node, (Filter, MarkJoin)) or (isinstance(node, OuterJoin) and not node.is_full)
    count = len(node.inputs) if isinstance(node, InnerJoin) else int(is_one_sided)
    inputs, late = list(node.inputs), list[Item]()
    for position, side in enumerate(inputs[:count]):
        if isinstance(side, Project) and not side.is_stored and side not in twice:
            inputs[position], delayed = _split(side, node.reads(set()), names)
            late += delayed
    if not late:
        return node
    values = dict([*passed(node.columns), *late])
    return Project(node.with_inputs(inputs), tuple(values.items()))


def _split(side: Project, needed: Set[str], names: Names) -> tuple[Node, list[Item]]:
    late = {column: value for column, value in side.items if column.name not in needed and _can_wait(value)}
    if not late:
        return side, []
    # What only passes through gets a new name, or two readers of one CTE would have columns in common.
    read = columns_of(*late.values())
    copies = {column: names.column(column.name, column.type) for column in side.input.columns if column.name in read}
    early = (*(item for item in side.items if item[0] not in late), *((new, old.ref) for old, new in copies.items()))
    renamed = [(old, new.ref) for old, new in copies.items()]
    return Project(side.input, early), [(column, substitute(value, renamed)) for column, value in late.items()]


def _can_wait(value: exp.Expr) -> bool:
    """Whether a value should be delayed. One that reads the clock stays by its table, where `rules.clock` needs it."""
    return can_fail(value) and not has_clock(value)
