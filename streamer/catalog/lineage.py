"""Whether a catalog belongs to its home, and is not older than it.

A home keeps copies of the catalog's definitions. Their file names hold the catalog's identity and revision, so the
check needs only a listing, and no Spark.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streamer.catalog.home import Home
from streamer.catalog.store import Catalog
from streamer.errors import SetupError

FOLDER = "definitions"

_HINT = "If it is the right catalog, run `streamer repair`. If not, set STREAMER_CATALOG."


class CopyName(NamedTuple):
    revision: int
    identity: str

    def __str__(self) -> str:
        return f"{self.revision:012}-{self.identity}.json"


def copies_among(files: Iterable[str]) -> list[CopyName]:
    """Newest first."""
    found = (re.fullmatch(r"(\d+)-(\w+)\.json", name) for name in files)
    return sorted((CopyName(int(match[1]), match[2]) for match in found if match), reverse=True)


def local_copies(home: Home) -> list[CopyName]:
    return copies_among(file.name for file in (home.local.glob(f"{FOLDER}/*") if home.local else ()))


def doubt(catalog: Catalog, copies: Callable[[], list[CopyName]]) -> SetupError | None:
    """The error to raise if the catalog does not match the home's copies."""
    # Another process may be writing a copy. It raises `copied` before that, and sets `is_copied` after its first.
    # So `is_copied` is read before the listing, and `copied` after it.
    was_copied, found, header = catalog.header().is_copied, copies(), catalog.header()
    if not found:
        why = "has been used with another home, or this one has lost its definitions" if was_copied else None
    elif found[0].identity != header.identity:
        why = "is not the one that this home was made with"
    else:
        why = "is older than its home" if found[0].revision > header.copied else None
    return SetupError("CATALOG_MISMATCH", f"The catalog {catalog.title} {why}.", _HINT) if why else None
