"""Passes that keep a tree's meaning and make its delta cheaper."""

from collections.abc import Callable

from operators.rewrites.merge_projections import merge_projections
from operators.rewrites.prune_columns import prune_columns
from operators.rewrites.push_filters import push_filters
from operators.tree import Node

REWRITES: tuple[Callable[[Node], Node], ...] = (prune_columns, push_filters, merge_projections, prune_columns)

__all__ = ["REWRITES"]
