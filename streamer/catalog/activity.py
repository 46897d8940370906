"""What is being done in a home, for any process to see: its jobs, its service's heartbeat, and its shared scans."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

import sqlalchemy as sa

from streamer.catalog.database import Database
from streamer.catalog.records import Heartbeat, JobRecord, Scans, Survey
from streamer.catalog.schema import beats, jobs, scans, surveys
from streamer.catalog.statements import increment, replace_row

JOBS_KEPT = timedelta(hours=1)


class Activity:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_jobs(self, added: Sequence[JobRecord]) -> None:
        oldest = datetime.now(timezone.utc) - JOBS_KEPT
        inserts = (jobs.insert().values(job.model_dump()) for job in added)
        self._database.defer(jobs.delete().where(jobs.c.finished_at < oldest), *inserts)

    def update_jobs(self, ids: Collection[str], **changes: Any) -> None:
        self._database.write(jobs.update().where(jobs.c.job_id.in_(ids)).values(changes))

    def note_job(self, id: str, **changes: Any) -> None:
        """For the job's own worker. Other processes see it at the next write, or the watchdog's next look."""
        self._database.defer(jobs.update().where(jobs.c.job_id == id).values(changes))

    def jobs(self, since: datetime) -> list[JobRecord]:
        """Those that have not ended, or ended since a time."""
        query = sa.select(jobs).where(sa.or_(jobs.c.finished_at.is_(None), jobs.c.finished_at >= since))
        return self._database.read(JobRecord, query.order_by(jobs.c.enqueued_at))

    def is_cancelled(self, id: str) -> bool:
        return bool(self._database.rows(sa.select(jobs.c.job_id).where(jobs.c.job_id == id, jobs.c.is_cancelled)))

    def beat(self) -> Heartbeat | None:
        return next((Heartbeat.model_validate(row["record"]) for row in self._database.rows(sa.select(beats))), None)

    def put_beat(self, beat: Heartbeat) -> None:
        self._database.write(*replace_row(beats, {"record": beat}))

    def survey(self) -> Survey | None:
        return next((Survey.model_validate(row["record"]) for row in self._database.rows(sa.select(surveys))), None)

    def put_survey(self, survey: Survey) -> None:
        self._database.write(*replace_row(surveys, {"record": survey}))

    def scans(self) -> dict[str, Scans]:
        return {row.pop("delta_id"): Scans(**row) for row in self._database.rows(sa.select(scans))}

    def add_scans(self, counted: Mapping[str, Scans]) -> None:
        for delta_id, counts in counted.items():
            self._database.defer(*increment(scans, {"delta_id": delta_id}, vars(counts)))
