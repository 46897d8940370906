"""The operator under GROUPING SETS, ROLLUP and CUBE, which lets one GROUP BY compute all the sets.

a  b  x          set  a     b     x
1  2  9    ->     0   1     2     9      ROLLUP (a, b)
                  1   1     NULL  9
                  3   NULL  NULL  9
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from streamer.operators import types
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, Item, call, cast, sql
from streamer.operators.tree.nodes import Generate, Node


@dataclass(frozen=True)
class Mask:
    """A key that some sets leave out. `output` is NULL in those whose number has the bit, and else the source."""

    source: Column
    output: Column
    bit: int


@dataclass(frozen=True, eq=False)
class Expand(Generate):
    """Each row once for each grouping set, beside the set's number and the keys as that set sees them."""

    sets: tuple[int, ...] = ()
    masks: tuple[Mask, ...] = ()

    def __post_init__(self) -> None:
        if not {mask.source.name for mask in self.masks} <= self.input.names:
            raise Unsupported("a grouping set or DISTINCT over an outer query's value is not maintained incrementally")

    @classmethod
    def of(cls, input: Node, number: Column, sets: Sequence[int], masks: Sequence[Mask]) -> Expand:
        generator = call("explode", cast(call("array", *sets), types.array(number.type)))
        return cls(input, generator, (number,), sets=tuple(sets), masks=tuple(masks))

    @property
    def number(self) -> Column:
        return self.outputs[0]

    @property
    def masked(self) -> list[Item]:
        template = "CASE WHEN (n & b) = 0 THEN x END"
        return [(mask.output, sql(template, n=self.number, b=mask.bit, x=mask.source)) for mask in self.masks]

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*super().columns, *(mask.output for mask in self.masks))

    @property
    def label(self) -> str:
        return f"Expand into {len(self.sets)} grouping sets"

    def narrowed(self, needed: Set[str]) -> Node:
        return replace(self, masks=tuple(mask for mask in self.masks if mask.output.name in needed))

    def reads(self, needed: Set[str]) -> set[str]:
        return set(needed) | {mask.source.name for mask in self.masks if mask.output.name in needed}
