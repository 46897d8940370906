"""Finding the stored table of each stage of a query, whichever release or plan made it.

A stage takes over a table that holds what it needs, under the names that the table's columns have. Any other stage gets
a new folder, beside the state that it will replace.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from streamer.checkpoints.delta import Head
from streamer.checkpoints.delta.columns import types_of
from streamer.checkpoints.frontier import Frontier
from streamer.operators.rewrites import FIRST_REWRITES, Rewrite
from streamer.operators.stages import Stage
from streamer.queries.compilation import CompiledQuery

_Named = Callable[[Sequence[str]], Stage]


@dataclass(frozen=True)
class Stored:
    """An existing table that a stage may take over."""

    location: str
    head: Head
    frontier: Frontier


@dataclass(frozen=True)
class Placed:
    """The query under its stored names, and the location of each of its stages."""

    query: CompiledQuery
    locations: dict[Stage, str]


def place(query: CompiledQuery, location: str, state_folder: str, stored: Sequence[Stored]) -> Placed:
    """`location` is the stream table's, and `stored` has it and its internal tables, as far as they exist."""
    search = _Search(query, location, stored)
    found = search.as_planned()
    if query.is_differential and len(found) < len(query.stages) and stored:
        if any(table.frontier.fit is None for table in stored):
            _, first = search.renamed(FIRST_REWRITES)
            layouts = {table.frontier.definition: stage.layout for stage, table in first.items()}
            search = _Search(replace(query, first_layouts=layouts), location, stored)
        query, found = search.renamed()
    # A folder whose name starts with an underscore is hidden from Spark.
    new = {stage: f"{state_folder}/{stage.name.lstrip('_')}" for stage in query.stages} | {query.stages[-1]: location}
    return Placed(query, new | {stage: table.location for stage, table in found.items()})


class _Search:
    def __init__(self, query: CompiledQuery, location: str, stored: Sequence[Stored]) -> None:
        self._query = query
        self._location = location
        self._stored = stored

    def as_planned(self) -> dict[Stage, Stored]:
        found: dict[Stage, Stored] = {}
        for stage in self._query.stages:
            self._choose(found, stage)
        return found

    def renamed(self, rewrites: Sequence[Rewrite] | None = None) -> tuple[CompiledQuery, dict[Stage, Stored]]:
        assert self._query.program is not None
        found: dict[Stage, Stored] = {}
        program = self._query.program.named(lambda stage, named: self._choose(found, stage, named), rewrites)
        return replace(self._query, program=program), found

    def _choose(self, found: dict[Stage, Stored], stage: Stage, named: _Named | None = None) -> Stage:
        shown = len(stage.strategy.layout.visible) if stage.is_result else 0
        options = [
            (table, named(table.head.schema.names) if named and table.head.schema.names != stage.names else stage)
            for table in self._stored
            if (table.location == self._location) == stage.is_result
            and all(table is not taken for taken in found.values())
            and table.head.schema.names[:shown] == stage.names[:shown]
            and types_of(table.head.schema) == stage.stored_types
            and _stems(table.head.schema.names) == _stems(stage.names)
        ]
        options = [(table, each) for table, each in options if each.names == table.head.schema.names]
        kept = [(table, each) for table, each in options if self._query.keeps(table.frontier, each)]
        exact = [
            (table, each)
            for table, each in kept
            if not table.frontier.fit or table.frontier.fit == self._query.fit(each)
        ]
        if len(chosen := exact or kept) == 1:
            found[chosen[0][1]] = chosen[0][0]
            return chosen[0][1]
        # Where the user's table can keep its columns, only the rows that differ are written.
        is_relaid = stage.is_result and options and self._query.is_query_of(options[0][0].frontier)
        return options[0][1] if is_relaid else stage


def _stems(names: Sequence[str]) -> list[str]:
    """Without the numbers that the planner gives out in turn."""
    return [re.sub(r"__[a-z]?\d+", "", name) for name in names]
