"""Make one projection of two, and none of one that changes nothing.

SELECT y + 1 FROM (SELECT x * 2 AS y FROM t)  ->  SELECT x * 2 + 1 FROM t
"""

from __future__ import annotations

from collections import Counter

from sqlglot import exp

from streamer.operators.expressions import substitute
from streamer.operators.tree import Node, Project
from streamer.operators.tree.traversal import transform


def merge_projections(root: Node) -> Node:
    return transform(root, lambda node: _drop_identity(merged(node)))


def merged(node: Node) -> Node:
    if not (isinstance(node, Project) and isinstance(node.input, Project)):
        return node
    uses = Counter(column.name for _, value in node.items for column in value.find_all(exp.Column))
    # Copying a computed column into several places could double the tree at every level.
    if any(uses[column.name] > 1 and not isinstance(value, exp.Column) for column, value in node.input.items):
        return node
    items = tuple((column, substitute(value, node.input.items)) for column, value in node.items)
    return merged(Project(node.input.input, items))


def _drop_identity(node: Node) -> Node:
    # Two readers of one CTE must stay two nodes, even when neither has a column left.
    if isinstance(node, Project) and node.columns and node.columns == node.input.columns:
        return node.input if all(value == column.ref for column, value in node.items) else node
    return node
