"""The one way in which Streamer reads and writes Delta tables.

| What | How |
|---|---|
| The latest version | `DeltaTable.head` |
| A range of changes | `Version.changes`, and `Version.read_changes` for their rows |
| The rows of some keys | `Version.as_input.within`, or `Version.seeker` to learn the cost first |
| A commit with its frontier | `DeltaTable.write`, and `DeltaTable.position` to find the frontier again |

Other packages import only these names, `columns` and `tuning`. None of them gives out an object of Delta's own.
"""

from streamer.checkpoints.delta.direct.audit import COUNTS as AUDIT_COUNTS
from streamer.checkpoints.delta.direct.commits import LostRace, Position
from streamer.checkpoints.delta.direct.entries import ROW_BYTES
from streamer.checkpoints.delta.direct.feed import Changes
from streamer.checkpoints.delta.direct.log import CHANGE_FEED, COLUMN_MAPPING, Head
from streamer.checkpoints.delta.direct.scans import MOST_PLAIN_FILES
from streamer.checkpoints.delta.direct.seeking import Seeker, cost_of_keys
from streamer.checkpoints.delta.direct.statistics import MENDED
from streamer.checkpoints.delta.direct.writes import Write, feed_of
from streamer.checkpoints.delta.inputs import Table
from streamer.checkpoints.delta.storing import Storing
from streamer.checkpoints.delta.table import VACUUM_EVERY, DeltaTable, read_table
from streamer.checkpoints.delta.versions import Version

__all__ = [
    "AUDIT_COUNTS",
    "CHANGE_FEED",
    "COLUMN_MAPPING",
    "MENDED",
    "MOST_PLAIN_FILES",
    "ROW_BYTES",
    "VACUUM_EVERY",
    "Changes",
    "DeltaTable",
    "Head",
    "LostRace",
    "Position",
    "Seeker",
    "Storing",
    "Table",
    "Version",
    "Write",
    "cost_of_keys",
    "feed_of",
    "read_table",
]
