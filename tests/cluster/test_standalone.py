"""A real Spark master and two workers, a pipeline under spark-submit, and a catalog in PostgreSQL."""

import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from pyspark.find_spark_home import _find_spark_home

from benchmarks.servers import LOOPBACK, free_ports
from streamer import Streamer
from streamer.spark.jars import local_jars
from streamer.spark.requirements import find_java
from tests.harness.command import COMMAND, as_json, streamer
from tests.harness.services import SHOP, started
from tests.harness.versions import append, check_shop

SPARK = {"SPARK_HOME": _find_spark_home(), "SPARK_LOCAL_IP": LOOPBACK, "SPARK_DAEMON_MEMORY": "256m"}


def submit(tmp_path, master, **conf):
    """The jars are those of a local session, so that nothing is fetched."""
    jars = local_jars(find_java(), tmp_path / "ivy.log")
    conf = {
        "spark.driver.extraClassPath": (path := os.pathsep.join(map(str, jars))),
        "spark.executor.extraClassPath": path,
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        **conf,
    }
    return ["submit", "--master", master, "--no-fetch", *(f"--conf={key}={value}" for key, value in conf.items())]


@pytest.fixture
def cluster(tmp_path):
    """The master's URL, and the workers."""
    (port, *pages), program = free_ports(4), Path(SPARK["SPARK_HOME"], "bin/spark-class")
    address, own = f"spark://{LOOPBACK}:{port}", SPARK | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    with ExitStack() as stack:

        def start(name, kind, *arguments):
            command = [program, f"org.apache.spark.deploy.{kind}", "--host", LOOPBACK, "--webui-port", pages.pop()]
            return stack.enter_context(started([*command, *arguments], tmp_path / f"{name}.log", **own))

        master = start("master", "master.Master", "--port", port)
        master.until(lambda: "ALIVE" in master.output)
        sizes = ["--cores", 1, "--memory", "1g"]
        workers = [start(name, "worker.Worker", *sizes, "--work-dir", tmp_path / name, address) for name in "ab"]
        master.until(lambda: master.output.count("Registering worker") == 2)
        yield address, workers


def executors(workers):
    found = []
    for child in (child for worker in workers for child in psutil.Process(worker.process.pid).children()):
        with suppress(psutil.Error):
            found += [child] if "CoarseGrainedExecutorBackend" in " ".join(child.cmdline()) else []
    return found


def test_every_version_is_exact_after_an_executor_and_then_the_driver_are_killed(tmp_path, cluster, url):
    (address, workers), home = cluster, tmp_path / "home"
    own = SPARK | {"STREAMER_HOME": home, "STREAMER_CATALOG": url, "STREAMER_LEASE_SECONDS": 10}
    # An executor that needed Python, let alone a module of ours, would fail.
    command = [*COMMAND, *submit(tmp_path, address, **{"spark.pyspark.python": "/bin/false"}), "--"]
    (tmp_path / "shop.sql").write_text(SHOP)
    with started([*command, "sql", "-f", "shop.sql"], tmp_path / "sql.log", **own) as making:
        assert making.process.wait(600) == 0, making.output[-5000:]
    client = Streamer(home=home, catalog=url)

    def is_refreshing():
        return client.worker_pool_status().active_workers

    with started([*command, "run"], tmp_path / "first.log", **own) as driver:
        driver.until(lambda: client.services() and len(executors(workers)) == 2)
        append(home, 10)
        driver.until(is_refreshing)
        executors(workers)[0].kill()
        driver.until(lambda: check_shop(home) == {13})
        append(home, 100)
        driver.until(is_refreshing)
        driver.signal(signal.SIGKILL)
    append(home, 1000)
    with started([*command, "run"], tmp_path / "second.log", **own) as driver:
        driver.until(lambda: check_shop(home) == {1113})
    later = [line for line in client.get_refresh_history() if line.initiated_by != "INITIAL" and line.action]
    assert {line.action for line in later} == {"DIFFERENTIAL"}


def test_a_second_application_on_a_hive_metastore_finds_the_tables_by_name(tmp_path):
    hive = {"spark.sql.catalogImplementation": "hive", "spark.sql.warehouse.dir": tmp_path / "warehouse"}
    command, how = [*submit(tmp_path, "local[2]", **hive), "--", "sql"], {"cwd": tmp_path, **SPARK}
    (tmp_path / "shop.sql").write_text(SHOP + "ALTER STREAM TABLE overall RENAME TO everything")
    with started([*COMMAND, *command, "-f", "shop.sql"], tmp_path / "1.log", STREAMER_HOME="home", **SPARK) as first:
        assert first.process.wait(600) == 0, first.output[-5000:]
    query = "SELECT concat('total=', total) FROM everything"
    with started([*COMMAND, *command, query], tmp_path / "2.log", STREAMER_HOME="another", **SPARK) as second:
        assert second.process.wait(600) == 0 and "total=3" in second.output, second.output[-5000:]
    assert as_json(tmp_path / "another", "list", **how) == []


def test_sigterm_to_spark_submit_lets_a_refresh_finish(tmp_path):
    home, slow = tmp_path / "home", "reflect('java.lang.Thread', 'sleep', x * 1L)"
    script = f"CREATE TABLE t (x INT); CREATE STREAM TABLE slept AS SELECT x, {slow} AS nothing FROM t"
    streamer(home, "sql", script)
    streamer(home, "sql", "INSERT INTO t VALUES (6000)")
    client, command = Streamer(home=home), [*COMMAND, *submit(tmp_path, "local[2]"), "--", "run", "--grace", "100"]
    with started(command, tmp_path / "run.log", STREAMER_HOME=home, STREAMER_METRICS_PORT=0, **SPARK) as driver:
        driver.until(lambda: "Keeping 1" in driver.output and client.worker_pool_status().active_workers)
        driver.process.terminate()
        assert driver.process.wait(120) == 0, driver.output[-5000:]
    assert {(line.status, line.rows_inserted) for line in client.get_refresh_history(max_rows=1)} == {("COMPLETED", 1)}
