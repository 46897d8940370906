"""Stream tables for Spark: Delta tables defined by a SQL query, and kept fresh from their sources' changes."""

from streamer import shadowing  # noqa: F401  (it must run before the imports that it guards)

# isort: split
from checkpoints.frontier import Frontier
from streamer.api import Streamer
from streamer.errors import (
    DefinitionError,
    NotFoundError,
    QueryError,
    RefreshError,
    SetupError,
    SourceError,
    StreamerError,
)
from streamer.models import (
    Explanation,
    PublicationStatus,
    RefreshRecord,
    RefreshResult,
    SourceStatus,
    TableStatus,
    Validation,
    Verification,
)
from streamer.options import TableOptions
from streamer.settings import Settings

__all__ = [
    "DefinitionError",
    "Explanation",
    "Frontier",
    "NotFoundError",
    "PublicationStatus",
    "QueryError",
    "RefreshError",
    "RefreshRecord",
    "RefreshResult",
    "Settings",
    "SetupError",
    "SourceError",
    "SourceStatus",
    "Streamer",
    "StreamerError",
    "TableOptions",
    "TableStatus",
    "Validation",
    "Verification",
]
