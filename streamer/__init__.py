"""Stream tables for Spark: Delta tables defined by a SQL query, and kept fresh from their sources' changes."""

import gc

# These imports make many objects and no garbage. Looking for some would take a fifth of a quick command's time.
_was_collecting = gc.isenabled()
gc.disable()
try:
    from streamer.api import Streamer
    from streamer.checkpoints.frontier import Frontier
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
    from streamer.models.definitions.options import TableOptions
    from streamer.models.definitions.settings import Settings
finally:
    if _was_collecting:
        gc.enable()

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
