"""The history of refreshes, and each table's totals, which outlast it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from streamer.catalog.database import Database
from streamer.catalog.records import Tally
from streamer.catalog.schema import refreshes, stream_tables, tallies
from streamer.catalog.statements import increment
from streamer.models import RefreshRecord

KEPT = 1000
"""The refreshes that are remembered for each table."""

_NAMED = sa.select(refreshes, stream_tables.c.name).join(stream_tables, stream_tables.c.uid == refreshes.c.uid)
_NEWEST_FIRST = refreshes.c.refresh_id.desc()


class Refreshes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, uid: str, refresh: RefreshRecord) -> None:
        of_table = refreshes.c.uid == uid
        last_dropped = sa.select(refreshes.c.refresh_id).where(of_table).order_by(_NEWEST_FIRST).offset(KEPT).limit(1)
        row = refresh.model_dump(mode="json", exclude={"refresh_id", "name"}) | {"start_time": refresh.start_time}
        amounts = {"refreshes": 1, **refresh.model_dump(include=set(Tally.model_fields))}
        self._database.defer(
            refreshes.insert().values(uid=uid, **row),
            refreshes.delete().where(of_table, refreshes.c.refresh_id <= last_dropped.scalar_subquery()),
            *increment(tallies, {"uid": uid, "outcome": refresh.action or refresh.status}, amounts),
        )

    def latest(self, uid: str | None, limit: int, status: str | None = None) -> list[RefreshRecord]:
        """Those of one table or of all, newest first."""
        wanted = {"uid": uid, "status": status}
        chosen = _NAMED.where(*(refreshes.c[name] == value for name, value in wanted.items() if value is not None))
        return self._read(chosen.order_by(_NEWEST_FIRST).limit(limit))

    def after(self, refresh_id: int, since: datetime | None = None, limit: int = 10_000) -> list[RefreshRecord]:
        """Oldest first."""
        is_recent = refreshes.c.start_time >= since if since else sa.true()
        chosen = _NAMED.where(refreshes.c.refresh_id > refresh_id, is_recent)
        return self._read(chosen.order_by(refreshes.c.refresh_id).limit(limit))

    def last_of_each(self) -> dict[str, RefreshRecord]:
        """By the table's name."""
        newest = sa.select(sa.func.max(refreshes.c.refresh_id)).group_by(refreshes.c.uid)
        return {record.name: record for record in self._read(_NAMED.where(refreshes.c.refresh_id.in_(newest)))}

    def tallies(self) -> dict[str, dict[str, Tally]]:
        """By uid, and then by outcome: the action, or the status of a refresh that was not completed."""
        found: dict[str, dict[str, Tally]] = defaultdict(dict)
        for row in self._database.rows(sa.select(tallies)):
            found[row["uid"]][row["outcome"]] = Tally.model_validate(row)
        return found

    def forget_before(self, time: datetime) -> None:
        self._database.write(refreshes.delete().where(refreshes.c.start_time < time))

    def forget_errors(self, uids: Collection[str]) -> None:
        """Take out the texts that came from Spark, which may quote a row."""
        update, gone = refreshes.update().where(refreshes.c.uid.in_(uids)), "(purged)"
        self._database.write(
            update.where(refreshes.c.error_message.is_not(None)).values(error_message=gone),
            update.where(refreshes.c.reason.contains(":")).values(reason=gone),
        )

    def _read(self, query: sa.Select[Any]) -> list[RefreshRecord]:
        return self._database.read(RefreshRecord, query)
