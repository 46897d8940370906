"""Opening the catalog's database, and bringing it to this release's format."""

from __future__ import annotations

import logging
import math
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from filelock import FileLock
from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError
from sqlalchemy.sql import visitors

from streamer.catalog import schema
from streamer.errors import SetupError, newer_format

logger = logging.getLogger("streamer")

_HINT = "Give a URL such as postgresql://streamer@db/streamer, or sqlite:////var/streamer/catalog.db."
_POSTGRESQL = "postgresql"
_PRIVATE = 0o600
_DEFERRED_SECONDS = 60
_ONE_WRITER = sa.text("SELECT pg_advisory_xact_lock(hashtext('streamer ' || current_schema()))")

M = TypeVar("M", bound=BaseModel)


def catalog_url(given: str | Path) -> sa.URL:
    if isinstance(given, Path):
        return sa.URL.create("sqlite", database=str(given.absolute()))
    try:
        url = sa.make_url(given.strip())
    except (SQLAlchemyError, ValueError):
        raise SetupError("INVALID_CATALOG", "The catalog's URL cannot be read.", _HINT) from None
    if url.get_backend_name() in (_POSTGRESQL, "postgres"):
        return url.set(drivername=f"{_POSTGRESQL}+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SetupError("INVALID_CATALOG", "The catalog must be in PostgreSQL or in a SQLite file.", _HINT)
    return catalog_url(Path(str(url.database)))


class Database:
    """The connections to a catalog. Writers take turns, in PostgreSQL as in SQLite.

    `guard` may refuse a write, and else gives the time up to which the writer is sure to hold its locks.

    A transaction costs a sync of the disk or a round trip. So what a refresh notes about itself is deferred, and goes
    with the process's next write. A read of a table that it would change commits it first.
    """

    def __init__(self, location: str | Path) -> None:
        url = catalog_url(location)
        self.file = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None
        self.title = str(self.file or sa.URL.create(_POSTGRESQL, None, None, url.host, url.port, url.database))
        self.engine = _sqlite(url) if self.file else _postgresql(url)
        self.guard: Callable[[], float] = lambda: math.inf
        self._deferred: list[tuple[sa.UpdateBase, float]] = []
        """Each with the time up to which it may be committed."""
        self._in_order = threading.Lock()
        try:
            if self.file and not self.file.exists():
                # It holds queries, and errors that quote rows. SQLite gives its journal the same mode.
                self.file.touch(_PRIVATE)
            if self._format() < schema.FORMAT:
                with FileLock(self.file.with_suffix(".migration.lock")) if self.file else nullcontext():
                    self._migrate()
        except (SQLAlchemyError, OSError) as error:
            damaged = "Check its permissions. If it is damaged, move it aside and run `streamer repair`."
            hint = damaged if self.file else "Check the URL, and that the server is up."
            raise SetupError("CATALOG_UNREADABLE", self._failure("opened", error), hint) from error

    @property
    def now(self) -> sa.ColumnElement[float]:
        """Seconds since the epoch by the database's clock, on which all machines agree."""
        on_sqlite = "((julianday('now') - 2440587.5) * 86400)"
        return sa.literal_column(on_sqlite if self.file else "date_part('epoch', clock_timestamp())", sa.Double)

    def rows(self, query: sa.Select[Any], *, sees_deferred: bool = True) -> list[dict[str, Any]]:
        changed = {statement.table for statement, _ in self._deferred} if sees_deferred else None
        if changed and not changed.isdisjoint(visitors.iterate(query)):
            self.flush()
        with self._reporting("read"), self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def read(self, model: type[M], query: sa.Select[Any]) -> list[M]:
        return [model.model_validate(row) for row in self.rows(query)]

    def write(self, *statements: sa.Executable) -> None:
        """In one transaction."""
        self.guard()
        self.write_unguarded(*statements)

    def write_unguarded(self, *statements: sa.Executable) -> None:
        with self._in_order:
            due = [pair for pair in self._deferred if pair[1] >= time.time()]
            if len(due) < len(self._deferred):
                logger.warning("Some notes on refreshes came too late for the catalog, and are left out of it.")
            self._deferred, is_sent = due, False
            try:
                if due or statements:
                    with self._reporting("written"), self._writing() as connection:
                        for statement in [*(deferred for deferred, _ in due), *statements]:
                            connection.execute(statement)
                        is_sent = True
            finally:
                # An earlier failure leaves them for the next write. A commit that fails may have happened all the same.
                self._deferred = [] if is_sent else due

    def defer(self, *statements: sa.UpdateBase) -> None:
        """The caller must hold a lease, or be about to take one, since giving that back is a write."""
        self.defer_unguarded(*statements, until=self.guard())

    def defer_unguarded(self, *statements: sa.UpdateBase, until: float = math.inf) -> None:
        until = min(until, time.time() + _DEFERRED_SECONDS)
        with self._in_order:
            self._deferred = [*self._deferred, *((statement, until) for statement in statements)]

    def flush(self) -> None:
        if self._deferred:
            self.write_unguarded()

    @contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            if self.file is None:
                connection.execute(_ONE_WRITER)
            yield connection

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except DBAPIError as error:
            hint = "Check its disk or its server, and try again. The tables are not harmed."
            raise SetupError("CATALOG_UNAVAILABLE", self._failure(verb, error), hint) from error

    def _failure(self, verb: str, error: Exception) -> str:
        return f"The catalog {self.title} cannot be {verb}: {' '.join(str(getattr(error, 'orig', error)).split())}."

    def _format(self) -> int:
        with self.engine.connect() as connection:
            if not sa.inspect(connection).has_table(schema.header.name):
                return 0
            found: int = connection.execute(sa.select(schema.header.c.format)).scalar_one()
        if found > schema.FORMAT:
            message = f"The catalog has format {found}, and this release reads up to format {schema.FORMAT}."
            raise newer_format(message)
        return found

    def _migrate(self) -> None:
        # Alembic takes longer to import than a command that only reads the catalog takes to run.
        from alembic import command
        from alembic.config import Config

        if self.file and self._format() == 1:
            # Format 1 let everyone read it. A group that can write to it shares the home, and keeps it.
            with suppress(PermissionError):
                mode = self.file.stat().st_mode
                self.file.chmod(mode & (0o660 if mode & stat.S_IWGRP else _PRIVATE))
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self._writing() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _sqlite(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def _prepare(connection: Any, _: Any) -> None:
        # Python's driver would leave DDL outside any transaction, and a killed migration half done.
        connection.isolation_level = None
        # An error's text can quote a row, and must not outlast a purge in a free page.
        connection.execute("PRAGMA secure_delete = ON")

    @sa.event.listens_for(engine, "begin")
    def _begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    timeout = {} if "connect_timeout" in url.query else {"connect_timeout": 10}
    engine = sa.create_engine(url, connect_args=timeout, max_overflow=-1, pool_pre_ping=True)

    @sa.event.listens_for(engine, "connect")
    def _prepare(connection: Any, _: Any) -> None:
        # A process that freezes in the middle of a write must not keep all others from theirs.
        connection.execute("SET idle_in_transaction_session_timeout = '5s'")
        connection.commit()

    return engine
