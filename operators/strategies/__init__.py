"""How a stored result follows the delta of what it is computed from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from operators.environment import Environment
from operators.expressions import passed
from operators.strategies.accumulate import Accumulate
from operators.strategies.bag import Bag
from operators.strategies.levels import FollowLevels
from operators.strategies.partitions import RedoPartitions
from operators.strategies.rederive import Rederive
from operators.strategies.strategy import Strategy
from operators.strategies.top_k import KeepTop
from operators.tree import Aggregate, Node, Project, Recursion, TopK, Window

_STATEFUL: dict[type[Node], Callable[[Any, Project, Sequence[str], Environment], Strategy]] = {
    Aggregate: Accumulate,
    TopK: KeepTop,
    Window: RedoPartitions,
}


def strategy_for(root: Node, fields: Sequence[str], environment: Environment) -> Strategy:
    """The strategy for a tree whose only stateful operator, if any, is its root or just under a projection."""
    output = root if isinstance(root, Project) else Project(root, tuple(passed(root.columns)))
    if isinstance(output.input, Recursion):
        return (Rederive if output.input.is_distinct else FollowLevels)(output.input, output, fields)
    if output.input.is_stateful:
        return _STATEFUL[type(output.input)](output.input, output, fields, environment)
    return Bag(output, fields)


__all__ = ["Strategy", "strategy_for"]
