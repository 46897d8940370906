"""The catalog's tables. A change here needs a migration, and a new `FORMAT`."""

from datetime import datetime, timezone

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Float,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)

FORMAT = 3


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(timezone.utc).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=timezone.utc)


class Prose(TypeDecorator[str]):
    """Text that may quote a row. PostgreSQL cannot store a NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\0")


metadata = MetaData()

# One row. `revision` counts changes to definitions and names, so that other processes notice them cheaply.
# `stamp` counts every change that scheduling depends on, and a table's row has that of its own last one.
# `identity` is also in the home's copy of the definitions, once the catalog `is_copied`.
# No copy of this catalog has a later revision than `copied`.
# It `is_upgraded` once the home's tables have had what this release does to those of an earlier one.
header = Table(
    "header",
    metadata,
    Column("format", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("stamp", BigInteger, nullable=False),
    Column("identity", String(32), nullable=False),
    Column("is_copied", Boolean, nullable=False),
    Column("copied", BigInteger, nullable=False),
    Column("home", Text),
    Column("is_upgraded", Boolean, nullable=False),
)

stream_tables = Table(
    "stream_tables",
    metadata,
    Column("uid", String(32), primary_key=True),
    Column("name", String(400), nullable=False, unique=True),
    Column("location", Text, nullable=False),
    Column("phase", String(16), nullable=False),
    Column("definition", JSON, nullable=False),
    Column("binding", JSON, nullable=False),
    Column("delta_id", String(64)),
    Column("frontier", JSON),
    Column("fresh_at", Moment),
    Column("attempted_at", Moment),
    Column("vacuumed_at", Moment),
    Column("consecutive_errors", Integer, nullable=False),
    Column("last_error", Prose),
    Column("version", BigInteger, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("retry_at", Moment),
    Column("suspension", Text),
    Column("backoff", Integer, nullable=False),
    Column("strikes", Integer, nullable=False),
    Column("blown_at", Moment),
    Column("blow_reason", Text),
    Column("iterations", Integer),
    Column("rebuild_reason", Prose),
    Column("is_rebuild_approved", Boolean, nullable=False),
    Column("bulk", String(32)),
    Column("stamp", BigInteger, index=True, nullable=False),
    Column("file", Text),
)

# For each refresh group, its members' Delta ids and versions after the last round that all of them finished.
group_cuts = Table(
    "group_cuts",
    metadata,
    Column("name", String(400), primary_key=True),
    Column("versions", JSON, nullable=False),
)

# An empty delta commits nothing. A note says that a commit also holds at a later frontier.
notes = Table(
    "notes",
    metadata,
    Column("uid", String(32), primary_key=True),
    Column("delta_id", String(64), primary_key=True),
    Column("frontier", JSON, nullable=False),
)

# The times by which AUTO chooses, for each stored table. Losing them costs only a few choices.
costs = Table(
    "costs",
    metadata,
    Column("uid", String(32), primary_key=True),
    Column("delta_id", String(64), primary_key=True),
    Column("costs", JSON, nullable=False),
)

# The sorted copies of large inputs that refreshes have asked for. One that is built has a `version`.
indexes = Table(
    "indexes",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("source", String(64), nullable=False),
    Column("source_location", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("key", JSON, nullable=False),
    Column("columns", JSON, nullable=False),
    Column("users", JSON, nullable=False),
    Column("used_at", Moment, nullable=False),
    Column("misses", Integer, nullable=False),
    Column("sought", BigInteger, nullable=False),
    Column("rows_per_key", Double),
    Column("version", BigInteger),
    Column("size", BigInteger, nullable=False),
    Column("note", Prose),
)

refreshes = Table(
    "refreshes",
    metadata,
    Column("refresh_id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("uid", String(32), nullable=False, index=True),
    Column("start_time", Moment, nullable=False, index=True),
    Column("duration_ms", Float, nullable=False),
    Column("delay_ms", Float),
    Column("status", String(16), nullable=False),
    Column("action", String(16)),
    Column("initiated_by", String(16), nullable=False),
    Column("cause", Text),
    Column("rows_inserted", BigInteger, nullable=False),
    Column("rows_deleted", BigInteger, nullable=False),
    Column("reason", Prose),
    Column("change_ratio", Double),
    Column("rescanned", JSON, nullable=False),
    Column("error_message", Prose),
    Column("frontier", JSON),
    sqlite_autoincrement=True,
)

# What each table's refreshes of one outcome have come to since it was made.
tallies = Table(
    "tallies",
    metadata,
    Column("uid", String(32), primary_key=True),
    Column("outcome", String(16), primary_key=True),
    Column("refreshes", BigInteger, nullable=False),
    Column("duration_ms", Double, nullable=False),
    Column("rows_inserted", BigInteger, nullable=False),
    Column("rows_deleted", BigInteger, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("alert_id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Moment, nullable=False),
    Column("event", String(32), nullable=False),
    Column("severity", String(8), nullable=False),
    Column("subject", Text, nullable=False),
    Column("message", Prose, nullable=False),
    sqlite_autoincrement=True,
)

# The last alert that each receiver has taken.
deliveries = Table(
    "deliveries",
    metadata,
    Column("receiver", String(16), primary_key=True),
    Column("alert_id", BigInteger, nullable=False),
    Column("error", Prose),
)

# At most one row: what a service last found in the sources' logs, for those who have no Spark.
surveys = Table(
    "surveys",
    metadata,
    Column("record", JSON, nullable=False),
)

# A source that is mirrored, or a pattern of topics. Its mirror's own commit is the truth of its progress.
sources = Table(
    "sources",
    metadata,
    Column("uid", String(32), primary_key=True),
    Column("name", String(400), nullable=False, unique=True),
    Column("record", JSON, nullable=False),
    Column("fresh_at", Moment),
    Column("lag", BigInteger),
    Column("released", BigInteger),
)

publications = Table(
    "publications",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("uid", String(32), nullable=False),
    Column("record", JSON, nullable=False),
)

# The databases, tables, views and functions that Spark's in-memory catalog would forget.
spark_names = Table(
    "spark_names",
    metadata,
    Column("kind", String(16), primary_key=True),
    Column("name", String(400), primary_key=True),
    Column("entry", JSON, nullable=False),
)

# Settings, gates, watermarks and groups.
controls = Table(
    "controls",
    metadata,
    Column("kind", String(16), primary_key=True),
    Column("name", String(400), primary_key=True),
    Column("record", JSON, nullable=False),
)

# The refreshes that are waiting or running, and those of the last hour.
jobs = Table(
    "jobs",
    metadata,
    Column("job_id", String(32), primary_key=True),
    Column("members", JSON, nullable=False),
    Column("kind", String(24), nullable=False),
    Column("status", String(16), nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("worker", Text),
    Column("enqueued_at", Moment, nullable=False),
    Column("started_at", Moment),
    Column("finished_at", Moment, index=True),
    Column("is_cancelled", Boolean, nullable=False),
)

# Locks, the service's own lease, and one for each service that is running or standing by.
leases = Table(
    "leases",
    metadata,
    Column("name", String(80), primary_key=True),
    Column("holder", String(32), nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("about", JSON, nullable=False),
)

# The manual refreshes that other processes have handed to the service.
requests = Table(
    "requests",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("made_at", Moment, nullable=False),
    Column("is_answered", Boolean, nullable=False),
    Column("record", JSON, nullable=False),
)

# At most one row. An idle service writes only this, however many tables it finds fresh.
beats = Table(
    "beats",
    metadata,
    Column("record", JSON, nullable=False),
)

# What sharing the changes of each Delta table has saved.
scans = Table(
    "scans",
    metadata,
    Column("delta_id", String(64), primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("scans", BigInteger, nullable=False),
    Column("bytes_requested", BigInteger, nullable=False),
    Column("bytes_scanned", BigInteger, nullable=False),
)
