"""The folder that holds everything Streamer makes."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

import platformdirs

from streamer.errors import SetupError

_RELATIVE, _CATALOG = "./", "catalog.db"


class Home:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location)
        if not text.strip():
            raise SetupError("INVALID_HOME", "The home is empty.", "Give a folder or a URI.")
        if text.startswith("file:"):
            text = unquote(urlparse(text).path)
        is_remote = re.match(r"[A-Za-z][\w+.-]+://", text) is not None
        self.local = None if is_remote else Path(text).expanduser().resolve()
        self.root = text.rstrip("/") if self.local is None else f"file:{self.local}"

    def location(self, *parts: str) -> str:
        return "/".join([self.root, *parts])

    def portable(self, location: str) -> str:
        """A location as it is stored: relative if it is inside the home, so that a home can be moved."""
        inside = self.root + "/"
        return _RELATIVE + location.removeprefix(inside) if location.startswith(inside) else location

    def resolved(self, stored: str) -> str:
        return self.location(stored.removeprefix(_RELATIVE)) if stored.startswith(_RELATIVE) else stored

    def shown(self, stored: str) -> str:
        """A location for people and for other Delta readers: a local one is a plain path."""
        return self.resolved(stored).removeprefix("file:")

    @property
    def log(self) -> Path:
        """Where the output of Spark and Ivy goes."""
        return (self.local or cache_folder()) / "logs" / "spark.log"

    @property
    def has_catalog(self) -> bool:
        return self.local is not None and (self.local / _CATALOG).exists()

    def default_catalog(self) -> Path:
        if self.local is None:
            raise SetupError(
                "CATALOG_NEEDED",
                f"The home {self.root} is not on a local disk, so it cannot hold the SQLite catalog.",
                "Give the catalog's URL with catalog= or STREAMER_CATALOG, such as postgresql://streamer@db/streamer.",
            )
        try:
            self.local.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"The home {self.local} cannot be made: {error.strerror}."
            raise SetupError("INVALID_HOME", message, "Give a folder that you can write to.") from error
        return self.local / _CATALOG


def cache_folder() -> Path:
    return Path(os.environ.get("STREAMER_CACHE") or platformdirs.user_cache_dir("streamer")).absolute()
