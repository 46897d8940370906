"""A home with Spark attached: what every part that reads or writes tables works with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession

from cdc.spelling import quote
from checkpoints.delta_log import DeltaLog, Head
from checkpoints.files import Files
from checkpoints.frontier import NewerFormat
from streamer.catalog.records import Definition
from streamer.catalog.store import Catalog
from streamer.errors import SetupError, SourceError
from streamer.home import Home
from streamer.spark import failures, jvm, launch, settings
from streamer.spark.registry import Registry


class Workspace:
    """`spark` is the user's session. `session` is a clone that only the holder of `working` may use."""

    def __init__(self, spark: SparkSession | None, home: Home, catalog: Catalog) -> None:
        self.home = home
        self.catalog = catalog
        self.spark = spark or launch.open_session(home.location("warehouse"), home.log)
        launch.check_session(self.spark)
        self.session = jvm.clone(self.spark)
        jvm.load_catalog(self.spark)
        jvm.load_catalog(self.session)
        self.parallelism = self.spark.sparkContext.defaultParallelism
        self.files = Files(self.session)
        self.registry = Registry(self.spark, home, catalog, is_handed=spark is not None)
        self._settings: dict[str, str] = {}
        self._logs: dict[str, DeltaLog] = {}
        self._namespace: tuple[str, ...] = ()
        self._users_tuning: dict[str, str] = {}
        self.configure(settings.WORKING | (settings.ON_LOCAL_DISK if home.local else {}))
        for key in settings.FOREIGN:
            self.session.conf.unset(key)
        self.registry.restore()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Be the home's one writer, with the working session up to date."""
        with self.catalog.locks.writing(), jvm.active(self.session), failures.translating():
            self.registry.restore()
            jvm.copy_functions(self.spark, self.session)
            jvm.forget_tables(self.session)
            self._users_tuning = settings.tuning_of(self.spark)
            self.parallelism = self.spark.sparkContext.defaultParallelism
            try:
                yield
            except NewerFormat as error:
                raise SetupError("NEWER_FORMAT", str(error), "Upgrade spark-streamer.") from error

    def configure(self, values: Mapping[str, str]) -> None:
        for key, value in values.items():
            if self._settings.get(key) != value:
                self.session.conf.set(key, value)
                self._settings[key] = value

    def tune(self, values: Mapping[str, str]) -> None:
        """Set some of the settings that affect only speed. The rest are the user's, which suit their cluster."""
        self.configure(self._users_tuning | dict(values))

    def enter(self, definition: Definition) -> None:
        """Give the working session the surroundings that a query was written in."""
        self.configure(definition.settings)
        if definition.namespace != self._namespace:
            self.session.sql(f"USE {quote(*definition.namespace)}")
            self._namespace = definition.namespace

    def log(self, location: str) -> DeltaLog:
        """The log of a table, given its location as it is stored or in full."""
        location = self.home.resolved(location)
        if location not in self._logs:
            self._logs[location] = DeltaLog(self.session, location, self.files)
        return self._logs[location]

    def delete(self, location: str) -> None:
        """Remove a folder, with the tables in it."""
        location = self.home.resolved(location)
        self.files.delete(location)
        self._logs = {place: log for place, log in self._logs.items() if not f"{place}/".startswith(f"{location}/")}


class Heads:
    """The latest version of each table, looked up once, so that one piece of work sees one state of the world."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._found: dict[str, Head | None] = {}

    def find(self, location: str) -> Head | None:
        location = self._workspace.home.resolved(location)
        if location not in self._found:
            self._found[location] = self._workspace.log(location).head()
        return self._found[location]

    def of(self, location: str) -> Head:
        if (head := self.find(location)) is None:
            message = f"There is no Delta table at {self._workspace.home.resolved(location)}."
            raise SourceError("NOT_A_DELTA_TABLE", message, "Give the folder that holds _delta_log.")
        return head

    def reload(self, location: str) -> Head:
        self._found.pop(self._workspace.home.resolved(location), None)
        return self.of(location)
