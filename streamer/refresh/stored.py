"""The Delta tables that hold a stream table: its own, and one for each earlier stage of its query."""

from __future__ import annotations

from dataclasses import dataclass

from streamer.catalog.records import StreamTable
from streamer.checkpoints.delta.commits import Position, recover
from streamer.checkpoints.delta.direct.log import Head
from streamer.checkpoints.frontier import Frontier
from streamer.operators.stages import Stage
from streamer.queries.compilation import CompiledQuery
from streamer.refresh.placing import Placed, Stored, place
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


@dataclass(frozen=True)
class Standing:
    """Where a stored table stands. `frontier` is that of its last commit, or a later one at which it also holds."""

    head: Head | None
    position: Position
    frontier: Frontier | None


class Storage:
    def __init__(self) -> None:
        self._positions: dict[str, tuple[object, Position]] = {}
        self._placed: dict[str, tuple[CompiledQuery, Placed]] = {}

    @staticmethod
    def app_id(table: StreamTable) -> str:
        return f"streamer-{table.uid}"

    @staticmethod
    def state_folder(table: StreamTable) -> str:
        return f"./state/{table.uid}"

    def placed(self, table: StreamTable, query: CompiledQuery, heads: Heads) -> Placed:
        """The search is repeated only for another query, or if some stage's table is not as it was found."""
        known, found = self._placed.get(table.uid, (None, None))
        if found is None or known is not query or not all(_has(heads, *each) for each in found.locations.items()):
            folder, workspace = self.state_folder(table), heads.workspace
            names = workspace.files.children(workspace.home.resolved(folder)) if len(query.stages) > 1 else []
            standings = {
                location: self.standing(table, location, heads)
                for location in (table.location, *(f"{folder}/{name}" for name in names if name.startswith("st_")))
            }
            stored = [Stored(at, own.head, own.frontier) for at, own in standings.items() if own.head and own.frontier]
            self._placed[table.uid] = query, (found := place(query, table.location, folder, stored))
        return found

    def standing(self, table: StreamTable, location: str, heads: Heads) -> Standing:
        head = heads.find(location)
        if head is None:
            return Standing(None, Position(-1, 0, None), None)
        log, (seen, position) = heads.workspace.log(location), self._positions.get(location, (None, None))
        latest = head.id, head.version, log.fingerprint(head.version)
        if position is None or seen != latest:
            position = recover(log, head, self.app_id(table))
            self._positions[location] = latest, position
        committed, noted = position.frontier, heads.workspace.catalog.note(head.id)
        holds = (
            committed
            and noted
            and (noted.sequence, noted.definition) == (committed.sequence, committed.definition)
            # A table that came back from a backup uses its sequence numbers again.
            and noted.evaluated_at >= committed.evaluated_at
        )
        return Standing(head, position, noted if holds else committed)

    def drop_unused_state(self, workspace: Workspace, table: StreamTable, placed: Placed) -> None:
        folder = workspace.home.resolved(self.state_folder(table))
        used = {location.rpartition("/")[2] for location in placed.locations.values()}
        for name in set(workspace.files.children(folder)) - used:
            workspace.delete(f"{folder}/{name}")


def _has(heads: Heads, stage: Stage, location: str) -> bool:
    head = heads.find(location)
    return head is not None and head.schema.names == stage.names
