"""One worker's Spark session.

Settings and temporary views belong to a session, and a refresh changes both all the time. So each thread that works on
tables has a clone of the user's session, and the user's own is never changed.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from pyspark.sql import SparkSession

from streamer.catalog.home import Home
from streamer.catalog.records import Definition
from streamer.checkpoints.delta import Access, DeltaTable, tuning
from streamer.checkpoints.files import Files
from streamer.spark import jvm, settings
from streamer.spark.kept_plans import KeptPlans
from streamer.spark.steps import Steps
from streamer.sql_text import quote


def working_clone(spark: SparkSession, home: Home) -> SparkSession:
    jvm.load_catalog(session := jvm.clone(spark))
    for key, value in (settings.WORKING | (settings.ON_LOCAL_DISK if home.local else {})).items():
        session.conf.set(key, value)
    for key in settings.FOREIGN:
        session.conf.unset(key)
    return session


class WorkSession:
    """Runs queries and opens Delta tables for one thread at a time. It knows nothing of the catalog.

    `spark` is the user's session, and `session` the clone.
    """

    def __init__(self, spark: SparkSession, home: Home, files: Files, access: Access) -> None:
        self.spark, self.home, self.files, self.access = spark, home, files, access
        self.parallelism = spark.sparkContext.defaultParallelism
        self.steps = Steps()
        self._settings: dict[str, str | None] = {}
        self._users_tuning: dict[str, str | None] = {}
        self._namespace: tuple[str, ...] = ()
        self._tables: dict[str, DeltaTable] = {}

    @cached_property
    def session(self) -> SparkSession:
        return working_clone(self.spark, self.home)

    @cached_property
    def plans(self) -> KeptPlans:
        return KeptPlans(self.session)

    @cached_property
    def _functions(self) -> jvm.Functions:
        return jvm.Functions(self.spark, self.session)

    def follow_user(self) -> None:
        """Take up what has changed in the user's session, or in the cluster, since the clone was made."""
        if self._functions.follow():
            self.plans.clear()
        self._users_tuning = tuning.tuning_of(self.spark)
        jvm.forget_tables(self.session)
        self.parallelism = jvm.parallelism(self.spark)

    def configure(self, values: Mapping[str, str | None]) -> None:
        """Set those settings that differ from what was last set. None puts one back to its default."""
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
        """Give the working session the settings and the current database that a query was written under."""
        self.configure(definition.settings)
        if definition.namespace != self._namespace:
            self.session.sql(f"USE {quote(*definition.namespace)}")
            self._namespace = definition.namespace

    def delta(self, location: str) -> DeltaTable:
        """The table at a location, as the catalog stores it or in full."""
        location = self.home.resolved(location)
        return self._tables.get(location) or self._tables.setdefault(
            location, DeltaTable(self.session, location, self.files, self.tune, is_direct=self.access.is_direct)
        )

    def forget_tables_in(self, folder: str) -> None:
        for location in [location for location in list(self._tables) if f"{location}/".startswith(f"{folder}/")]:
            self._tables.pop(location, None)
