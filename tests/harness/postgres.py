"""A PostgreSQL server of the test's own, on loopback: in a container, or in a temporary folder."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from benchmarks.servers import LOOPBACK, free_ports, running
from tests.harness.containers import Container, has_docker


class PostgresError(Exception):
    pass


class Postgres:
    def __init__(self, psql, port):
        self.port = port
        self.psql = [*psql, "-XqAt", "-v", "ON_ERROR_STOP=1", "-h", LOOPBACK, "-p", str(port), "-U", "postgres"]

    def execute(self, script):
        """Run statements, and give what they print."""
        environment = {"PGCLIENTENCODING": "UTF8", "LC_ALL": "C.UTF-8"}
        done = subprocess.run(self.psql, input=script, capture_output=True, encoding="utf-8", env=environment)
        if done.returncode:
            raise PostgresError(done.stderr)
        return done.stdout

    def fetch(self, query, zone="UTC"):
        """A query's column names, and its rows as JSON spells them."""
        names, rows = self.execute(f"""
            SET TIME ZONE '{zone}';
            CREATE TEMPORARY VIEW result AS {query};
            SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = 'result'::regclass;
            SELECT coalesce(jsonb_agg(to_jsonb(whole_row)), '[]') FROM result AS whole_row;
        """).splitlines()
        names = json.loads(names)
        return names, [[row[name] for name in names] for row in json.loads(rows, parse_float=Decimal)]


def _programs():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = installed[-1] if installed else shutil.which("initdb")
    if initdb is None:
        raise PostgresError("PostgreSQL's server is not installed. On Debian: apt-get install postgresql")
    return Path(initdb).resolve().parent


def running_postgres():
    return _in_container() if has_docker() else _as_process()


@contextmanager
def _in_container():
    (port,) = free_ports(1)
    script = (
        "gosu postgres initdb -A trust --locale=C.UTF-8 --no-sync && "
        f"exec gosu postgres postgres -p {port} -F -h {LOOPBACK} -c wal_level=logical"
    )
    with running(Container("postgres:17", script, "ready to accept connections")) as server:
        yield Postgres([shutil.which("docker"), "exec", "-i", server.id, "psql"], port)


@contextmanager
def _as_process():
    programs, (port,) = _programs(), free_ports(1)
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="streamer-pg-") as folder:
        if user:
            shutil.chown(folder, user)
        data, log = Path(folder, "data"), Path(folder, "log")
        initdb = [programs / "initdb", "-D", data, "-U", "postgres", "-A", "trust", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run(initdb, user=user, cwd=folder, check=True, capture_output=True)
        start = [programs / "postgres", "-D", data, "-k", folder, "-p", str(port), "-F", "-h", LOOPBACK]
        start += ["-c", "wal_level=logical"]
        with log.open("w") as output:
            server = subprocess.Popen(start, user=user, cwd=folder, stdout=output, stderr=output)
        try:
            ready = [programs / "pg_isready", "-q", "-h", folder, "-p", str(port)]
            deadline = time.monotonic() + 60
            while subprocess.run(ready).returncode:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise PostgresError(log.read_text())
                time.sleep(0.1)
            yield Postgres([programs / "psql"], port)
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()
