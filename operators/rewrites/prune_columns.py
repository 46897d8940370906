"""Drop the columns that nothing reads, so that a change to one of them nets to nothing.

SELECT g FROM (SELECT g, x * 2 AS y FROM t)  ->  SELECT g FROM (SELECT g FROM t)
"""

from __future__ import annotations

from collections import defaultdict

from streamer.operators.tree import Node
from streamer.operators.tree.traversal import walk


def prune_columns(root: Node) -> Node:
    nodes = walk(root)
    needed: dict[Node, set[str]] = defaultdict(set, {root: root.names})
    for node in reversed(nodes):
        wanted = node.reads(needed[node])
        for child in node.inputs:
            needed[child] |= wanted & child.names
    pruned: dict[Node, Node] = {}
    for node in nodes:
        pruned[node] = node.narrowed(needed[node]).with_inputs([pruned[child] for child in node.inputs])
    return pruned[root]
