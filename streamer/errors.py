"""Every error that a user sees: a stable code, what went wrong, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class StreamerError(Exception):
    """The base of all Streamer errors."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint

    def reworded(self, message: str) -> StreamerError:
        """The same error, with a message that also says where it arose."""
        return type(self)(self.code, message, self.hint)

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}\nHint: {self.hint}"


class SetupError(StreamerError):
    """The machine, the Spark session or the home cannot run Streamer."""


class DefinitionError(StreamerError):
    """A name, an option or a statement is not valid."""


class QueryError(StreamerError):
    """A query is not valid, or cannot be maintained in the way that was asked."""


class SourceError(StreamerError):
    """A query reads something that cannot be a source."""


class NotFoundError(StreamerError):
    """No stream table, source, publication or group has this name."""


class RefreshError(StreamerError):
    """A refresh failed. The table keeps its last version."""


KINDS = {kind.__name__: kind for kind in StreamerError.__subclasses__()}


def invalid_option(message: str, hint: str) -> DefinitionError:
    return DefinitionError("INVALID_OPTION", message, hint)


def newer_format(message: str) -> SetupError:
    return SetupError("NEWER_FORMAT", message, "Upgrade spark-streamer.")


def nearest(wrong: object, valid: Iterable[str], otherwise: str | None = None) -> str:
    """A hint. Unless one name is near, it is `otherwise`, or else the whole list."""
    spelled = {name.lower(): name for name in valid}
    found = get_close_matches(str(wrong).lower()[:200], spelled, n=1)
    return f"Did you mean {spelled[found[0]]}?" if found else otherwise or f"Use {', '.join(spelled.values())}."
