"""The `Streamer` facade. It only delegates, and starts Spark only for the calls that need it.

Its calls are split by subject over `tables`, `sources`, `scheduling`, `monitoring` and `recovery`, which share `base`.
`runtime` puts together the parts that need Spark, and `sql` runs the statements of `Streamer.sql`.
`declaring` adds the calls that only the dbt adapter needs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from streamer.api.monitoring import MonitoringCalls
from streamer.api.recovery import RecoveryCalls
from streamer.api.scheduling import SchedulingCalls
from streamer.api.sources import SourceCalls
from streamer.api.tables import TableCalls
from streamer.catalog.configuration.project import no_project
from streamer.models import Change, RefreshResult
from streamer.models.definitions.names import TableName
from streamer.models.tabular import tabular

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from streamer.admin.projects.declarations import Declared
    from streamer.admin.projects.steps import Step


class Streamer(TableCalls, SourceCalls, SchedulingCalls, MonitoringCalls, RecoveryCalls):
    """Stream tables under one home.

    `spark` is a session with Delta Lake, or None for a tuned local one. `home` is a folder or a URI, by default
    `STREAMER_HOME` or `lake`. `catalog` is the URL of the catalog's database, by default a file in the home.
    `project` is a `streamer.yml`, by default the nearest from the current folder upwards, or False for none.
    `target` is one of its targets, by default `STREAMER_TARGET`.
    Any other argument is a setting, for this process alone.
    """

    @property
    def spark(self) -> SparkSession:
        """The Spark session."""
        return self._runtime.workspace.spark

    def sql(self, statement: str) -> DataFrame:
        """Run a statement of Spark SQL, or one on stream tables. A new table is Delta, with its change feed on."""
        from streamer.api.sql import statements

        return statements.execute(self, statement)

    def write_and_refresh(self, sql: str, stream_table_name: str) -> RefreshResult:
        """Run a statement, and return when a table shows what it wrote. They are not one transaction."""
        self._table(stream_table_name)
        self.sql(sql)
        result = self.refresh_stream_table(stream_table_name)
        self.wait_for(stream_table_name, timeout=0)
        return result

    @tabular
    def plan(self, *, prune: bool = False, discard_kept: bool = False) -> list[Change]:
        """What `apply` would do, and each table's strategy. Nothing is changed."""
        return [step.change for step in self._project(prune, discard_kept)[1]()]

    @tabular
    def apply(self, *, prune: bool = False, discard_kept: bool = False) -> list[Change]:
        """Make the home agree with its project. Only with `prune` is anything dropped."""
        declared, plan = self._project(prune, discard_kept)
        return self._runtime.apply(declared, plan)

    @tabular
    def run(self, once: bool = False) -> list[RefreshResult]:
        """Run the pipelines until `stop`. With `once`, catch up, and give the refreshes that it took."""
        if once:
            with self._runtime.housekeeping.around_catch_up():
                return self._runtime.catch_up().run()
        service = self._runtime.service
        service.start()
        try:
            service.wait()
        finally:
            service.stop()
        return []

    def start(self) -> None:
        """Start the pipelines in the background. Beside another service on the home, stand by to take over."""
        self._runtime.service.start()

    def check_running(self) -> None:
        """Raise if the pipelines were started and have ended without `stop`, as they do when Spark stops."""
        self._runtime.service.check()

    def stop(self, timeout: float | None = None) -> None:
        """Stop the pipelines, after the refreshes that are under way. Past `timeout` seconds, those are abandoned.

        The same goes for any work on indexes.
        """
        if self._started is not None:
            self._started.service.stop(timeout)
            self._started.refresher.indexer.wait(timeout)

    def _project(self, prune: bool, discard_kept: bool) -> tuple[dict[TableName, Declared], Callable[[], list[Step]]]:
        from streamer.admin.projects import declarations

        if (project := self._configuration.project) is None:
            raise no_project()
        declared = declarations.read(project, lambda file: self._runtime.programs.load(file))
        return declared, lambda: self._runtime.planner(declared, project, discard_kept).plan(prune=prune)
