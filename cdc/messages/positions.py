"""Where an event stands in its database's log, as three numbers that sort in the order of commits.

PostgreSQL: the LSN of the commit before it, then its own. Its own alone would not do, since transactions interleave.
MySQL: the binary log's number and the offset there. Several statements can share one, and each counts its rows anew.
SQL Server and Oracle: the LSN or the SCN of its commit. Among events of one position, Kafka's order holds.
With none of these, all are zero.
"""

from __future__ import annotations

from collections.abc import Callable

Position = tuple[int, int, int]
NOWHERE: Position = (0, 0, 0)
TYPE = "STRUCT<commit: BIGINT, place: BIGINT, row: BIGINT>"


def of_event(source: Callable[[str], str]) -> str:
    """SQL for an event's position. `source` gives the SQL of a field of the event's source block."""

    def sequence(part: int) -> str:
        """One of the two numbers in text such as `["7","9"]` or `[null,"9"]`."""
        half = f"substring_index({source('sequence')}, ',', {1 if part == 1 else -1})"
        return f"""try_cast(substring_index(substring_index({half}, '"', 2), '"', -1) AS BIGINT)"""

    lsn = f"coalesce({sequence(2)}, {source('lsn')})"
    binlog = f"shiftleft(try_cast(substring_index({source('file')}, '.', -1) AS BIGINT), 40) + {source('pos')}"
    scn = f"try_cast(coalesce({source('commit_scn')}, {source('scn')}) AS BIGINT)"
    # Until its first commit, a connector knows of none before. An event's own LSN then sorts just as well.
    usual = f"struct(coalesce({sequence(1)}, {lsn}, 0), coalesce({lsn}, {binlog}, {scn}, 0), 0)"
    text = source("commit_lsn")
    block, slot = (
        f"CAST(conv({part}, 16, -10) AS BIGINT)" for part in (f"replace(left({text}, 17), ':')", f"right({text}, 4)")
    )
    of_sql_server = f"CAST(struct({block}, {block}, {slot}) AS {TYPE})"
    return (
        f"IF({text} RLIKE '^[0-7][0-9a-f]{{7}}:[0-9a-f]{{8}}:[0-9a-f]{{4}}$', {of_sql_server}, CAST({usual} AS {TYPE}))"
    )


def literal(position: Position) -> str:
    return f"CAST(struct({', '.join(f'{part}L' for part in position)}) AS {TYPE})"
