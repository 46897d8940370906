"""A real Kafka broker, with a plain listener and one that takes TLS and a password."""

import json
import subprocess
import uuid
from contextlib import contextmanager

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from tests.harness.processes import LOOPBACK, Process, free_ports, java, properties

USER, PASSWORD = "reader", "correct-horse-41"
CLUSTER = "c3RyZWFtZXItdGVzdC0wMQ"


def settings(folder, ports, bound_to):
    """`folder` is where the broker finds its key and keeps its log."""
    plain, secure, controller = ports
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{LOOPBACK}:{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{bound_to}:{plain},SECURE://{bound_to}:{secure},CONTROLLER://{LOOPBACK}:{controller}",
        "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{plain},SECURE://{LOOPBACK}:{secure}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": f"{folder}/server.pem",
        "log.dirs": f"{folder}/data",
        "log.cleaner.dedupe.buffer.size": 2 << 20,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "broker.session.timeout.ms": 4000,
        "broker.heartbeat.interval.ms": 1000,
    }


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
    ports, certificate = free_ports(3), folder / "certificate.pem"
    names = ["-subj", "/CN=broker", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    files = ["-keyout", folder / "key.pem", "-out", certificate]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files], check=True, capture_output=True
    )
    (folder / "server.pem").write_text((folder / "key.pem").read_text() + certificate.read_text())
    file = properties(folder / "server.properties", settings(folder, ports, LOOPBACK))
    subprocess.run(
        java("kafka.tools.StorageTool", "format", "-t", CLUSTER, "-c", file), check=True, capture_output=True
    )
    server = Process(java("kafka.Kafka", file), folder / "kafka.log", "Kafka Server started")
    try:
        server.start()
        yield Kafka(server, ports, certificate)
    finally:
        server.kill()
