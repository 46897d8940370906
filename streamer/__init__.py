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
    Alert,
    Change,
    Erasure,
    Explanation,
    HealthCheck,
    PendingChanges,
    PublicationStatus,
    RefreshRecord,
    RefreshResult,
    Repair,
    ServiceStatus,
    Setting,
    SourceStatus,
    TableStatus,
    Validation,
    Verification,
    Versions,
)
from streamer.options import TableOptions
from streamer.settings import Settings

__all__ = [
    "Alert",
    "Change",
    "DefinitionError",
    "Erasure",
    "Explanation",
    "Frontier",
    "HealthCheck",
    "NotFoundError",
    "PendingChanges",
    "PublicationStatus",
    "QueryError",
    "RefreshError",
    "RefreshRecord",
    "RefreshResult",
    "Repair",
    "ServiceStatus",
    "Setting",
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
    "Versions",
]
