import pytest

from streamer import SourceError
from tests.harness.brokers import running_kafka


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with running_kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


class Mirrored:
    """A new topic, and the source that mirrors it."""

    def __init__(self, st, kafka, name="t", topic=None, partitions=1):
        self.st, self.kafka, self.name, self.topic = st, kafka, name, kafka.topic(topic, partitions)

    def send(self, *messages, partition=0):
        return self.kafka.send(self.topic, *messages, partition=partition)

    def add(self, **options):
        return self.st.add_debezium_source(self.name, bootstrap_servers=self.kafka.servers, topic=self.topic, **options)

    def after(self, *messages):
        """The mirror's rows after one more batch."""
        self.send(*messages)
        self.st.run(once=True)
        return self.rows

    def stops(self, code, *messages):
        """The error at which these leave it, with its rows as they were."""
        before = self.rows
        with pytest.raises(SourceError, match=code) as refusal:
            self.after(*messages)
        assert (self.rows, self.status.status) == (before, "ERROR")
        assert any(code in (check.detail or "") for check in self.st.health_check(quick=True))
        return refusal.value

    @property
    def rows(self):
        return sorted(map(tuple, self.st.read(self.name).collect()), key=repr)

    @property
    def status(self):
        return self.st.sources(self.name)[0]


@pytest.fixture
def mirrored(st, kafka):
    return lambda *arguments, **options: Mirrored(st, kafka, *arguments, **options)


@pytest.fixture
def t(mirrored):
    return mirrored()
