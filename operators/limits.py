"""The limits on a query, and on how far its recursion may run. All are far above what real queries need.

Two more stand where they are checked: `expressions.MAX_EXPRESSION` and `binding.grouping_sets.MAX_SETS`.
"""

from __future__ import annotations

import sys

from streamer.operators.errors import RunawayRecursion, TooComplex
from streamer.operators.plan import Loop
from streamer.operators.text.tokens import tokens_of, words_of
from streamer.operators.tree import BinaryJoin, InnerJoin, Node
from streamer.operators.tree.traversal import walk

MAX_LENGTH = 500_000
"""Characters, with views written out."""
MAX_NESTING = 100
"""Parentheses, brackets and CASE expressions inside each other."""
MAX_JOINS = 256
"""Joins in the whole query."""
MAX_JOINED_TABLES = 64
"""Tables in one chain of inner joins, whose plan has a term for each pair of them."""
MAX_OPERATOR_DEPTH = 1_000
"""Operators above each other, as in a chain of CTEs."""
MAX_PLAN_SIZE = 10_000
"""Operators of one stored table's query, with each CTE counted wherever it is read."""

MAX_LEVELS = 100
"""Levels of a recursion with UNION ALL, its anchor included. Spark's own default is the same."""
MAX_ROUNDS = 1_000
"""Rounds of a recursion with UNION, which ends on cyclic data, but not if its step keeps making new values."""
MAX_RECURSIVE_ROWS = 100_000_000
"""Rows that a recursion derives in one refresh. Cycles that branch reach this long before `MAX_LEVELS`."""

# The parser takes about 25 Python frames for a level of nesting, and printing a plan about 10 for an operator.
_FRAMES = 15_000


def check_limits(query: str) -> None:
    """Refuse a text that is past a limit, and let Python recurse as deep as one within them needs."""
    _require(len(query), MAX_LENGTH, "characters")
    words = words_of(tokens_of(query))
    _require(_nesting(words), MAX_NESTING, "levels of nesting")
    _require(words.count("join"), MAX_JOINS, "joins")
    # The limit is never lowered again: plans are printed long after this returns, and on other threads.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES))


def check_tree(root: Node) -> None:
    """Refuse what the text does not show: joins written with commas, and chains of CTEs."""
    depths: dict[Node, int] = {}
    tables: dict[Node, int] = {}
    joins = 0
    for node in walk(root):
        depths[node] = 1 + max((depths[child] for child in node.inputs), default=0)
        if isinstance(node, InnerJoin):
            tables[node] = sum(tables.get(side, 1) for side in node.sides)
        joins += len(node.inputs) - 1 if isinstance(node, (InnerJoin, BinaryJoin)) else 0
    _require(depths[root], MAX_OPERATOR_DEPTH, "operators above each other")
    _require(max(tables.values(), default=0), MAX_JOINED_TABLES, "tables in one join")
    _require(joins, MAX_JOINS, "joins")


def check_plan_size(operators: int) -> None:
    _require(operators, MAX_PLAN_SIZE, "operators once its CTEs are written out")


def check_round(loop: Loop, rounds: int, level: int, rows: int) -> None:
    """Stop a recursion that is about to run one more round, if it has gone too far."""
    if rows > MAX_RECURSIVE_ROWS:
        raise RunawayRecursion(f"the recursive query {loop.name} has not ended after {MAX_RECURSIVE_ROWS:,} rows")
    if loop.is_distinct and rounds > MAX_ROUNDS:
        raise RunawayRecursion(f"the recursive query {loop.name} still finds new rows after {MAX_ROUNDS:,} rounds")
    if not loop.is_distinct and level > MAX_LEVELS:
        raise RunawayRecursion(
            f"the recursive query {loop.name} has not ended after {MAX_LEVELS} levels, so its data may have a cycle"
        )


def _nesting(words: list[str]) -> int:
    opened: list[str] = []
    deepest = 0
    for before, word in zip(["", *words], words, strict=False):
        if word in ("(", "[") or (word == "case" and before != "."):
            opened.append(word)
            deepest = max(deepest, len(opened))
        elif word == "end" and opened[-1:] == ["case"]:
            opened.pop()
        elif word in (")", "]"):
            while opened and opened.pop() == "case":
                pass
    return deepest


def _require(found: int, limit: int, what: str) -> None:
    if found > limit:
        raise TooComplex(f"the query has {found:,} {what}, and the limit is {limit:,}")
