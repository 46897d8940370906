"""Real Debezium, in a standalone Kafka Connect worker."""

import shlex

from benchmarks.servers import DEBEZIUM, LOOPBACK, Process, free_ports, java, properties, running
from tests.harness.containers import Container, has_docker

_JSON = "org.apache.kafka.connect.json.JsonConverter"
_READY = "Processing messages"


def running_debezium(folder, kafka, postgres, connectors):
    """`connectors` has each one's own settings, by the prefix of its topics."""
    worker = {
        "bootstrap.servers": kafka.servers,
        "key.converter": _JSON,
        "value.converter": _JSON,
        "value.converter.replace.null.with.default": "false",
        "offset.storage.file.filename": folder / "offsets",
        "offset.flush.interval.ms": 5000,
        "plugin.discovery": "service_load",
        "listeners": f"http://{LOOPBACK}:{free_ports(1)[0]}",
        **({"plugin.path": "/kafka/connect"} if has_docker() else {}),
    }
    files = [properties(folder / "worker.properties", worker)]
    for prefix, own in connectors.items():
        usual = {
            "name": prefix,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": LOOPBACK,
            "database.port": postgres.port,
            "database.user": "postgres",
            "database.password": "unused",
            "database.dbname": "postgres",
            "topic.prefix": prefix,
            "slot.name": prefix,
            "publication.name": prefix,
            "publication.autocreate.mode": "filtered",
            "skipped.operations": "none",
            "poll.interval.ms": 50,
        }
        files.append(properties(folder / f"{prefix}.properties", usual | own))
    if has_docker():
        script = f"exec /kafka/bin/connect-standalone.sh {shlex.join(map(str, files))}"
        return running(Container(f"quay.io/debezium/connect:{DEBEZIUM}", script, _READY, folder))
    command = java("org.apache.kafka.connect.cli.ConnectStandalone", *files)
    return running(Process(command, folder / "connect.log", _READY))
