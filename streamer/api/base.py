"""What every call of the API works with.

The first use of `_runtime` starts Spark, which takes seconds. So a call that looks up its table on a line before that
does so on purpose: a wrong name then fails at once, and needs no Java.
"""

from __future__ import annotations

import logging
import os
import threading
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from pydantic import JsonValue, TypeAdapter

from streamer.admin.controls import Controls
from streamer.catalog import lineage
from streamer.catalog.configuration.origins import Configuration
from streamer.catalog.records import StreamTable
from streamer.models import RefreshResult, TableStatus
from streamer.models.definitions.names import DEFAULT_NAMESPACE, TableName
from streamer.monitoring.statuses import statuses
from streamer.service import handover

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from streamer.api.runtime import Runtime


logger = logging.getLogger("streamer")
T = TypeVar("T")


class Base:
    """Opens a home for the calls of each subject, and starts Spark at the first that needs it."""

    def __init__(
        self,
        spark: SparkSession | None = None,
        home: str | os.PathLike[str] | None = None,
        *,
        catalog: str | None = None,
        project: str | os.PathLike[str] | Literal[False] | None = None,
        target: str | None = None,
        **own_settings: Any,
    ) -> None:
        self._configuration = Configuration(home, catalog, project, own_settings, target)
        self._home = self._configuration.home
        self._catalog = self._configuration.open_catalog()
        self._controls = Controls(self._catalog)
        self._started: Runtime | None = None
        self._starting = threading.Lock()
        if spark is not None:
            self._start_runtime(spark)
        if self._home.local and (doubt := lineage.doubt(self._catalog, lambda: lineage.local_copies(self._home))):
            logger.warning("%s %s", doubt.message, doubt.hint)

    @property
    def _runtime(self) -> Runtime:
        (runtime := self._start_runtime(None)).workspace.copies.check()
        runtime.upgrade()
        return runtime

    def _start_runtime(self, spark: SparkSession | None) -> Runtime:
        # Importing Spark takes longer than a call that only reads the catalog.
        from streamer.api.runtime import Runtime

        with self._starting:
            self._started = self._started or Runtime(spark, self._home, self._catalog, self._configuration.project)
        return self._started

    def _statuses(self, name: str | None = None) -> list[TableStatus]:
        return statuses(self._catalog, self._home, None if name is None else self._table(name).name)

    def _refresh(self, name: str, force_full: bool = False, ignore_gates: bool = False) -> RefreshResult:
        how = {"force_full": force_full, "ignore_gates": ignore_gates}
        return self._call("refresh", RefreshResult, name=self._table(name).name, **how)

    def _call(self, call: str, kind: type[T], **arguments: JsonValue) -> T:
        """A running service makes every refresh, and any other call for which this process would start Spark."""
        is_offered = call == "refresh" or self._started is None
        if is_offered and (result := handover.ask(self._catalog.services, call, **arguments)) is not None:
            return TypeAdapter(kind).validate_python(result)
        return cast(T, self._runtime.served[call](**arguments))

    def _table(self, name: str) -> StreamTable:
        return self._catalog.table(str(self._name(name)))

    def _name(self, name: str) -> TableName:
        return TableName.parse(name, self._started.namespace() if self._started else DEFAULT_NAMESPACE)
