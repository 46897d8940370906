"""One state of the tables, for one piece of work."""

from __future__ import annotations

from streamer.checkpoints.delta.direct.log import Head
from streamer.errors import SourceError
from streamer.spark.workspace import Workspace


class Heads:
    """The latest version of each table, looked up once, so that one piece of work sees one state of the world."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._found: dict[str, Head | None] = {}

    def find(self, location: str) -> Head | None:
        location = self.workspace.home.resolved(location)
        if location not in self._found:
            self._found[location] = self.workspace.log(location).head()
        return self._found[location]

    def of(self, location: str) -> Head:
        if (head := self.find(location)) is None:
            message = f"There is no Delta table at {self.workspace.home.resolved(location)}."
            raise SourceError("NOT_A_DELTA_TABLE", message, "Give the folder that holds _delta_log.")
        return head

    def reload(self, location: str) -> Head:
        self._found.pop(self.workspace.home.resolved(location), None)
        return self.of(location)
