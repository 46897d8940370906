"""The parts of Streamer that need Spark, put together. Importing this module is what loads PySpark."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from pyspark.sql import SparkSession

from streamer.admin import restoring, upgrading
from streamer.admin.erasure import Eraser
from streamer.admin.projects import applying
from streamer.admin.projects.planning import Planner
from streamer.admin.projects.programs import Programs
from streamer.admin.repair import Repairer
from streamer.api.sql import on_spark, reading
from streamer.catalog.configuration.project import Project
from streamer.catalog.home import Home
from streamer.catalog.store import Catalog
from streamer.monitoring import explanation
from streamer.refresh.refresher import Refresher
from streamer.service import handover
from streamer.service.catch_up import CatchUp
from streamer.service.consistency import ConsistentReads
from streamer.service.dog_feeding import DogFeeding
from streamer.service.drift import DriftDetector
from streamer.service.housekeeping import Housekeeping
from streamer.service.publishing import Publisher
from streamer.service.service import Service
from streamer.sources import comparing, dead_letters, delta_tables
from streamer.sources.lifecycle import SourceLifecycle
from streamer.sources.runner import SourceRunner
from streamer.spark import failures, jvm
from streamer.spark.workspace import SharedHome, Workspace
from streamer.tables import bulk, changes, renaming, verification, violations
from streamer.tables.lifecycle import Lifecycle


class Runtime:
    """Builds the parts, and binds each operation to the workspace that it runs in.

    A part that must not wait for the others gets a separate workspace, whose Spark session is cloned at its first use.
    """

    def __init__(self, spark: SparkSession | None, home: Home, catalog: Catalog, project: Project | None) -> None:
        shared = SharedHome(spark, home, catalog, project)
        self.workspace = writer = Workspace(shared, "writer")
        # Its clone is made now, so that it takes the settings that the session had when it was handed in.
        _ = writer.session
        reader, mirroring = Workspace(shared), Workspace(shared, "sources")
        self.refresher = refresher = Refresher(writer)
        self.lifecycle = lifecycle = Lifecycle(writer, refresher)
        self.sources = SourceLifecycle(mirroring, lifecycle)
        self.publisher = publisher = Publisher(refresher, Workspace(shared, "publications"))
        self.consistent = ConsistentReads(refresher, reader)
        self.dog_feeding = DogFeeding(Workspace(shared, "monitoring"), lifecycle)
        self.housekeeping = Housekeeping(Workspace(shared), lifecycle, refresher.indexer, self.dog_feeding)
        runner, is_alive = SourceRunner(mirroring, self.sources), partial(failures.is_alive, shared.spark)
        self.served: handover.Calls = {
            "refresh": refresher.refresh_by_name,
            "refresh all": refresher.refresh_all,
            "verify": lambda name: verification.verify(writer, refresher, catalog.table(name)),
            "explain": lambda name: explanation.explain(writer, refresher, catalog.table(name)),
            "analyze": lambda name: explanation.analyze(writer, refresher, catalog.table(name)),
        }
        chores: list[Callable[[], object]] = [
            *self.housekeeping.chores,
            partial(publisher.send_all, is_patient=True),
            partial(handover.serve, catalog.services, self.served, is_alive),
            DriftDetector(reader, refresher.storage).step,
        ]
        self.service = Service(refresher, reader, runner, chores)
        self.catch_up = partial(CatchUp, refresher, reader, runner, publisher)
        self.upgrade = cache(partial(upgrading.finish, writer, mirroring))
        self.repairer = Repairer(writer, refresher.storage)
        self.eraser = Eraser(writer, mirroring, refresher, lambda uid: publisher.send_all(is_patient=False, only=uid))
        self.namespace = partial(jvm.current_namespace, shared.spark)
        self.sql = partial(on_spark.run, writer, self.consistent)
        self.read = partial(reading.read, writer, self.consistent)
        self.changes = partial(changes.since, writer)
        self.bulk_create = partial(bulk.create, writer, lifecycle)
        self.rename = partial(renaming.rename, writer)
        self.violations = partial(violations.violations, writer, refresher)
        self.validate = partial(explanation.validate, writer, lifecycle.definer)
        self.seed_of = partial(restoring.seed_of, writer)
        self.restore = partial(restoring.restore, writer, lifecycle, self.sources)
        self.programs = Programs(writer, lifecycle.definer, project)
        self.planner = partial(Planner, writer, lifecycle, self.sources, self.programs, partial(self.sql, readable={}))
        self.apply = partial(applying.apply, catalog, lifecycle)
        self.add_delta_table = partial(delta_tables.add, writer)
        self.base_source = partial(delta_tables.find, reader)
        self.dead_letters = partial(dead_letters.read, writer, shared.spark)
        self.verify_source = partial(comparing.verify, mirroring, runner.read_unless_served)
        self.programs.register_functions()
