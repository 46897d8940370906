"""Show a collated group key in a spelling that one of the group's rows still has.

Under a case-insensitive collation, a stored key would stay 'a' after only 'A' is left. So the stored key is hidden, and
the least of the current spellings is shown.
"""

from __future__ import annotations

from dataclasses import replace

from streamer.operators.expressions import Column, Item, cast, passed, sql
from streamer.operators.storage import stored_type
from streamer.operators.tree import Aggregate, Node, Project
from streamer.operators.tree.traversal import transform
from streamer.operators.types import Kind


def spell_collated_keys(root: Node) -> Node:
    return transform(root, _spelled)


def _spelled(node: Node) -> Node:
    if not isinstance(node, Aggregate) or not any(key.type.contains(Kind.COLLATED) for key in node.keys):
        return node
    hidden = {key: key.prefixed("collated") for key in node.keys if key.type.contains(Kind.COLLATED)}
    least = {key: Column(f"spelling_{key.name}", stored_type(key.type)) for key in hidden}
    rows = Project(node.input, (*passed(node.input.columns), *((copy, key.ref) for key, copy in hidden.items())))
    spellings: list[Item] = [(column, sql("min(v)", v=cast(key, column.type))) for key, column in least.items()]
    groups = replace(
        node, input=rows, keys=tuple(hidden.get(key, key) for key in node.keys), calls=(*node.calls, *spellings)
    )
    shown = ((column, cast(least[column], column.type) if column in least else column.ref) for column in node.columns)
    return Project(groups, tuple(shown))
