"""Servers that a test starts: on loopback, in a folder of their own, and ended by their ids."""

import socket
import subprocess
import time
from pathlib import Path

from filelock import FileLock

from streamer.spark.cache import cache_folder

LOOPBACK = "127.0.0.1"
KAFKA, DEBEZIUM = "4.3.1", "3.6.1.Final"
_ARTIFACTS = [
    f"org.apache.kafka:kafka_2.13:{KAFKA}",
    f"org.apache.kafka:connect-runtime:{KAFKA}",
    f"io.debezium:debezium-connector-postgres:{DEBEZIUM}",
    "org.slf4j:slf4j-simple:1.7.36",
]


def free_ports(count):
    sockets = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def properties(file, values):
    file.write_text("".join(f"{key}={str(value).replace(chr(92), chr(92) * 2)}\n" for key, value in values.items()))
    return file


def java(*arguments):
    """The command that runs a class of Kafka or Debezium."""
    quick = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    return ["java", *quick, "-cp", f"{_jars()}/*", *map(str, arguments)]


def _jars():
    folder = cache_folder() / "servers" / f"kafka-{KAFKA}-debezium-{DEBEZIUM}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "fetch.lock"):
        if not (folder / "jars").is_dir():
            one = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
            listed = "".join(one.format(*artifact.split(":")) for artifact in _ARTIFACTS)
            (folder / "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>streamer</groupId><artifactId>servers</artifactId>"
                f"<version>1</version><dependencies>{listed}</dependencies></project>"
            )
            command = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=fetched"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            (folder / "fetched").rename(folder / "jars")
    return folder / "jars"


class Process:
    """It is ready when its log has a certain line."""

    def __init__(self, command, log, ready):
        self._command, self._log, self._ready, self._running = command, Path(log), ready, None

    def start(self):
        with self._log.open("w") as output:
            self._running = subprocess.Popen(self._command, stdout=output, stderr=output)
        deadline = time.monotonic() + 300
        while self._ready not in (text := self._log.read_text(errors="replace")):
            assert self._running.poll() is None and time.monotonic() < deadline, text[-5000:]
            time.sleep(0.2)

    def kill(self):
        if self._running:
            self._running.kill()
            self._running.wait()
