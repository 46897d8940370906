"""The `Streamer` facade. It only delegates, and starts Spark only for the calls that need it."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from streamer import status
from streamer.catalog.database import catalog_file
from streamer.catalog.records import Source
from streamer.catalog.store import Catalog
from streamer.errors import DefinitionError
from streamer.home import Home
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
from streamer.names import DEFAULT_NAMESPACE, TableName
from streamer.options import OptionArguments, TableOptions, change_ratio
from streamer.sources.definitions import Destination, KafkaSource, PolledSource, stated

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from typing_extensions import Unpack

    from streamer.runtime import Runtime


class Streamer:
    """Stream tables under one home.

    `spark` is a session with Delta Lake, or None for a tuned local one. `home` is a folder or a URI, by default
    `STREAMER_HOME` or `lake`. `catalog` is the URL of the catalog's database, by default a file in the home.
    `differential_max_change_ratio` is that of each table that has none of its own.
    """

    def __init__(
        self,
        spark: SparkSession | None = None,
        home: str | os.PathLike[str] | None = None,
        *,
        catalog: str | None = None,
        differential_max_change_ratio: float | None = None,
    ) -> None:
        given: object = differential_max_change_ratio
        given = os.environ.get("STREAMER_DIFFERENTIAL_MAX_CHANGE_RATIO") or None if given is None else given
        self._change_ratio = None if given is None else change_ratio(given)
        self._home = Home(os.environ.get("STREAMER_HOME") or "lake" if home is None else home)
        url = catalog or os.environ.get("STREAMER_CATALOG")
        self._catalog = Catalog(catalog_file(url) if url else self._home.default_catalog())
        self._started: Runtime | None = None
        self._starting = threading.Lock()
        if spark is not None:
            self._start_runtime(spark)

    @property
    def spark(self) -> SparkSession:
        """The Spark session."""
        return self._runtime.workspace.spark

    def sql(self, statement: str) -> DataFrame:
        """Run a statement of Spark SQL, or one on stream tables. A new table is Delta, with its change feed on."""
        return self._runtime.sql(self, statement)

    def add_source(self, name: str, path: str | os.PathLike[str], *, enable_change_feed: bool = False) -> None:
        """Give an existing Delta table a name that queries can use."""
        self._runtime.lifecycle.add_source(self._name(name), path, enable_change_feed=enable_change_feed)

    def add_debezium_source(
        self,
        name: str,
        *,
        bootstrap_servers: str | Sequence[str],
        topic: str | None = None,
        key: str | Sequence[str] | None = None,
        schema: str | None = None,
        **options: Any,
    ) -> list[SourceStatus]:
        """Mirror a topic of change events. With `topic_pattern`, `name` is a database with a table for each topic."""
        own = {"bootstrap_servers": bootstrap_servers, "topic": topic, "key": key, "schema": schema}
        self._add_topics(name, stated(KafkaSource, own | options))
        return self.sources(name)

    def add_json_source(
        self,
        name: str,
        *,
        bootstrap_servers: str | Sequence[str],
        topic: str | None = None,
        key: str | Sequence[str] | None = None,
        schema: str | None = None,
        **options: Any,
    ) -> list[SourceStatus]:
        """Mirror a topic of plain JSON records: as upserts if there is a `key`, and else as appends."""
        own: dict[str, Any] = {"topic": topic, "key": key, "schema": schema, "format": "json"}
        return self.add_debezium_source(name, bootstrap_servers=bootstrap_servers, **own | options)

    def add_polled_source(self, name: str, **options: Any) -> list[SourceStatus]:
        """Mirror a `table`, one at a JDBC `url`, or the files at a `path`, by comparing on a `schedule`."""
        table, definition = self._name(name), stated(PolledSource, options)
        self._runtime.sources.add_polled(table, definition)
        return self.sources(name)

    def create_source(self, name: str, *, if_not_exists: bool = False, **options: Any) -> list[SourceStatus]:
        """Add a source of whichever kind its options describe."""
        if if_not_exists and self._catalog.find_source(str(self._name(name))):
            return self.sources(name)
        if not any(options.get(option) for option in ("bootstrap_servers", "topic", "topic_pattern")):
            return self.add_polled_source(name, **options)
        self._add_topics(name, stated(KafkaSource, options))
        return self.sources(name)

    def alter_source(self, name: str, **options: Any) -> list[SourceStatus]:
        """Change a source's options. None gives one its default."""
        self._runtime.sources.alter(self._source(name).name, options)
        return self.sources(name)

    def resync_source(self, name: str) -> list[SourceStatus]:
        """Make a mirror equal to its topic's latest snapshot, or poll now. Only the difference is committed."""
        self._runtime.sources.resync(self._source(name).name)
        return self.sources(name)

    def drop_source(self, name: str, cascade: bool = False, *, if_exists: bool = False) -> list[str]:
        """Delete a source's mirror, with `cascade` the tables below it too, and give their names."""
        if if_exists and not self._catalog.find_source(str(self._name(name))):
            return []
        return self._runtime.sources.drop(self._source(name).name, cascade=cascade)

    def sources(self, name: str | None = None) -> list[SourceStatus]:
        """How every mirrored source stands, or one, or those of a pattern. It asks Kafka for their lag."""
        from streamer.sources import freshness

        uid = None if name is None else self._source(name).uid
        return freshness.statuses(
            [s for s in self._catalog.sources() if uid is None or uid in (s.uid, s.parent)], self._home
        )

    def dead_letters(self, name: str) -> DataFrame:
        """The messages that a source has put aside, each with its cause."""
        return self._runtime.dead_letters(self._source(name))

    def publish(
        self,
        name: str,
        *,
        topic: str,
        bootstrap_servers: str | Sequence[str],
        kafka_options: Mapping[str, str] | None = None,
    ) -> None:
        """Send a table's rows to a topic as Debezium envelopes. From then on, `run` sends its changes."""
        table = self._catalog.table(str(self._name(name)))
        own = {"topic": topic, "bootstrap_servers": bootstrap_servers, "kafka_options": kafka_options}
        self._runtime.publisher.add(table, stated(Destination, own))

    def unpublish(self, name: str, *, topic: str | None = None) -> None:
        """Stop sending a table's changes, to one topic or to all."""
        self._runtime.publisher.remove(self._catalog.table(str(self._name(name))), topic)

    def publications(self) -> list[PublicationStatus]:
        """How far each publication has got."""
        return status.publications(self._catalog)

    def changes(self, name: str, since: int | datetime | str | None = None) -> DataFrame:
        """A table's changes after a version or a time, with the columns that Delta's change feed adds."""
        return self._runtime.changes(self._name(name), since)

    def create_stream_table(
        self,
        name: str,
        query: str,
        schedule: str | None = "calculated",
        refresh_mode: str = "AUTO",
        initialize: bool = True,
        *,
        dialect: str = "spark",
        enable_change_feed: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Make a Delta table that is kept equal to a query."""
        table, lifecycle = self._name(name), self._runtime.lifecycle
        definition = lifecycle.define(query, schedule, refresh_mode, dialect, TableOptions().changed(options))
        lifecycle.create(table, definition, initialize=initialize, enable_change_feed=enable_change_feed)
        return self.status(name)[0]

    def create_stream_table_if_not_exists(
        self,
        name: str,
        query: str,
        schedule: str | None = "calculated",
        refresh_mode: str = "AUTO",
        initialize: bool = True,
        *,
        dialect: str = "spark",
        enable_change_feed: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Make a stream table, unless there is one of this name."""
        if self._catalog.find(str(self._name(name))):
            return self.status(name)[0]
        return self.create_stream_table(
            name,
            query,
            schedule,
            refresh_mode,
            initialize,
            dialect=dialect,
            enable_change_feed=enable_change_feed,
            **options,
        )

    def create_or_replace_stream_table(
        self,
        name: str,
        query: str,
        schedule: str | None = "calculated",
        refresh_mode: str = "AUTO",
        initialize: bool = True,
        *,
        dialect: str = "spark",
        enable_change_feed: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Make a stream table, or give the one of this name a new definition."""
        table, lifecycle = self._name(name), self._runtime.lifecycle
        definition = lifecycle.define(query, schedule, refresh_mode, dialect, TableOptions().changed(options))
        if self._catalog.find(str(table)):
            lifecycle.redefine(table, definition, enable_change_feed=enable_change_feed)
        else:
            lifecycle.create(table, definition, initialize=initialize, enable_change_feed=enable_change_feed)
        return self.status(name)[0]

    def alter_stream_table(
        self,
        name: str,
        query: str | None = None,
        schedule: str | None = None,
        refresh_mode: str | None = None,
        *,
        dialect: str | None = None,
        enable_change_feed: bool = False,
        **options: Unpack[OptionArguments],
    ) -> TableStatus:
        """Change the parts of a definition that are given. The table keeps its path and its Delta id."""
        changes = {"query": query, "schedule": schedule, "refresh_mode": refresh_mode, "dialect": dialect}
        self._runtime.lifecycle.alter(self._name(name), changes, options, enable_change_feed=enable_change_feed)
        return self.status(name)[0]

    def drop_stream_table(self, name: str, cascade: bool = False, *, if_exists: bool = False) -> list[str]:
        """Delete a stream table, with `cascade` the tables below it too, and give their names."""
        table = self._name(name)
        if if_exists and not self._catalog.find(str(table)):
            return []
        self._catalog.table(str(table))
        return self._runtime.lifecycle.drop(table, cascade=cascade)

    def refresh_stream_table(self, name: str, force_full: bool = False) -> RefreshResult:
        """Bring a table, and first its ancestors, to the latest versions of their sources."""
        table = self._catalog.table(str(self._name(name)))
        return self._runtime.refresh(table, force_full=force_full)

    def read(self, name: str) -> DataFrame:
        """A stream table's rows, with exactly its query's columns; or a mirror's, with exactly its source's."""
        return self._runtime.read(self._name(name))

    def location(self, name: str) -> str:
        """The path of a stream table, for any Delta reader."""
        return self._home.shown(self._catalog.location(str(self._name(name))))

    def verify(self, name: str) -> Verification:
        """Recompute a table's query at its recorded frontier, and compare."""
        table = self._catalog.table(str(self._name(name)))
        return self._runtime.verify(table)

    def validate_query(self, query: str, *, dialect: str = "spark") -> Validation:
        """How a query would be maintained. Nothing is made."""
        return self._runtime.validate(query, dialect)

    def explain(self, name: str) -> Explanation:
        """A table's operators with their strategies, and the plans that its next refresh would run."""
        table = self._catalog.table(str(self._name(name)))
        return self._runtime.explain(table)

    def status(self, name: str | None = None) -> list[TableStatus]:
        """How every stream table stands, or one."""
        wanted = None if name is None else self._catalog.table(str(self._name(name))).name
        return [found for found in status.statuses(self._catalog, self._home) if wanted in (None, found.name)]

    def get_refresh_history(self, name: str | None = None, max_rows: int = 20) -> list[RefreshRecord]:
        """The latest refreshes of one table or of all, newest first."""
        if max_rows < 0:
            raise DefinitionError("INVALID_OPTION", f"max_rows cannot be {max_rows}.", "Give a count of rows.")
        uid = None if name is None else self._catalog.table(str(self._name(name))).uid
        return self._catalog.history(uid, max_rows)

    def run(self, once: bool = False) -> list[RefreshResult]:
        """Run the pipelines until `stop`. With `once`, catch up, and give the refreshes that it took."""
        service = self._runtime.service
        if once:
            return service.catch_up()
        service.start()
        try:
            service.wait()
        finally:
            service.stop()
        return []

    def start(self) -> None:
        """Start the pipelines in the background."""
        self._runtime.service.start()

    def check_running(self) -> None:
        """Raise if the pipelines were started and have ended without `stop`, as they do when Spark stops."""
        self._runtime.service.check()

    def stop(self) -> None:
        """Stop the pipelines, after the refresh that is under way."""
        if self._started is not None:
            self._started.service.stop()

    @property
    def _runtime(self) -> Runtime:
        return self._started or self._start_runtime(None)

    def _start_runtime(self, spark: SparkSession | None) -> Runtime:
        # Importing Spark takes longer than a call that only reads the catalog.
        from streamer.runtime import Runtime

        with self._starting:
            self._started = self._started or Runtime(spark, self._home, self._catalog, self._change_ratio)
        return self._started

    def _add_topics(self, name: str, definition: KafkaSource) -> None:
        table = self._name(name)
        self._runtime.sources.add_topics(table, definition)

    def _source(self, name: str) -> Source:
        return self._catalog.source(str(self._name(name)))

    def _name(self, name: str) -> TableName:
        return TableName.parse(name, self._started.namespace if self._started else DEFAULT_NAMESPACE)
