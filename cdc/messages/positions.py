"""Where an event stands in its database's log, as three numbers that sort in the order of commits.

PostgreSQL: the LSN of the commit before it, then its own. Its own alone would not do, since transactions interleave.
MySQL: the binary log's number and the offset there, then the row. A compressed transaction has one offset, and counts
rows anew in each statement, so there the row is left out. Debezium's own count of events starts again at a restart.
With neither, all are zero, and Kafka's order holds.
"""

from __future__ import annotations

from collections.abc import Callable

Position = tuple[int, int, int]
NOWHERE: Position = (0, 0, 0)
TYPE = "STRUCT<commit: BIGINT, place: BIGINT, row: BIGINT>"


def of_event(source: Callable[[str], str], *, counts_rows: bool) -> str:
    """`source` gives the SQL of a field of the event's source block."""

    def sequence(part: int) -> str:
        """One of the two numbers in text such as `["7","9"]` or `[null,"9"]`."""
        half = f"substring_index({source('sequence')}, ',', {1 if part == 1 else -1})"
        return f"""try_cast(substring_index(substring_index({half}, '"', 2), '"', -1) AS BIGINT)"""

    lsn = f"coalesce({sequence(2)}, {source('lsn')})"
    binlog = f"shiftleft(try_cast(substring_index({source('file')}, '.', -1) AS BIGINT), 40) + {source('pos')}"
    row = f"coalesce({source('row')}, 0)" if counts_rows else "0"
    # Until its first commit, a connector knows of none before. An event's own LSN then sorts just as well.
    parts = f"coalesce({sequence(1)}, {lsn}, 0)", f"coalesce({lsn}, {binlog}, 0)", row
    return f"CAST(struct({', '.join(parts)}) AS {TYPE})"


def literal(position: Position) -> str:
    return f"CAST(struct({', '.join(f'{part}L' for part in position)}) AS {TYPE})"
