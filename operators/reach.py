"""Estimates how much of a stage's work a change affects, assuming that a join's rows have equally many partners."""

from __future__ import annotations

from collections.abc import Mapping

from streamer.operators.tree import InnerJoin, Node, OuterJoin, Scan, Union
from streamer.operators.tree.traversal import scans, walk


def reached(root: Node, shares: Mapping[str, float], sizes: Mapping[str, int]) -> float:
    """The affected fraction, from 0 to 1.

    `shares` has the fraction of each source's rows that were deleted or updated, and `sizes` each source's bytes. A
    table with a fixed row limit, such as a grand total, counts as unchanged: it is mostly just compared with.
    """
    found: dict[Node, float] = {}
    for node in walk(root):
        of_inputs = [found[child] for child in node.inputs]
        if isinstance(node, Scan):
            found[node] = 0 if node.max_rows is not None else shares.get(node.source, 0)
        elif isinstance(node, Union):
            weights = [sum(sizes.get(scan.source, 0) for scan in scans(child)) for child in node.inputs]
            found[node] = sum(a * b for a, b in zip(of_inputs, weights, strict=True)) / max(1, sum(weights))
        else:
            found[node] = min(1, sum(of_inputs if isinstance(node, (InnerJoin, OuterJoin)) else of_inputs[:1]))
    return found[root]
