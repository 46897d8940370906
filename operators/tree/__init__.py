"""The operator tree: what a query means, apart from how it is maintained.

A CTE that is read twice is one node with two parents, so the tree is in general a graph with no cycle.
"""

from streamer.operators.tree.expand import Expand, Mask
from streamer.operators.tree.nodes import (
    Aggregate,
    BinaryJoin,
    Constant,
    Filter,
    Generate,
    InnerJoin,
    MarkJoin,
    Node,
    OuterJoin,
    Previous,
    Project,
    Recursion,
    Scan,
    SortKey,
    TopK,
    Unary,
    Union,
    Window,
)

__all__ = [
    "Aggregate",
    "BinaryJoin",
    "Constant",
    "Expand",
    "Filter",
    "Generate",
    "InnerJoin",
    "MarkJoin",
    "Mask",
    "Node",
    "OuterJoin",
    "Previous",
    "Project",
    "Recursion",
    "Scan",
    "SortKey",
    "TopK",
    "Unary",
    "Union",
    "Window",
]
