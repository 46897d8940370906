"""The latest versions of the Delta tables, as one piece of work sees them."""

from __future__ import annotations

from streamer.checkpoints.delta import Head, Version
from streamer.errors import SourceError
from streamer.spark.session import WorkSession


class Heads:
    """The latest version of each table, looked up once, so that one piece of work sees one state of the world."""

    def __init__(self, session: WorkSession) -> None:
        self._home, self._files, self.delta = session.home, session.files, session.delta
        self._found: dict[str, Head | None] = {}

    def find(self, location: str) -> Head | None:
        location = self._home.resolved(location)
        if location not in self._found:
            self._found[location] = self.delta(location).head()
        return self._found[location]

    def of(self, location: str) -> Head:
        if (head := self.find(location)) is None:
            message = f"There is no Delta table at {self._home.resolved(location)}."
            raise SourceError("NOT_A_DELTA_TABLE", message, "Give the folder that holds _delta_log.")
        return head

    def version(self, location: str, number: int | None = None, title: str = "") -> Version:
        """A version of a table: the latest, unless a number is given. `title` names the table in errors."""
        return self.delta(location).at(self.of(location), number, title)

    def folders_in(self, location: str) -> list[str]:
        return self._files.children(self._home.resolved(location))

    def reload(self, location: str) -> Head:
        self._found.pop(self._home.resolved(location), None)
        return self.of(location)
