"""A dbt connection to a home."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from dbt.adapters.contracts.connection import Connection, ConnectionState, Credentials
from dbt.adapters.spark import session
from dbt.adapters.spark.connections import SparkConnectionManager
from dbt_common.exceptions import DbtRuntimeError

from streamer import Streamer, StreamerError
from streamer.api.declaring import DeclaringStreamer
from streamer.spark import failures
from streamer.sql_text import literal

_OPEN: dict[tuple[str | None, ...], DeclaringStreamer] = {}
_OPENING = threading.Lock()


@dataclass
class StreamerCredentials(Credentials):
    """The arguments of `Streamer`, and the database that models go to."""

    database: str | None = None  # type: ignore[assignment]
    schema: str = "default"
    home: str | None = None
    catalog: str | None = None
    project: str | None = None

    @property
    def type(self) -> str:
        return "streamer"

    @property
    def unique_field(self) -> str:
        return self.home or ""

    def _connection_keys(self) -> tuple[str, ...]:
        return "home", "project", "schema"

    def open(self) -> DeclaringStreamer:
        """The `Streamer` for these arguments, which all of dbt's threads share."""
        with _OPENING, reported():
            if (key := (self.home, self.catalog, self.project)) not in _OPEN:
                _OPEN[key] = DeclaringStreamer(home=self.home, catalog=self.catalog, project=self.project)
            return _OPEN[key]


@contextmanager
def reported() -> Iterator[None]:
    """Raise Streamer's and Spark's errors as dbt's, which it prints without a stack trace."""
    try:
        with failures.translating():
            yield
    except StreamerError as error:
        raise DbtRuntimeError(str(error)) from error


class _Cursor(session.Cursor):
    def __init__(self, streamer: Streamer) -> None:
        super().__init__()
        self._streamer = streamer

    def execute(self, sql: str, *parameters: Any) -> None:
        with reported():
            self._df = self._streamer.sql(sql % parameters if parameters else sql)


class _Handle(session.Connection):
    def __init__(self, streamer: Streamer) -> None:
        super().__init__()
        self._streamer = streamer

    def cursor(self) -> session.Cursor:
        return _Cursor(self._streamer)


class _Wrapper(session.SessionConnectionWrapper):
    @classmethod
    def _fix_binding(cls, value: Any) -> Any:
        """A seed's values. dbt-spark would put text between quotes as it is, and make floats of all numbers."""
        if isinstance(value, Decimal) and value.is_finite() and value == int(value):
            value = int(value)
        return "NULL" if value is None else literal(str(value))


class StreamerConnectionManager(SparkConnectionManager):
    TYPE = "streamer"

    @classmethod
    def open(cls, connection: Connection) -> Connection:
        if connection.state != ConnectionState.OPEN:
            assert isinstance(connection.credentials, StreamerCredentials)
            connection.handle = _Wrapper(_Handle(connection.credentials.open()))
            connection.state = ConnectionState.OPEN
        return connection
