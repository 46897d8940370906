"""The plain form of the operators whose results are stored. `operators.strategies` maintains them."""

from __future__ import annotations

from streamer.operators.expressions import passed
from streamer.operators.planner.relation import Relation
from streamer.operators.rules.dispatch import whole
from streamer.operators.tree import Aggregate, TopK, Window


@whole.register
def _(node: Aggregate) -> Relation:
    return whole(node.input).group([key.ref for key in node.keys], [*passed(node.keys), *node.calls])


@whole.register
def _(node: Window) -> Relation:
    return windowed(node, whole(node.input))


def windowed(node: Window, partitions: Relation) -> Relation:
    """The operator's result for some whole partitions of its input."""
    return partitions.extend(*node.calls).where(*node.conditions)


@whole.register
def _(node: TopK) -> Relation:
    return whole(node.input).first([key.ordered for key in node.order], node.limit, node.offset)
