"""The sessions in which a home is worked on, each under its lock."""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial

from pyspark.sql import SparkSession

from streamer.catalog.configuration.project import Project
from streamer.catalog.home import Home
from streamer.catalog.records import Definition
from streamer.catalog.store import Catalog
from streamer.checkpoints.delta.direct.log import DeltaLog
from streamer.checkpoints.files import Files
from streamer.checkpoints.frontier import NewerFormat
from streamer.errors import newer_format
from streamer.spark import failures, jvm, launch, settings
from streamer.spark.copies import Copies
from streamer.spark.registry import Registry
from streamer.spark.steps import Steps
from streamer.sql_text import quote


class Workspace:
    """`spark` is the user's session. `session` is a clone that only the holder of `working` may use."""

    def __init__(
        self, spark: SparkSession | None, home: Home, catalog: Catalog, project: Project | None = None
    ) -> None:
        self.home = home
        self.catalog = catalog
        self.spark = spark or launch.open_session(
            home.location("warehouse"), home.log, project.spark if project else {}
        )
        launch.check_session(self.spark)
        jvm.load_catalog(self.spark)
        if project:
            project.register_udfs(self.spark)
        self.registry = Registry(self.spark, home, catalog, is_handed=spark is not None)
        self.parallelism = self.spark.sparkContext.defaultParallelism
        self._all: list[weakref.ref[Workspace]] = []
        self._open(catalog.locks.writing)
        self.files = Files(self.session)
        self.copies = Copies(self.files, home, catalog)
        self.registry.restore()

    def twin(self, lock: str | None = None) -> Workspace:
        """Another on the same home, with a session of its own. Who works in it holds the home's lock of that name."""
        twin, own = copy.copy(self), threading.RLock()
        twin._open(partial(self.catalog.locks.holding, lock) if lock else lambda: own)
        return twin

    def _open(self, lock: Callable[[], AbstractContextManager[object]]) -> None:
        self.lock = lock
        self.__dict__.pop("session", None)
        self._settings: dict[str, str | None] = {}
        self._logs: dict[str, DeltaLog] = {}
        self._depth = 0
        self.steps = Steps()
        self._namespace: tuple[str, ...] = ()
        self._users_tuning: dict[str, str | None] = {}
        self._all.append(weakref.ref(self))

    @cached_property
    def session(self) -> SparkSession:
        jvm.load_catalog(session := jvm.clone(self.spark))
        for key, value in (settings.WORKING | (settings.ON_LOCAL_DISK if self.home.local else {})).items():
            session.conf.set(key, value)
        for key in settings.FOREIGN:
            session.conf.unset(key)
        return session

    @contextmanager
    def working(self) -> Iterator[None]:
        """Hold the workspace's lock, with its session up to date."""
        jvm.answer_promptly()
        with self.lock(), jvm.active(self.session), failures.translating():
            self.registry.restore()
            jvm.copy_functions(self.spark, self.session)
            jvm.forget_tables(self.session)
            self._users_tuning = settings.tuning_of(self.spark)
            self.parallelism = self.spark.sparkContext.defaultParallelism
            self._depth += 1
            try:
                yield
            except NewerFormat as error:
                raise newer_format(str(error)) from error
            finally:
                self._depth -= 1
            if not self._depth:
                self.copies.update()

    def configure(self, values: Mapping[str, str | None]) -> None:
        """None is for a setting's default."""
        for key, value in values.items():
            if self._settings.get(key, "") != value:
                if value is None:
                    self.session.conf.unset(key)
                else:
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
        return self._logs.get(location) or self._logs.setdefault(location, DeltaLog(self.session, location, self.files))

    def delete(self, location: str) -> None:
        """Remove a folder, with the tables in it."""
        self.catalog.locks.fence()
        self.files.delete(self.home.resolved(location))
        self.forget_logs(location)

    def forget_logs(self, location: str) -> None:
        location = self.home.resolved(location)
        for logs in [workspace._logs for known in self._all if (workspace := known())]:
            for place in [place for place in list(logs) if f"{place}/".startswith(f"{location}/")]:
                logs.pop(place, None)
