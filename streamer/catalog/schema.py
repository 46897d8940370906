"""The catalog's tables. A change here needs a migration, and a new `FORMAT`."""

from datetime import datetime, timezone

import sqlalchemy as sa

FORMAT = 4


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(timezone.utc).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=timezone.utc)


class Prose(sa.TypeDecorator[str]):
    """Text that may quote a row. PostgreSQL cannot store a NUL."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\\0")


metadata = sa.MetaData()

# One row. `revision` counts changes to definitions and names, so that other processes notice them cheaply.
# `stamp` counts every change that scheduling depends on. A row of `stream_tables` has the stamp of its last change.
# The home keeps copies of the definitions, named by `identity` and revision. `is_copied` is set once one exists, and
# none has a later revision than `copied`.
# `is_upgraded` is set once the tables that an earlier release made have been upgraded for this one.
header = sa.Table(
    "header",
    metadata,
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("stamp", sa.BigInteger, nullable=False),
    sa.Column("identity", sa.String(32), nullable=False),
    sa.Column("is_copied", sa.Boolean, nullable=False),
    sa.Column("copied", sa.BigInteger, nullable=False),
    sa.Column("home", sa.Text),
    sa.Column("is_upgraded", sa.Boolean, nullable=False),
)

stream_tables = sa.Table(
    "stream_tables",
    metadata,
    sa.Column("uid", sa.String(32), primary_key=True),
    sa.Column("name", sa.String(400), nullable=False, unique=True),
    sa.Column("location", sa.Text, nullable=False),
    sa.Column("phase", sa.String(16), nullable=False),
    sa.Column("definition", sa.JSON, nullable=False),
    sa.Column("binding", sa.JSON, nullable=False),
    sa.Column("delta_id", sa.String(64)),
    sa.Column("frontier", sa.JSON),
    sa.Column("fresh_at", Moment),
    sa.Column("attempted_at", Moment),
    sa.Column("vacuumed_at", Moment),
    sa.Column("consecutive_errors", sa.Integer, nullable=False),
    sa.Column("last_error", Prose),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("retries", sa.Integer, nullable=False),
    sa.Column("retry_at", Moment),
    sa.Column("suspension", sa.Text),
    sa.Column("backoff", sa.Integer, nullable=False),
    sa.Column("strikes", sa.Integer, nullable=False),
    sa.Column("blown_at", Moment),
    sa.Column("blow_reason", sa.Text),
    sa.Column("iterations", sa.Integer),
    sa.Column("rebuild_reason", Prose),
    sa.Column("is_rebuild_approved", sa.Boolean, nullable=False),
    sa.Column("bulk", sa.String(32)),
    sa.Column("stamp", sa.BigInteger, index=True, nullable=False),
    sa.Column("file", sa.Text),
)

# For each refresh group, its members' Delta ids and versions after the last round that all of them finished.
group_cuts = sa.Table(
    "group_cuts",
    metadata,
    sa.Column("name", sa.String(400), primary_key=True),
    sa.Column("versions", sa.JSON, nullable=False),
)

# An empty delta commits nothing. A note says that a commit also holds at a later frontier.
notes = sa.Table(
    "notes",
    metadata,
    sa.Column("uid", sa.String(32), primary_key=True),
    sa.Column("delta_id", sa.String(64), primary_key=True),
    sa.Column("frontier", sa.JSON, nullable=False),
)

# The times by which AUTO chooses, for each stored table. Losing them costs only a few choices.
costs = sa.Table(
    "costs",
    metadata,
    sa.Column("uid", sa.String(32), primary_key=True),
    sa.Column("delta_id", sa.String(64), primary_key=True),
    sa.Column("costs", sa.JSON, nullable=False),
)

# The sorted copies of large inputs that refreshes have asked for. One that is built has a `version`.
indexes = sa.Table(
    "indexes",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("source", sa.String(64), nullable=False),
    sa.Column("source_location", sa.Text, nullable=False),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("key", sa.JSON, nullable=False),
    sa.Column("columns", sa.JSON, nullable=False),
    sa.Column("users", sa.JSON, nullable=False),
    sa.Column("used_at", Moment, nullable=False),
    sa.Column("misses", sa.Integer, nullable=False),
    sa.Column("sought", sa.BigInteger, nullable=False),
    sa.Column("rows_per_key", sa.Double),
    sa.Column("version", sa.BigInteger),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("note", Prose),
)

refreshes = sa.Table(
    "refreshes",
    metadata,
    sa.Column("refresh_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("uid", sa.String(32), nullable=False, index=True),
    sa.Column("start_time", Moment, nullable=False, index=True),
    sa.Column("duration_ms", sa.Float, nullable=False),
    sa.Column("delay_ms", sa.Float),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("action", sa.String(16)),
    sa.Column("initiated_by", sa.String(16), nullable=False),
    sa.Column("cause", sa.Text),
    sa.Column("rows_inserted", sa.BigInteger, nullable=False),
    sa.Column("rows_deleted", sa.BigInteger, nullable=False),
    sa.Column("reason", Prose),
    sa.Column("change_ratio", sa.Double),
    sa.Column("rescanned", sa.JSON, nullable=False),
    sa.Column("error_message", Prose),
    sa.Column("frontier", sa.JSON),
    sa.Column("rows_kept_out", sa.BigInteger, nullable=False),
    sa.Column("violations", sa.JSON, nullable=False),
    sqlite_autoincrement=True,
)

# What each table's refreshes of one outcome have come to since it was made.
tallies = sa.Table(
    "tallies",
    metadata,
    sa.Column("uid", sa.String(32), primary_key=True),
    sa.Column("outcome", sa.String(16), primary_key=True),
    sa.Column("refreshes", sa.BigInteger, nullable=False),
    sa.Column("duration_ms", sa.Double, nullable=False),
    sa.Column("rows_inserted", sa.BigInteger, nullable=False),
    sa.Column("rows_deleted", sa.BigInteger, nullable=False),
    sa.Column("rows_kept_out", sa.BigInteger, nullable=False),
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("alert_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("time", Moment, nullable=False),
    sa.Column("event", sa.String(32), nullable=False),
    sa.Column("severity", sa.String(8), nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("message", Prose, nullable=False),
    sqlite_autoincrement=True,
)

# The last alert that each receiver has taken.
deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("receiver", sa.String(16), primary_key=True),
    sa.Column("alert_id", sa.BigInteger, nullable=False),
    sa.Column("error", Prose),
)

# At most one row: what a service last found in the sources' logs, for commands that run without Spark.
surveys = sa.Table(
    "surveys",
    metadata,
    sa.Column("record", sa.JSON, nullable=False),
)

# A source that is mirrored, or a pattern of topics. Its mirror's own commit is the truth of its progress.
sources = sa.Table(
    "sources",
    metadata,
    sa.Column("uid", sa.String(32), primary_key=True),
    sa.Column("name", sa.String(400), nullable=False, unique=True),
    sa.Column("record", sa.JSON, nullable=False),
    sa.Column("fresh_at", Moment),
    sa.Column("lag", sa.BigInteger),
    sa.Column("released", sa.BigInteger),
)

publications = sa.Table(
    "publications",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("uid", sa.String(32), nullable=False),
    sa.Column("record", sa.JSON, nullable=False),
)

# The databases, tables, views and functions that Spark's in-memory catalog would forget.
spark_names = sa.Table(
    "spark_names",
    metadata,
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("name", sa.String(400), primary_key=True),
    sa.Column("entry", sa.JSON, nullable=False),
)

# Settings, gates, watermarks and groups.
controls = sa.Table(
    "controls",
    metadata,
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("name", sa.String(400), primary_key=True),
    sa.Column("record", sa.JSON, nullable=False),
)

# The refreshes that are waiting or running, and those of the last hour.
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("job_id", sa.String(32), primary_key=True),
    sa.Column("members", sa.JSON, nullable=False),
    sa.Column("kind", sa.String(24), nullable=False),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("worker", sa.Text),
    sa.Column("enqueued_at", Moment, nullable=False),
    sa.Column("started_at", Moment),
    sa.Column("finished_at", Moment, index=True),
    sa.Column("is_cancelled", sa.Boolean, nullable=False),
)

# Locks, the service's own lease, and one for each service that is running or standing by.
leases = sa.Table(
    "leases",
    metadata,
    sa.Column("name", sa.String(80), primary_key=True),
    sa.Column("holder", sa.String(32), nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("about", sa.JSON, nullable=False),
)

# The calls that other processes have handed to the service.
requests = sa.Table(
    "requests",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("made_at", Moment, nullable=False),
    sa.Column("is_answered", sa.Boolean, nullable=False),
    sa.Column("record", sa.JSON, nullable=False),
)

# At most one row. An idle service writes only this, however many tables it finds fresh.
beats = sa.Table(
    "beats",
    metadata,
    sa.Column("record", sa.JSON, nullable=False),
)

# What sharing the changes of each Delta table has saved.
scans = sa.Table(
    "scans",
    metadata,
    sa.Column("delta_id", sa.String(64), primary_key=True),
    sa.Column("requests", sa.BigInteger, nullable=False),
    sa.Column("scans", sa.BigInteger, nullable=False),
    sa.Column("bytes_requested", sa.BigInteger, nullable=False),
    sa.Column("bytes_scanned", sa.BigInteger, nullable=False),
)
