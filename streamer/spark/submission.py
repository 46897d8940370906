"""The spark-submit command line that runs one of Streamer's commands."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyspark.find_spark_home import _find_spark_home
from sqlalchemy import URL

from streamer.catalog.database import catalog_url
from streamer.catalog.home import Home
from streamer.errors import SetupError
from streamer.spark import jars, launch

_APPLICATION = Path(__file__).parents[1] / "submitted" / "main.py"
# Where each cluster manager that can run a Python driver takes that driver's environment.
_DRIVER_ENVIRONMENTS = {"yarn": "spark.yarn.appMasterEnv.", "k8s://": "spark.kubernetes.driverEnv."}
_DEFAULTS = {
    **launch.DELTA,
    # At Spark's own level, an idle service logs megabytes in minutes.
    "spark.log.level": "WARN",
    # It has no password, shows queries and settings, and can kill jobs.
    "spark.ui.enabled": "false",
    "spark.scheduler.mode": "FAIR",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.databricks.delta.snapshotPartitions": "2",
}


@dataclass(frozen=True)
class Submission:
    """How to submit. `fetches` is off if the cluster has the jars, and `passed` goes to spark-submit as it is."""

    home: Home
    catalog: str | None
    master: str | None = None
    is_on_cluster: bool = False
    conf: Mapping[str, str] = field(default_factory=dict)
    packages: Sequence[str] = ()
    fetches: bool = True
    passed: Sequence[str] = ()

    def command(self, arguments: Sequence[str]) -> list[str]:
        driver = self._for_a_remote_driver() if self.is_on_cluster else {"spark.pyspark.driver.python": sys.executable}
        is_on_kubernetes = self.is_on_cluster and (self.master or "").startswith("k8s://")
        packages = [*(jars.packages(self.home.root) if self.fetches else []), *self.packages]
        return [
            _program(),
            *(["--master", self.master] if self.master else []),
            *("--deploy-mode", "cluster" if self.is_on_cluster else "client", "--name", "streamer"),
            *(["--packages", ",".join(dict.fromkeys(packages))] if packages else []),
            *(part for item in (_DEFAULTS | driver | dict(self.conf)).items() for part in ("--conf", "=".join(item))),
            *self.passed,
            "local:///opt/streamer/main.py" if is_on_kubernetes else str(_APPLICATION),
            *("--home", self.home.shown(self.home.root), *arguments),
        ]

    def _for_a_remote_driver(self) -> dict[str, str]:
        prefix = next((key for kind, key in _DRIVER_ENVIRONMENTS.items() if (self.master or "").startswith(kind)), None)
        if prefix is None:
            message = f"Spark runs a Python driver in cluster mode only on YARN and Kubernetes, not on {self.master}."
            raise SetupError("CLUSTER_MODE", message, "Give such a --master, or use --deploy-mode client.")
        url = catalog_url(self.catalog) if self.catalog else None
        if self.home.local or url is None or url.get_backend_name() == "sqlite":
            hint = "Give a home such as s3a://bucket/lake, and a PostgreSQL URL in STREAMER_CATALOG."
            raise SetupError("CLUSTER_MODE", "A driver on another machine cannot reach a local home or catalog.", hint)
        if url.password or "password" in url.query:
            hint = "Leave it out, and give the driver PGPASSWORD from a secret, or a PGPASSFILE."
            raise SetupError("CLUSTER_MODE", "The catalog's password would show in the command.", hint)
        shown = URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
        return {f"{prefix}STREAMER_CATALOG": shown.render_as_string()}


def _program() -> str:
    """The cluster's own, if this machine has one."""
    found = None if "SPARK_HOME" in os.environ else shutil.which("spark-submit")
    return found or str(Path(_find_spark_home(), "bin", "spark-submit"))
