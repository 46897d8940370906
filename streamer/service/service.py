"""Running a home's pipelines in the background. Of several services, one is active and the others stand by."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from streamer.checkpoints.delta.log_stores import takes_one_driver
from streamer.errors import SetupError
from streamer.monitoring.workers import live_jobs
from streamer.refresh.job import RefreshContext
from streamer.service.active import TICK_SECONDS, ActiveService
from streamer.sources.runner import SourceRunner
from streamer.spark import failures
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")

_RETRY_SECONDS, _HUNG_SECONDS = 5, 60


class Service:
    """Competes for the home's lease, and is its `ActiveService` for as long as it holds that."""

    def __init__(
        self,
        context: RefreshContext,
        workspace: Workspace,
        runner: SourceRunner,
        chores: Sequence[Callable[[], object]],
    ) -> None:
        self._new_active = partial(ActiveService, context, workspace, runner, chores)
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._spark_settings = cache(lambda: dict(workspace.spark.sparkContext.getConf().getAll()))
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._active: ActiveService | None = None
        self._refusal: SetupError | None = None

    def start(self) -> None:
        if self._thread is not None:
            return
        self._stopping.clear()
        self._refusal = None
        try:
            self._catalog.world()
            if not self._try_to_lead():
                if refusal := self._why_not_stand_by():
                    raise refusal
                logger.warning("Another process runs the pipelines of this home. This one stands by to take over.")
        except BaseException:
            self._catalog.services.leave()
            raise
        self._thread = threading.Thread(target=self._serve, name="streamer-service", daemon=True)
        self._thread.start()
        threading.Thread(target=self._watch_spark, args=[self._thread], name="streamer-pulse", daemon=True).start()

    def stop(self, timeout: float | None = None) -> None:
        """The refreshes that have not ended after `timeout` seconds are cancelled."""
        if (thread := self._thread) is None:
            return
        self._stopping.set()
        if active := self._active:
            active.end()
        thread.join(timeout)
        while thread.is_alive():
            ours = [
                job.job_id for job in live_jobs(self._catalog) if job.pid == os.getpid() and job.status == "RUNNING"
            ]
            self._catalog.activity.update_jobs(ours, is_cancelled=True)
            thread.join(TICK_SECONDS)
        self._thread = None

    def wait(self) -> None:
        """Block until the service is stopped."""
        while (thread := self._thread) is not None and thread.is_alive():
            thread.join(TICK_SECONDS)
        self.check()

    def check(self) -> None:
        if self._refusal:
            raise self._refusal
        if (thread := self._thread) is not None and not thread.is_alive() and not self._stopping.is_set():
            raise SetupError("SPARK_STOPPED", "Spark has stopped.", f"See {self._workspace.home.log}.")

    def trouble(self) -> str | None:
        """Why the process should be restarted, if it should. A catalog that is down is no such reason."""
        if (thread := self._thread) is not None and not thread.is_alive():
            return "The service has ended."
        return "Spark does not answer." if self._catalog.services.silence() > _HUNG_SECONDS else None

    def _watch_spark(self, thread: threading.Thread) -> None:
        while thread.is_alive() and failures.is_alive(self._workspace.spark):
            self._catalog.services.note_answer(time.time())
            thread.join(TICK_SECONDS)
        self._catalog.services.note_answer(None)

    def _try_to_lead(self) -> bool:
        self._catalog.services.join()
        if self._catalog.services.lead():
            (active := self._new_active()).begin()
            self._active = active
        return self._active is not None

    def _why_not_stand_by(self) -> SetupError | None:
        """An active service that froze in the middle of a commit would overwrite that of its successor."""
        home, settings = self._workspace.home, self._spark_settings()
        locations = (home.root, *(table.location for table in self._catalog.world().graph.tables.values()))
        if unsafe := next((location for location in locations if takes_one_driver(settings, location)), None):
            return SetupError(
                "UNSAFE_STANDBY",
                f"Another process runs this home, and Delta's default log store cannot keep two apart in {unsafe}.",
                "To have a standby, set spark.delta.logStore.s3a.impl to Delta's S3DynamoDBLogStore in every service. "
                "If the other process has died, start again once its lease has ended.",
            )
        return None

    def _serve(self) -> None:
        try:
            while self._active or (not self._stopping.wait(TICK_SECONDS) and failures.is_alive(self._workspace.spark)):
                try:
                    self._take_turn()
                    if self._refusal:
                        return
                except Exception as error:
                    if failures.is_alive(self._workspace.spark):
                        logger.warning("The service will try again: %s", failures.describe(error))
                        self._stopping.wait(_RETRY_SECONDS)
        finally:
            self._catalog.services.leave()

    def _take_turn(self) -> None:
        home = self._workspace.home.root
        if self._active is None and self._try_to_lead():
            self._catalog.alerts.send("service_took_over", home, "This service has taken over the pipelines.")
        if (active := self._active) is None:
            self._refusal = self._why_not_stand_by()
            return
        try:
            if self._stopping.is_set():
                active.end()
            active.run()
        finally:
            self._active = None
        if not self._stopping.is_set() and failures.is_alive(self._workspace.spark):
            self._catalog.alerts.send("service_lost_lease", home, "This service has lost its lease, and now stands by.")
