"""A MariaDB server of the test's own, on loopback, with a binary log."""

import getpass
import os
import shutil
import subprocess
from contextlib import contextmanager

from benchmarks.servers import LOOPBACK, Process, free_ports, running


class MariaDB:
    def __init__(self, port):
        self.port = port

    def execute(self, script):
        """Run statements, and give what they print, with a header and tabs."""
        command = [_program("mariadb"), "--no-defaults", "-B", "-h", LOOPBACK, "-P", str(self.port), "-u", "root"]
        done = subprocess.run(command, input=script, capture_output=True, encoding="utf-8")
        assert not done.returncode, done.stderr
        return done.stdout

    def connector(self, prefix, folder):
        return {
            "connector.class": "io.debezium.connector.mariadb.MariaDbConnector",
            "database.port": self.port,
            "database.user": "root",
            "database.password": "",
            "database.server.id": 99,
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": folder / f"{prefix}.history",
        }


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert found, "MariaDB's server is not installed. On Debian: apt-get install mariadb-server"
    return found


@contextmanager
def running_mariadb(folder):
    (port,), own = free_ports(1), ["--no-defaults", f"--datadir={folder / 'mariadb'}", f"--user={getpass.getuser()}"]
    install = [_program("mariadb-install-db"), *own, "--auth-root-authentication-method=normal", "--skip-test-db"]
    subprocess.run(install, check=True, capture_output=True)
    listening = [f"--bind-address={LOOPBACK}", f"--port={port}", "--socket=socket"]
    logging = ["--log-bin=log", "--binlog-format=ROW", "--server-id=1", "--innodb-flush-log-at-trx-commit=0"]
    command = [_program("mariadbd"), *own, *listening, *logging]
    with running(Process(command, folder / "mariadb.log", "ready for connections")):
        yield MariaDB(port)
