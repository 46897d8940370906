"""Keeping the names of tables, views and functions from one process to the next.

Spark's in-memory catalog ends with its process, so the home's catalog keeps a copy of its entries. A metastore, or a
catalog other than the session's, keeps its own names and is simply told in SQL.
"""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

from pyspark.sql import SparkSession

from streamer.catalog.home import Home
from streamer.catalog.store import Catalog
from streamer.cdc import secrets
from streamer.cdc.faults import Fault
from streamer.errors import DefinitionError
from streamer.models.definitions.names import SESSION_CATALOG, TableName
from streamer.spark.metastore import Entry, Key, Metastore, delta_entry
from streamer.sql_text import literal

# An entry that the user made outside Streamer, and that a stream table reads.
_BORROWED = "borrowed"
# For each in-memory catalog of this process: the names that some home put there, and the home that did so last.
_PUT_BY_A_HOME: dict[int, set[Key]] = {}
_LAST_HOME: dict[int, str] = {}
_LOCK = threading.RLock()


class Registry:
    """Registers names in Spark's catalog, saves them in the home's, and restores them in a new session."""

    def __init__(self, spark: SparkSession, home: Home, catalog: Catalog, *, is_user_session: bool) -> None:
        self.metastore = Metastore(spark)
        self._spark = spark
        self._home = home
        self._catalog = catalog
        self._is_user_session = is_user_session
        self._revision = -1
        self._restored: dict[Key, Entry] = {}
        self._put = _PUT_BY_A_HOME.setdefault(self.metastore.identity, set())

    def restore(self) -> None:
        """Bring the session's catalog up to date with the home's."""
        # A long CREATE TABLE AS holds the lock, and refreshes must go on beside it.
        if self.metastore.is_durable or (self._is_last_home and self._catalog.revision() == self._revision):
            return
        with _LOCK:
            revision, is_current = self._catalog.revision(), self._is_last_home
            saved = self._catalog.spark_names()
            for key in self._restored.keys() - saved.keys():
                self.metastore.remove(key)
            for key, entry in sorted(saved.items()):
                if not (is_current and self._restored.get(key) == entry):
                    self._restore(key, entry)
            self._restored, self._revision = saved, revision
            _LAST_HOME[self.metastore.identity] = self._home.root

    @property
    def _is_last_home(self) -> bool:
        return _LAST_HOME.get(self.metastore.identity) == self._home.root

    def _restore(self, key: Key, saved: Entry) -> None:
        # A program that brings its own session also registers its own tables.
        if saved.get(_BORROWED) and self._is_user_session:
            return
        entry: Entry = {**saved, "location": saved.get("location") and self._home.resolved(saved["location"])}
        # Without its secret, a table fails only when it is read.
        with suppress(Fault):
            if "options" in saved:
                entry["options"] = {name: secrets.resolved(value) for name, value in saved["options"].items()}
        present = self.metastore.get(key)
        if present is not None and key not in self._put:
            if key[0] == "table" and any(present.get(part) != entry.get(part) for part in ("location", "view")):
                raise DefinitionError(
                    "NAME_TAKEN",
                    f"The home {self._home.root} has a table {key[1]}, and the session has another by that name.",
                    "Drop or rename the session's table, or use a session of its own for this home.",
                )
            return
        database = ("database", key[1].partition(".")[0])
        if key != database and self.metastore.get(database) is None:
            self.metastore.put(database, {"location": self.database_folder(database[1])})
        self.metastore.put(key, entry)
        self._put.add(key)

    def database_folder(self, database: str) -> str:
        return self._home.location("warehouse", *([] if database == "default" else [f"{database}.db"]))

    def check_free(self, name: TableName) -> None:
        """Refuse a name that is taken, or whose database does not exist."""
        if not self._spark.catalog.databaseExists(name.sql.rpartition(".")[0]):
            hint = f"Run CREATE DATABASE {name.database} first."
            raise DefinitionError("SCHEMA_NOT_FOUND", f"There is no database {name.database}.", hint)
        is_shadowed = name.database == "default" and self._spark.catalog.tableExists(name.table)
        is_in_home = self._catalog.find(str(name)) or self._catalog.find_source(str(name))
        if is_in_home or self._spark.catalog.tableExists(name.sql) or is_shadowed:
            hint = "Choose another name, or drop what has this one."
            raise DefinitionError("NAME_TAKEN", f"There is already a table or a view named {name}.", hint)

    def register(self, name: TableName, location: str) -> None:
        """Give a Delta table a name. Dropping the name leaves the table."""
        if self._is_copied(name):
            self._catalog.put_spark_names({_key(name): delta_entry(self._home.portable(location))})
            self.restore()
        else:
            self._spark.sql(f"CREATE TABLE {name.sql} USING delta LOCATION {literal(location)}")

    def is_named(self, name: TableName, location: str) -> bool:
        """Whether a name means the table at a location."""
        if name.catalog == SESSION_CATALOG:
            return (self.metastore.get(_key(name)) or {}).get("location") == location
        if not self._spark.catalog.tableExists(name.sql):
            return False
        facts = {row[0]: row[1] for row in self._spark.sql(f"DESCRIBE TABLE EXTENDED {name.sql}").collect()}
        found = facts.get("Location", "").rstrip("/").replace("file:///", "file:/")
        return location in (found, unquote(found))

    def name_hash(self, name: str) -> str:
        """A hash of what `table db.name` or `function db.name` stands for. It is the same in every process."""
        kind, _, key = name.partition(" ")
        entry = self._portable(self.metastore.get((kind, key)) or {})
        facts = [entry.get(part) for part in ("location", "view", "class", "resources")]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:8]

    def add_missing(self, entries: Iterable[tuple[str, str, Entry]]) -> None:
        """Add the names from another home that this one lacks. Their databases get folders in this one."""
        with self.recording():
            for kind, name, entry in sorted(entries, key=lambda each: each[:2]):
                if self.metastore.get((kind, name)) is None:
                    moved = {"location": self.database_folder(name)} if kind == "database" else {}
                    self.metastore.put((kind, name), entry | moved)

    def unregister(self, name: TableName, location: str) -> None:
        if self._is_copied(name):
            if self._catalog.spark_names().get(_key(name), {}).get("location") == self._home.portable(location):
                self._catalog.put_spark_names({_key(name): None})
                self.restore()
        elif self.is_named(name, location):
            self._spark.sql(f"DROP TABLE IF EXISTS {name.sql}")

    def borrow(self, names: Iterable[str]) -> None:
        """Remember tables that were made outside Streamer, so that the command line can find them too."""
        if self.metastore.is_durable:
            return
        saved = self._catalog.spark_names()
        entries: dict[Key, Entry] = {}
        for key in (("table", name) for name in names):
            if (key not in saved or saved[key].get(_BORROWED)) and (found := self.metastore.get(key)):
                kind = found["type"].replace("MANAGED", "EXTERNAL")
                entries[key] = {**self._portable(found), "type": kind, _BORROWED: True}
                if "options" in found:
                    entries[key]["options"] = secrets.without_plain(found["options"])
        self._catalog.put_spark_names({key: entry for key, entry in entries.items() if saved.get(key) != entry})

    @contextmanager
    def recording(self, statement: str = "") -> Iterator[None]:
        """Save what a statement does to the session's catalog. The tables that it makes go under the home.

        Spark replaces the statement's references to secrets with their values. What is saved has the references.
        """
        if self.metastore.is_durable:
            yield
            return
        with _LOCK:
            self.restore()
            before = self.metastore.entries()
            with self._warehouse_in_home():
                yield
            after = self.metastore.entries()
            changed = {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
            for key in changed & after.keys():
                if options := after[key].get("options"):
                    referred = {name: secrets.hidden(value, [statement]) for name, value in options.items()}
                    after[key] = {**after[key], "options": referred | secrets.without_plain(options)}
                    self._refuse_secrets(key, after[key], before.get(key))
                self._put.add(key)
                if key[0] == "database" and key not in before and after[key]["location"] == self._default_folder(key):
                    after[key] = {**after[key], "location": self.database_folder(key[1])}
                    self.metastore.put(key, after[key])
            self._catalog.put_spark_names(
                {key: self._portable(after[key]) if key in after else None for key in changed}
            )
            self._restored = self._catalog.spark_names()

    def _refuse_secrets(self, key: Key, entry: Entry, old: Entry | None) -> None:
        """Undo a change that would save a secret in plain text. An unchanged option keeps its saved form."""
        was = (old or {}).get("options", {})
        saved = self._catalog.spark_names().get(key, {}).get("options", {})
        entry["options"] |= {n: v for n, v in saved.items() if n in was and was[n] == entry["options"].get(n)}
        try:
            secrets.refuse_plain({name: value for name, value in entry["options"].items() if saved.get(name) != value})
        except Fault as fault:
            self.metastore.remove(key)
            if old:
                self.metastore.put(key, old)
            raise DefinitionError(fault.code, fault.message, "Write '${env:NAME}' in its place.") from None

    def _default_folder(self, database: Key) -> str:
        return f"{self._spark.conf.get('spark.sql.warehouse.dir')}/{database[1]}.db"

    @contextmanager
    def _warehouse_in_home(self) -> Iterator[None]:
        key = ("database", "default")
        original = self.metastore.get(key) or {}
        self.metastore.put(key, {**original, "location": self.database_folder("default")})
        try:
            yield
        finally:
            self.metastore.put(key, original)

    def _portable(self, entry: Entry) -> Entry:
        return {**entry, "location": self._home.portable(entry["location"])} if entry.get("location") else entry

    def _is_copied(self, name: TableName) -> bool:
        return name.catalog == SESSION_CATALOG and not self.metastore.is_durable


def _key(name: TableName) -> Key:
    return "table", f"{name.database}.{name.table}"
