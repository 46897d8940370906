"""The folders that users name: those of sources, and those that they choose for stream tables."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

from streamer.catalog.records import StreamTable
from streamer.errors import DefinitionError
from streamer.spark.copies import label_of
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")

_MANAGED = ("tables", "state", "sources", "checkpoints", "feeds", "warehouse", "logs", "definitions", "monitoring")


def qualified(workspace: Workspace, path: str) -> str:
    """A path or a URI, as Spark and Delta report it."""
    if path.startswith("file:"):
        path = unquote(urlparse(path).path)
    is_uri = re.match(r"[A-Za-z][\w+.-]+:/", path)
    return workspace.files.qualified(path if is_uri else f"file:{Path(path).expanduser().resolve()}")


def stored(workspace: Workspace, path: str) -> str:
    return workspace.home.portable(qualified(workspace, path))


def free(workspace: Workspace, location: str) -> str:
    """A stored location, if a table can have it. The folder is vacuumed and goes with the table, whatever it holds."""
    home, files, folder = workspace.home, workspace.files, workspace.home.resolved(location)
    above = [folder[: slash.start()] for slash in re.finditer(r"(?<![:/])/", folder)]
    if f"{folder}/".startswith(tuple(home.location(name, "") for name in _MANAGED)):
        problem = "is in a folder that Streamer manages"
    elif files.children(folder):
        problem = "is not an empty folder"
    elif table := next((parent for parent in above if files.exists(f"{parent}/_delta_log")), None):
        problem = f"is inside the Delta table {home.shown(table)}"
    else:
        return location
    raise DefinitionError("LOCATION_TAKEN", f"{home.shown(folder)} {problem}.", "Give a new or empty folder.")


def claim(workspace: Workspace, table: StreamTable) -> None:
    workspace.files.write(_marker(workspace, table), "")


def give_up(workspace: Workspace, table: StreamTable) -> None:
    """Delete a table's folder, unless the user has since put it to another use, or another home has it."""
    is_marked = workspace.files.exists(_marker(workspace, table)) and not workspace.copies.other_owner(table)
    if table.definition.options.location is None or is_marked:
        workspace.delete(table.location)
    elif workspace.files.children(workspace.home.resolved(table.location)):
        folder = workspace.home.shown(table.location)
        logger.warning("%s is left as it is: Streamer did not make what it holds for %s.", folder, table.name)


def _marker(workspace: Workspace, table: StreamTable) -> str:
    return label_of(workspace.home, table.location, table.uid)
