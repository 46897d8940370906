"""The Delta tables that hold a stream table: its own, and one for each earlier stage of its query."""

from __future__ import annotations

from dataclasses import dataclass

from checkpoints.commits import Position, recover
from checkpoints.delta_log import Head
from checkpoints.frontier import Frontier
from operators.stages import Stage
from streamer.catalog.records import StreamTable
from streamer.queries.compilation import CompiledQuery
from streamer.workspace.heads import Heads
from streamer.workspace.sessions import Workspace


@dataclass(frozen=True)
class Standing:
    """Where a stored table stands. `frontier` is that of its last commit, or a later one at which it also holds."""

    head: Head | None
    position: Position
    frontier: Frontier | None


class Storage:
    def __init__(self) -> None:
        self._positions: dict[str, tuple[str, Position]] = {}

    @staticmethod
    def app_id(table: StreamTable) -> str:
        return f"streamer-{table.uid}"

    @staticmethod
    def state_folder(table: StreamTable) -> str:
        return f"./state/{table.uid}"

    def locations(self, table: StreamTable, query: CompiledQuery) -> dict[Stage, str]:
        *internal, last = query.stages
        folder = self.state_folder(table)
        # A folder whose name starts with an underscore is hidden from Spark.
        return {**{stage: f"{folder}/{stage.name.lstrip('_')}" for stage in internal}, last: table.location}

    def standing(self, table: StreamTable, location: str, heads: Heads) -> Standing:
        head = heads.find(location)
        if head is None:
            return Standing(None, Position(-1, 0, None), None)
        known_id, position = self._positions.get(location, ("", None))
        if position is None or (known_id, position.version) != (head.id, head.version):
            position = recover(heads.workspace.log(location), head, self.app_id(table))
            self._positions[location] = head.id, position
        committed, noted = position.frontier, heads.workspace.catalog.note(head.id)
        holds = (
            committed
            and noted
            and (noted.sequence, noted.definition) == (committed.sequence, committed.definition)
            # A table that came back from a backup uses its sequence numbers again.
            and noted.evaluated_at >= committed.evaluated_at
        )
        return Standing(head, position, noted if holds else committed)

    def drop_unused_state(self, workspace: Workspace, table: StreamTable, query: CompiledQuery) -> None:
        folder = workspace.home.resolved(self.state_folder(table))
        used = {location.rpartition("/")[2] for location in self.locations(table, query).values()}
        for name in set(workspace.files.children(folder)) - used:
            workspace.delete(f"{folder}/{name}")
