"""The checkpoint folder of one streaming query.

A checkpoint only says how far a pipeline has read; each table's own commit says how far it has applied.
So a checkpoint that is lost, damaged or made for other sources is simply replaced by a new generation.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from streamer.checkpoints.files import Files
from streamer.checkpoints.frontier import FORMAT, NewerFormat

_MANIFEST = "streamer.json"


class Start(BaseModel):
    """Where a source's feed is first read.

    Delta refuses to start past the latest version, so a source with nothing new starts at a commit that the
    tables already have.
    """

    source: str
    version: int


class _Manifest(BaseModel):
    format: int
    starts: list[Start]


class Generation:
    def __init__(self, files: Files, location: str, starts: Sequence[Start]) -> None:
        self._files = files
        self.location = location
        self.name = location.rpartition("/")[2]
        self.starts = list(starts)

    @classmethod
    def resume(cls, files: Files, folder: str) -> Generation | None:
        """A pipeline's newest generation, if it has one that can be read."""
        for name in reversed(files.children(folder)):
            location = f"{folder}/{name}"
            if files.exists(f"{location}/{_MANIFEST}"):
                try:
                    found = json.loads("".join(files.lines(f"{location}/{_MANIFEST}")))
                    if found["format"] > FORMAT:
                        raise NewerFormat(f"The checkpoint {location}", found["format"])
                    return cls(files, location, _Manifest.model_validate(found).starts)
                except (ValueError, KeyError, TypeError):
                    return None
        return None

    @classmethod
    def begin(cls, files: Files, folder: str, starts: Sequence[Start]) -> Generation:
        """A new generation, in place of all earlier ones."""
        earlier = files.children(folder)
        number = max((int(name) for name in earlier if name.isdigit()), default=0) + 1
        location = f"{folder}/{number:06}"
        files.write(f"{location}/{_MANIFEST}", _Manifest(format=FORMAT, starts=list(starts)).model_dump_json())
        for name in earlier:
            files.delete(f"{folder}/{name}")
        return cls(files, location, starts)

    def read_through(self, batch: int) -> dict[str, int]:
        """The last version of each source that a batch has read."""
        cut = {start.source: start.version - 1 for start in self.starts}
        for offset in offsets(self._files, self.location, batch):
            # A batch holds whole commits. An index of -1 points before a commit, and any other at its end.
            cut[offset["reservoirId"]] = offset["reservoirVersion"] - (offset["index"] < 0)
        return cut


def offsets(files: Files, checkpoint: str, batch: int) -> list[dict[str, Any]]:
    """Where a batch of a streaming query ends, in each source that has had anything."""
    # Two lines of header, then one for each source. The log's second version begins each with the source's name.
    lines = list(files.lines(f"{checkpoint}/offsets/{batch}"))[2:]
    return [json.loads(line[line.index("{") :]) for line in lines if "{" in line]
