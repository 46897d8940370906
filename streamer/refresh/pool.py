"""The workers. Each has a session of its own, and a pool of Spark's fair scheduler."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

from streamer.catalog.graph import Unit
from streamer.catalog.locks import Claims
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.checkpoints.frontier import Cut
from streamer.models.definitions.settings import MOST_WORKERS
from streamer.refresh import job_records
from streamer.refresh.rounds import Postponed, Round
from streamer.scheduling.board import Board, Job
from streamer.spark import failures, jvm
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")


class Pool:
    """Runs jobs side by side, in the board's order. `on_end` hears of each, while its tables still count as busy."""

    def __init__(
        self,
        catalog: Catalog,
        new_workspace: Callable[[], Workspace],
        run_job: Callable[[Workspace, Round, Unit, str], None],
        on_end: Callable[[Round, Unit], None],
    ) -> None:
        self._catalog, self._new_workspace, self._run_job, self._on_end = catalog, new_workspace, run_job, on_end
        self._board = Board()
        self._jobs: dict[Job, tuple[Round, str]] = {}
        self._idle: list[Workspace] = []
        self._threads = ThreadPoolExecutor(MOST_WORKERS, "streamer-worker")
        self._is_stopping = False
        self.lock = threading.RLock()
        """Whoever plans holds it from the look at `queued` until the plan is submitted."""

    @property
    def queued(self) -> dict[str, Cut]:
        return self._board.queued

    def submit(self, world: World, round: Round) -> bool:
        """False if there is nothing to run, or the pool is stopping."""
        with self.lock:
            if self._is_stopping or not round.plan.units:
                return False
            ids = job_records.queue(self._catalog, world, round.plan.units)
            for job, id in zip(self._board.add(world, round.plan, datetime.now(timezone.utc)), ids, strict=True):
                self._jobs[job] = round, id
            self.dispatch()
            return True

    def dispatch(self) -> None:
        with self.lock:
            started = self._board.start(self._catalog.world()) if self._jobs and not self._is_stopping else []
            for job in self._board.in_the_way():
                self._jobs[job][0].in_the_way.update(job.unit)
            for job in started:
                self._threads.submit(self._work, job)

    def stop(self) -> None:
        """Let the jobs that are running finish, and drop the rest."""
        with self.lock:
            self._is_stopping = True
        self._threads.shutdown()
        with self.lock:
            ids = [id for _, id in self._jobs.values()]
            for job in list(self._jobs):
                self._finish(job)
            self._catalog.activity.update_jobs(ids, status="CANCELLED", finished_at=datetime.now(timezone.utc))

    def _work(self, job: Job) -> None:
        round, id = self._jobs[job]
        with self.lock:
            workspace = self._idle.pop() if self._idle else None
        try:
            self._run(workspace := workspace or self._new_workspace(), round, job, id)
        except Exception as error:
            if workspace and failures.is_alive(workspace.spark):
                logger.warning("A refresh will be planned again: %s", failures.describe(error))
                logger.debug("It failed here:", exc_info=error)
        finally:
            with self.lock:
                self._idle += filter(None, [workspace])
                for uid in job.unit:
                    round.outcomes.setdefault(uid, Postponed("its worker could not run it"))
                self._on_end(round, job.unit)
                self._finish(job)
                self.dispatch()
        jvm.sweep()

    def _run(self, workspace: Workspace, round: Round, job: Job, id: str) -> None:
        with Claims(self._catalog.locks) as claims:
            if not claims.take(job.unit, wait=False):
                round.outcomes |= dict.fromkeys(job.unit, Postponed("someone else was writing it"))
                self._catalog.activity.update_jobs([id], status="SKIPPED", finished_at=datetime.now(timezone.utc))
                return
            workspace.spark.sparkContext.setLocalProperty("spark.scheduler.pool", threading.current_thread().name)
            with workspace.working():
                self._run_job(workspace, round, job.unit, id)

    def _finish(self, job: Job) -> None:
        round, _ = self._jobs.pop(job)
        self._board.finish([job])
        try:
            round.finish(job.unit)
            if round.is_over:
                round.close(self._catalog)
        except Exception as error:
            # As when Spark has stopped. The other jobs must go on, and whoever waits must be woken.
            logger.debug("A round could not be cleared up:", exc_info=error)
            round.has_ended.set()
