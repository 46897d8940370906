"""The calls that say when tables may move, and show how scheduling stands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from streamer.api.base import Base
from streamer.catalog.controls import HOME, RefreshGroup, WatermarkGroup
from streamer.errors import DefinitionError, invalid_option
from streamer.models import (
    CycleStatus,
    DatabaseStatus,
    DiamondMember,
    FuseStatus,
    GateStatus,
    JobStatus,
    PlannedRefresh,
    PoolStatus,
    RefreshGroupStatus,
    RefreshResult,
    ScanStatistics,
    Setting,
    TableStatus,
    WatermarkGroupStatus,
    WatermarkStatus,
)
from streamer.models.definitions.names import TableName
from streamer.models.definitions.settings import Settings
from streamer.models.tabular import tabular
from streamer.monitoring import overviews, workers

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class SchedulingCalls(Base):
    def settings(self, database: str | None = None) -> Settings:
        """Those that hold in this process, for the home or for one database."""
        return self._catalog.world().settings(_database(database))

    @tabular
    def config(self, database: str | None = None) -> list[Setting]:
        """Each setting of this process, with where its value came from."""
        return list(self._configuration.describe(self._catalog, _database(database)))

    def configure(self, database: str | None = None, **values: Any) -> Settings:
        """Store settings, for the home or for one database. None gives one its default."""
        self._controls.configure(_database(database), values)
        return self.settings(database)

    def suspend_stream_table(self, name: str) -> TableStatus:
        """Stop refreshing a table."""
        self._controls.set_status(self._table(name), "SUSPENDED")
        return self._statuses(name)[0]

    def resume_stream_table(self, name: str) -> TableStatus:
        """Refresh a suspended table again, and forget its errors."""
        if self._statuses(name)[0].status != "SUSPENDED":
            raise DefinitionError("NOT_SUSPENDED", f"{name} is not suspended.", f"See `streamer status {name}`.")
        self._controls.set_status(self._table(name), "ACTIVE")
        return self._statuses(name)[0]

    def cancel_refresh(self, name: str) -> bool:
        """Cancel a table's refresh, in whichever process. False if none is under way."""
        uid = self._table(name).uid
        running = [job for job in workers.live_jobs(self._catalog) if uid in job.members and job.status == "RUNNING"]
        self._catalog.activity.update_jobs([job.job_id for job in running], is_cancelled=True)
        return bool(running)

    def wait_for(self, name: str, timeout: float | None = None) -> RefreshResult:
        """Return when a table shows all that its sources hold now. If need be, it is refreshed."""
        table = self._table(name)
        return self._runtime.consistent.wait_for(table, timeout)

    def read_consistent(self, names: Sequence[str], *, refresh: bool = True) -> dict[str, DataFrame]:
        """Several tables, pinned at one cut. If they stand at different ones, they are first refreshed together."""
        tables = {name: self._table(name) for name in _listed(names)}
        return dict(zip(tables, self._runtime.consistent.read(list(tables.values()), refresh=refresh), strict=True))

    def gate_source(self, source: str) -> None:
        """Hold the tables below a source, as for a bulk load."""
        found, _ = self._runtime.base_source(source)
        self._controls.gate(found.title, found)

    def ungate_source(self, source: str) -> None:
        """Let the tables below a source move again."""
        if not self._controls.ungate(name=source if "`" in str(source) else str(self._name(source))):
            self._controls.ungate(name=source, location=self._runtime.base_source(source)[0].location)

    @tabular
    def source_gates(self) -> list[GateStatus]:
        """Every gate, the closed ones first."""
        return overviews.gates(self._catalog.world())

    bootstrap_gate_status = source_gates

    def advance_watermark(self, source: str, watermark: datetime | date | str) -> None:
        """Say that a source, as it is now, is complete through a time."""
        found, version = self._runtime.base_source(source)
        self._controls.advance_watermark(found, version, watermark)

    def create_watermark_group(self, group_name: str, sources: Sequence[str], tolerance_secs: float = 0) -> None:
        """Have some sources be read only at versions whose watermarks are within a tolerance of each other."""
        found = [self._runtime.base_source(source)[0] for source in _listed(sources)]
        self._controls.add_watermark_group(group_name, found, tolerance_secs)

    def drop_watermark_group(self, group_name: str) -> None:
        self._controls.drop_group(WatermarkGroup, group_name)

    @tabular
    def watermarks(self) -> list[WatermarkStatus]:
        return overviews.watermarks(self._catalog.world())

    @tabular
    def watermark_status(self) -> list[WatermarkGroupStatus]:
        """Each watermark group, and whether it is aligned."""
        return overviews.watermark_groups(self._catalog.world())

    watermark_groups = watermark_status

    def create_refresh_group(self, group_name: str, members: Sequence[str], isolation: str = "read_committed") -> None:
        """Have some tables always go to one cut together. Under `repeatable_read`, all their ancestors go too."""
        self._controls.add_refresh_group(group_name, [self._table(name) for name in _listed(members)], isolation)

    def drop_refresh_group(self, group_name: str) -> None:
        self._controls.drop_group(RefreshGroup, group_name)

    @tabular
    def refresh_groups(self) -> list[RefreshGroupStatus]:
        return overviews.refresh_groups(self._catalog.world())

    @tabular
    def fuse_status(self) -> list[FuseStatus]:
        return overviews.fuses(self._catalog.world())

    def reset_fuse(self, name: str, action: str = "apply") -> RefreshResult:
        """Deal with the changes that blew a fuse, and arm it again: `apply`, `reinitialize` or `skip_changes`."""
        table, chosen = self._table(name), str(action).strip().lower()
        if chosen not in ("apply", "reinitialize", "skip_changes"):
            raise invalid_option(f"action cannot be {action!r}.", "Use apply, reinitialize or skip_changes.")
        if table.blown_at is None:
            raise DefinitionError("FUSE_NOT_BLOWN", f"The fuse of {table.name} has not blown.", "See `streamer fuses`.")
        skips = chosen == "skip_changes"
        return self._runtime.refresher.refresh_by_name(
            table.name, force_full=chosen == "reinitialize", fuse="skip_changes" if skips else "apply"
        )

    @tabular
    def diamond_groups(self) -> list[DiamondMember]:
        """The tables that must hold one cut."""
        return overviews.diamonds(self._catalog.world())

    @tabular
    def scc_status(self) -> list[CycleStatus]:
        """The tables that read each other."""
        return overviews.cycles(self._catalog.world())

    def worker_pool_status(self) -> PoolStatus:
        return workers.pool(self._catalog)

    @tabular
    def parallel_job_status(self, max_age_seconds: float = 300) -> list[JobStatus]:
        """The refreshes that are waiting, running or lately ended. They are kept for an hour."""
        if not (isinstance(max_age_seconds, (int, float)) and max_age_seconds >= 0):
            raise invalid_option(f"max_age_seconds cannot be {max_age_seconds!r}.", "Give a number.")
        return workers.jobs(self._catalog, min(max_age_seconds, 86_400))

    @tabular
    def database_status(self) -> list[DatabaseStatus]:
        return workers.databases(self._catalog)

    @tabular
    def shared_scan_stats(self) -> list[ScanStatistics]:
        """How often each table's changes were needed, and how often they were read."""
        return overviews.scans(self._catalog)

    @tabular
    def dispatch_order(self) -> list[PlannedRefresh]:
        """The order in which the workers would take the tables if all were due. Nothing is run."""
        return overviews.dispatch_order(self._catalog.world())


def _database(name: str | None) -> str:
    """The scope that settings are stored under. The name is normalised by parsing it as part of a table's."""
    return HOME if name is None else str(TableName.parse(f"{name}.any")).rpartition(".")[0] or "default"


def _listed(names: Sequence[str]) -> Sequence[str]:
    if not isinstance(names, Iterable):
        raise DefinitionError("INVALID_NAME", f"{names!r} is not a list of names.", 'Give one such as ["a", "b"].')
    return [part.strip() for part in names.split(",")] if isinstance(names, str) else list(names)
