"""Rounds of migrations. After each, every mirror equals its table or is held; and after its remedy, it equals it."""

import json
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation

from benchmarks.servers import LOOPBACK
from streamer import SourceError, Streamer
from tests.harness.brokers import running_kafka
from tests.harness.connectors import running_debezium
from tests.harness.delta import eventually
from tests.harness.mariadb import running_mariadb
from tests.harness.postgres import running_postgres
from tests.migrations.tables import Table

_REMEDY_ROUNDS = 8


class Database:
    """`prefix` names its connector, and the pattern's database in the home."""

    def __init__(self, prefix, server, kafka, draw, count):
        self.prefix, self.server, self.kafka = prefix, server, kafka
        self.is_postgres = prefix == "pg"
        self.schema, self._beat = "public" if self.is_postgres else "shop", 0
        self.tables = [Table(f"t{number}", self.is_postgres, draw) for number in range(count)]
        self.signals = kafka.topic(f"signals-{prefix}")
        if not self.is_postgres:
            server.execute("CREATE DATABASE shop")
        self.execute(["CREATE TABLE beat (id int PRIMARY KEY)", *(line for t in self.tables for line in t.create())])

    @property
    def url(self):
        kind, user = ("postgresql", "postgres") if self.is_postgres else ("mariadb", "root")
        return f"jdbc:{kind}://{LOOPBACK}:{self.server.port}/{'postgres' if self.is_postgres else 'shop'}?user={user}"

    def connector(self, folder):
        own = (
            {"provide.transaction.metadata": "true"} if self.is_postgres else self.server.connector(self.prefix, folder)
        )
        return own | {
            "table.include.list": rf"{self.schema}\..*",
            "signal.enabled.channels": "kafka",
            "signal.kafka.topic": self.signals,
            "signal.kafka.groupId": self.signals,
            "signal.kafka.bootstrap.servers": self.kafka.servers,
            "signal.poll.interval.ms": 200,
        }

    def execute(self, statements):
        return self.server.execute("USE shop;" * (not self.is_postgres) + ";".join(statements) + ";")

    def wait_until_quiet(self):
        self._beat += 1
        self.execute([f"INSERT INTO beat VALUES ({self._beat})"])
        topic = f"{self.prefix}.{self.schema}.beat"
        eventually(lambda: self.kafka.has_messages(topic))
        eventually(lambda: json.loads(self.kafka.read(topic)[-1].key)["payload"]["id"] == self._beat)

    def rows(self, table):
        if self.is_postgres:
            names, rows = self.server.fetch(f"SELECT * FROM {table.name}")
        else:
            names, *rows = (line.split("\t") for line in self.execute([f"SELECT * FROM {table.name}"]).splitlines())
        return [dict(zip(names, row, strict=True)) for row in rows]


def run(folder, seed, migrations, tables, say=print):
    """Gives how often each kind of migration was made, and how often a mirror was found in each state."""
    draw, tally = random.Random(seed), Counter()
    with ExitStack() as stack:
        kafka, postgres = stack.enter_context(running_kafka(folder)), stack.enter_context(running_postgres())
        servers = {"pg": postgres, "maria": stack.enter_context(running_mariadb(folder))}
        databases = [Database(prefix, server, kafka, draw, tables) for prefix, server in servers.items()]
        connectors = {own.prefix: own.connector(folder) for own in databases}
        debezium = stack.enter_context(running_debezium(folder, kafka, postgres, connectors))
        st = Streamer(home=folder / "home", project=False)
        for own in databases:
            own.wait_until_quiet()
            options = {"topic_pattern": rf"{own.prefix}\.{own.schema}\.t\d+", "signal_topic": own.signals}
            st.add_debezium_source(own.prefix, bootstrap_servers=kafka.servers, **options)
        assert not _held(st, databases)
        while tally["migrations"] < migrations:
            kills = draw.random() < 0.3 or not tally["kills"]
            for own in databases:
                _migrate(own, draw, tally)
            if kills:
                time.sleep(draw.random() / 2)
                debezium.kill()
                for own in databases:
                    own.execute([line for table in own.tables for line in table.writes()])
                debezium.start()
                tally["kills"] += 1
            held = _held(st, databases)
            tally.update([*held.values(), *["equal at once"] * (2 * tables - len(held))])
            say(f"{tally['migrations']} migrations{', a kill' * kills}; held: {held}")
            _mend(st, databases, held)
        for own in databases:
            for table in own.tables:
                found = st.verify_source(f"{own.prefix}.{table.name}", url=own.url, wait_seconds=0)
                assert found.ok and not found.not_compared, found
    return tally


def _migrate(database, draw, tally):
    for table in database.tables:
        statements = table.writes()
        for _ in range(draw.randint(1, 3)):
            kind, own = table.migration()
            statements += [*own, *table.writes()]
            tally.update(["migrations", kind])
        database.execute(["BEGIN", *statements, "COMMIT"] if draw.random() < 0.3 else statements)


def _mend(st, databases, held):
    """The sources ask for their snapshots themselves."""
    for _ in range(_REMEDY_ROUNDS):
        for own in databases:
            told = {source.name: f"{source.reason} {source.last_error}" for source in st.sources(quick=True)}
            unknown = [table for table in own.tables if "IDENTITY FULL" in told[f"{own.prefix}.{table.name}"]]
            unknown = [table for table in unknown if own.is_postgres]
            own.execute(["SELECT 1", *(table.identify_fully() for table in unknown)])
        if not held:
            return
        time.sleep(2)
        held = _held(st, databases)
    raise AssertionError(
        [(own.name, own.status, own.reason, own.last_error) for own in st.sources() if own.name in held]
    )


def _held(st, databases):
    """At a quiet point, why each held source is. What the others show must be right, and health must name these."""
    for own in databases:
        own.wait_until_quiet()
    time.sleep(0.5)
    with suppress(SourceError):
        st.run(once=True)
    held, found = {}, {source.name: source for source in st.sources(quick=True)}
    told = " ".join(check.detail or "" for check in st.health_check(quick=True))
    for own, table in [(each, table) for each in databases for table in each.tables]:
        source = found[name := f"{own.prefix}.{table.name}"]
        if source.status != "ACTIVE":
            assert name in told, (source, told)
            held[name] = source.last_error[1:].partition("]")[0] if source.last_error else source.status
        if source.status in ("ACTIVE", "PARTIAL"):
            ours, theirs = [row.asDict() for row in st.read(name).collect()], own.rows(table)
            names = sorted(theirs[0] if source.status == "ACTIVE" else st.read(name).columns)
            assert names == sorted(st.read(name).columns), (source, names)
            sides = [Counter(tuple(_plain(row[n]) for n in names) for row in rows) for rows in (ours, theirs)]
            assert sides[0] == sides[1], (source, names, sides[0] - sides[1], sides[1] - sides[0])
    return held


def _plain(value):
    """As each database's client and Spark all spell it."""
    if isinstance(value, list):
        return len(value), float(value[-1])
    with suppress(InvalidOperation):
        return Decimal(str(value))
    with suppress(ValueError):
        return datetime.fromisoformat(str(value))
    return None if value == "NULL" else value
