"""A real Kafka broker, with a plain listener and one that takes TLS and a password."""

import json
import shlex
import subprocess
import uuid
from contextlib import contextmanager

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks import servers
from benchmarks.servers import LOOPBACK
from tests.harness.containers import Container, has_docker

USER, PASSWORD = "reader", "correct-horse-41"


class Kafka:
    def __init__(self, server, ports, certificate):
        self.server, self.certificate = server, certificate
        self.servers, self.secure_servers = (f"{LOOPBACK}:{port}" for port in ports[:2])

    @contextmanager
    def admin(self):
        client = KafkaAdminClient(bootstrap_servers=self.servers)
        try:
            yield client
        finally:
            client.close()

    def has_messages(self, *topics):
        with self.admin() as client:
            return set(topics) <= set(client.list_topics()) and all(map(self.read, topics))

    def topic(self, name=None, partitions=1):
        name = name or f"db{uuid.uuid4().hex[:8]}.public.t"
        with self.admin() as client:
            client.create_topics({name: {"num_partitions": partitions, "replication_factor": 1}})
            client.wait_for_topics([name])
        return name

    def send(self, topic, *messages, partition=0):
        """Each is a key, a value and perhaps headers. What is not bytes or None goes as JSON."""
        producer = KafkaProducer(bootstrap_servers=self.servers, linger_ms=5)
        sent = [
            producer.send(topic, _bytes(value), _bytes(key), headers[0] if headers else None, partition)
            for key, value, *headers in messages
        ]
        producer.flush()
        offsets = [future.get().offset for future in sent]
        producer.close()
        return offsets

    def read(self, topic):
        consumer = KafkaConsumer(bootstrap_servers=self.servers)
        parts = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        consumer.assign(parts)
        consumer.seek_to_beginning()
        ends, found = consumer.end_offsets(parts), []
        while any(consumer.position(part) < end for part, end in ends.items()):
            found += [record for records in consumer.poll(500).values() for record in records]
        consumer.close()
        return found

    def delete_before(self, topic, offset):
        with self.admin() as client:
            client.delete_records({TopicPartition(topic, 0): offset})


def _bytes(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value, separators=(",", ":")).encode()


@contextmanager
def running_kafka(folder):
    ports, certificate = servers.free_ports(3), folder / "certificate.pem"
    names = ["-subj", "/CN=broker", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    files = ["-keyout", folder / "key.pem", "-out", certificate]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files], check=True, capture_output=True
    )
    (folder / "server.pem").write_text((folder / "key.pem").read_text() + certificate.read_text())
    file = servers.properties(folder / "server.properties", _settings(folder, *ports))
    with servers.running(_container(file) if has_docker() else servers.broker(file)) as server:
        yield Kafka(server, ports, certificate)


def _settings(folder, plain, secure, controller):
    usual = servers.broker_settings(folder, plain, controller)
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
    return usual | {
        "listeners": f"{usual['listeners']},SECURE://{LOOPBACK}:{secure}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT",
        "log.cleaner.backoff.ms": 500,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
    }


def _container(file):
    settings = shlex.quote(str(file))
    script = (
        f"/opt/kafka/bin/kafka-storage.sh format --ignore-formatted -t {servers.CLUSTER} -c {settings} && "
        f"exec /opt/kafka/bin/kafka-server-start.sh {settings}"
    )
    return Container(f"apache/kafka:{servers.KAFKA}", script, servers.BROKER_READY, file.parent)
