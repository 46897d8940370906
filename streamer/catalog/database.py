"""Opening the catalog's database, and bringing it to this release's format."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.exc import SQLAlchemyError

from streamer.catalog import schema
from streamer.errors import SetupError


def catalog_file(url: str) -> Path:
    try:
        parsed = sa.make_url(url)
    except SQLAlchemyError as error:
        raise SetupError("INVALID_CATALOG", "The catalog's URL cannot be read.", _HINT) from error
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise SetupError("INVALID_CATALOG", "The catalog must be a SQLite file.", _HINT)
    return Path(str(parsed.database)).absolute()


_HINT = "Give a URL such as sqlite:////var/streamer/catalog.db."


class Database:
    def __init__(self, file: Path) -> None:
        self._engine = open_database(file)

    def rows(self, query: sa.Select[Any]) -> list[dict[str, Any]]:
        with self._engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def write(self, *statements: sa.Executable) -> None:
        """All of them or none."""
        with self._engine.begin() as connection:
            for statement in statements:
                connection.execute(statement)


def open_database(file: Path) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(file))
    engine = sa.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)

    # Python's driver would leave DDL outside any transaction, and a killed migration half done.
    @sa.event.listens_for(engine, "connect")
    def _no_implicit_transactions(connection: Any, _: Any) -> None:
        connection.isolation_level = None

    @sa.event.listens_for(engine, "begin")
    def _begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    try:
        if _format(engine) < schema.FORMAT:
            with FileLock(file.with_suffix(".migration.lock")):
                _migrate(engine)
    except (SQLAlchemyError, OSError) as error:
        cause = getattr(error, "orig", error)
        message = f"The catalog {file} cannot be opened: {cause}."
        raise SetupError(
            "CATALOG_UNREADABLE", message, "Check its permissions, or restore it from a backup."
        ) from error
    return engine


def _format(engine: sa.Engine) -> int:
    with engine.connect() as connection:
        if not sa.inspect(connection).has_table(schema.header.name):
            return 0
        found: int = connection.execute(sa.select(schema.header.c.format)).scalar_one()
    if found > schema.FORMAT:
        message = f"The catalog has format {found}, and this release reads up to format {schema.FORMAT}."
        raise SetupError("NEWER_FORMAT", message, "Upgrade spark-streamer.")
    return found


def _migrate(engine: sa.Engine) -> None:
    # Alembic takes longer to import than a command that only reads the catalog takes to run.
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
