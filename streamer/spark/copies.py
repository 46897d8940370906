"""The home's own copy of what users have defined, from which a catalog can be made again.

Each table's folder has a label with its definition. The folder `definitions` has all the rest.
"""

from __future__ import annotations

import hashlib
import json
import logging
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from streamer.catalog import lineage
from streamer.catalog.controls import Control
from streamer.catalog.home import Home
from streamer.catalog.lineage import CopyName
from streamer.catalog.records import Binding, Definition, Publication, Source, StreamTable
from streamer.catalog.store import Catalog, names_without_secrets
from streamer.checkpoints.files import Files
from streamer.checkpoints.frontier import FORMAT, NewerFormat
from streamer.errors import DefinitionError, SetupError, newer_format
from streamer.spark import failures

logger = logging.getLogger("streamer")

# VACUUM passes over a name that starts with an underscore.
LABEL = "_streamer_"

M = TypeVar("M", bound=BaseModel)


class Label(BaseModel):
    """The file in a table's folder that says which table it holds, and which home owns it."""

    format: int = FORMAT
    home: str
    uid: str
    name: str
    definition: Definition
    binding: Binding


class Copy(BaseModel):
    """A file in `definitions`: where the tables are, and all else that users have defined."""

    format: int = FORMAT
    tables: dict[str, tuple[str, str]] = {}
    """By uid: the location, and a hash of the label that was written there."""
    names: list[tuple[str, str, dict[str, Any]]] = []
    sources: list[Source] = []
    controls: list[Control] = []
    publications: list[Publication] = []


def label_of(home: Home, location: str, uid: str) -> str:
    return f"{home.resolved(location)}/{LABEL}{uid}"


class Copies:
    """Keeps the labels and the copy up with the catalog, and notices a catalog or a folder of another home."""

    def __init__(self, files: Files, home: Home, catalog: Catalog) -> None:
        self._files = files
        self._home = home
        self._catalog = catalog
        self._folder = home.location(lineage.FOLDER)
        self._revision = 0
        self._is_checked = False
        self._owned: set[str] = set()

    def names(self) -> list[CopyName]:
        return lineage.copies_among(self._files.children(self._folder))

    def check(self) -> None:
        """Refuse a home of a later release, and a catalog that would lose some of the home's tables."""
        if self._is_checked and self._catalog.revision() >= self._revision:
            return
        self._is_checked = False
        with failures.translating(SetupError):
            self.latest()
            if doubt := lineage.doubt(self._catalog, self.names):
                raise doubt
            self._check_root()
        self._is_checked = True

    def _check_root(self) -> None:
        """A copy of a home must not share a catalog with the original. A home that was moved keeps its own."""
        root, known = self._home.root, self._catalog.header().home
        if known == root:
            return
        if known and not self._home.portable(f"file:{self._catalog.title}").startswith("./") and self._is_home(known):
            message = (
                f"The catalog {self._catalog.title} is that of {self._home.shown(known)}, of which this is a copy."
            )
            raise SetupError("CATALOG_MISMATCH", message, "Give the copy an empty catalog, and run `streamer repair`.")
        for publication in self._catalog.publications():
            if publication.home is None and known and self._is_home(known):
                self._catalog.put_publication(publication.model_copy(update={"home": known}))
        self._catalog.note_home(root)

    def _is_home(self, root: str) -> bool:
        with suppress(*failures.SPARK_FAILURES):
            return self._files.exists(f"{root}/{lineage.FOLDER}")
        return False

    def latest(self) -> Copy | None:
        """The newest copy that can be read."""
        return next(filter(None, (self.read(f"{self._folder}/{name}", Copy) for name in self.names())), None)

    def other_owner(self, table: StreamTable) -> str | None:
        """The home that this one was copied or moved from, if the two share the table's folder."""
        if table.location.startswith("./") or table.uid in self._owned:
            return None
        label = self.read(label_of(self._home, table.location, table.uid), Label)
        if label and label.home != self._home.root:
            return self._home.shown(label.home)
        self._owned.add(table.uid)
        return None

    def take_over(self, table: StreamTable) -> bool:
        """Claim a table whose home is gone. This takes a user's order, as that home may only be unreachable."""
        label = self.read(file := label_of(self._home, table.location, table.uid), Label)
        if label is None or not self.other_owner(table) or self._is_home(label.home):
            return False
        self._files.write(file, label.model_copy(update={"home": self._home.root}).model_dump_json())
        return True

    def check_owner(self, table: StreamTable) -> None:
        self.check()
        if owner := self.other_owner(table):
            message = f"The folder of {table.name} belongs to the home {owner}, of which this one is a copy."
            hint = "If that home was moved here, run `streamer repair`. If not, drop it here, and make it anew."
            raise DefinitionError("LOCATION_TAKEN", message, hint)

    def read(self, file: str, model: type[M]) -> M | None:
        """None if the file is gone, or was cut short."""
        try:
            found = json.loads("".join(self._files.lines(file)))
            if found["format"] > FORMAT:
                raise newer_format(str(NewerFormat(self._home.shown(file), found["format"])))
            return model.model_validate(found)
        except (ValueError, KeyError, TypeError, *failures.SPARK_FAILURES):
            return None

    def update(self, *, anew: bool = False) -> None:
        """Write a new copy if the catalog has changed. With `anew`, every label is written."""
        if self._catalog.revision() == self._revision and not anew:
            return
        try:
            with self._catalog.locks.holding("copies"):
                header, names = self._catalog.header(), self.names()
                name = CopyName(header.revision, header.identity)
                if lineage.doubt(self._catalog, lambda: names):
                    self._is_checked = False
                # Old copies are deleted last, so while one is left, the newest may be only half written.
                elif anew or names != [name] or not header.is_copied:
                    self._catalog.note_copying(name.revision)
                    self._write(name, (not anew and self.latest()) or Copy())
                    for old in set(names) - {name}:
                        self._files.delete(f"{self._folder}/{old}")
                    if not header.is_copied:
                        self._catalog.note_copied()
                self._revision = header.revision
        except failures.SPARK_FAILURES as error:
            logger.warning("The home's copy of the definitions is behind: %s", failures.describe(error))

    def _write(self, name: CopyName, old: Copy) -> None:
        world = self._catalog.world()
        copy = Copy(
            names=names_without_secrets(self._catalog),
            sources=list(world.sources),
            controls=list(world.controls),
            publications=self._catalog.publications(),
        )
        for uid, table in world.graph.tables.items():
            label = Label(
                home=self._home.root, uid=uid, name=table.name, definition=table.definition, binding=table.binding
            )
            text = label.model_dump_json()
            # A folder that was lost and rebuilt has no label. Its new Delta id changes the hash, so it gets one.
            copy.tables[uid] = table.location, hashlib.sha256(f"{text}{table.delta_id}".encode()).hexdigest()[:16]
            file = label_of(self._home, table.location, uid)
            # In a folder that the user chose, the label is also what says that Streamer may delete it.
            if old.tables.get(uid) != copy.tables[uid] and (
                table.definition.options.location is None or (self._files.exists(file) and not self.other_owner(table))
            ):
                self._files.write(file, text)
        self._files.write(f"{self._folder}/{name}", copy.model_dump_json())
