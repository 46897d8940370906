"""Passes that keep a tree's meaning and make its delta cheaper, or exact."""

from collections.abc import Callable

from operators.rewrites.merge_projections import merge_projections
from operators.rewrites.prune_columns import prune_columns
from operators.rewrites.push_filters import push_filters
from operators.rewrites.reduce_groups import reduce_groups
from operators.rewrites.spell_collated_keys import spell_collated_keys
from operators.tree import Node

REWRITES: tuple[Callable[[Node], Node], ...] = (
    prune_columns,
    push_filters,
    spell_collated_keys,
    merge_projections,
    prune_columns,
    reduce_groups,
)

__all__ = ["REWRITES"]
