"""Format 1."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    header = op.create_table(
        "header",
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sa.Column("identity", sa.String(32), nullable=False),
        sa.Column("is_copied", sa.Boolean, nullable=False),
        sa.Column("copied", sa.BigInteger, nullable=False),
        sa.Column("home", sa.Text),
    )
    counters = dict.fromkeys(["revision", "stamp", "copied"], 0)
    op.bulk_insert(header, [{"format": 1, "identity": uuid.uuid4().hex, "is_copied": False, **counters}])
    op.create_table(
        "stream_tables",
        sa.Column("uid", sa.String(32), primary_key=True),
        sa.Column("name", sa.String(400), nullable=False, unique=True),
        sa.Column("location", sa.Text, nullable=False),
        sa.Column("phase", sa.String(16), nullable=False),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.Column("binding", sa.JSON, nullable=False),
        sa.Column("delta_id", sa.String(64)),
        sa.Column("frontier", sa.JSON),
        sa.Column("fresh_at", sa.DateTime),
        sa.Column("attempted_at", sa.DateTime),
        sa.Column("vacuumed_at", sa.DateTime),
        sa.Column("consecutive_errors", sa.Integer, nullable=False),
        sa.Column("last_error", sa.Text),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("retries", sa.Integer, nullable=False),
        sa.Column("retry_at", sa.DateTime),
        sa.Column("suspension", sa.Text),
        sa.Column("backoff", sa.Integer, nullable=False),
        sa.Column("strikes", sa.Integer, nullable=False),
        sa.Column("blown_at", sa.DateTime),
        sa.Column("blow_reason", sa.Text),
        sa.Column("iterations", sa.Integer),
        sa.Column("rebuild_reason", sa.Text),
        sa.Column("is_rebuild_approved", sa.Boolean, nullable=False),
        sa.Column("bulk", sa.String(32)),
        sa.Column("stamp", sa.BigInteger, index=True, nullable=False),
    )
    op.create_table(
        "notes",
        sa.Column("uid", sa.String(32), primary_key=True),
        sa.Column("delta_id", sa.String(64), primary_key=True),
        sa.Column("frontier", sa.JSON, nullable=False),
    )
    op.create_table(
        "costs",
        sa.Column("uid", sa.String(32), primary_key=True),
        sa.Column("delta_id", sa.String(64), primary_key=True),
        sa.Column("costs", sa.JSON, nullable=False),
    )
    op.create_table(
        "refreshes",
        sa.Column("refresh_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("uid", sa.String(32), nullable=False, index=True),
        sa.Column("start_time", sa.DateTime, nullable=False, index=True),
        sa.Column("duration_ms", sa.Float, nullable=False),
        sa.Column("delay_ms", sa.Float),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("action", sa.String(16)),
        sa.Column("initiated_by", sa.String(16), nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("rows_inserted", sa.BigInteger, nullable=False),
        sa.Column("rows_deleted", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("change_ratio", sa.Double),
        sa.Column("rescanned", sa.JSON, nullable=False),
        sa.Column("error_message", sa.Text),
        sa.Column("frontier", sa.JSON),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tallies",
        sa.Column("uid", sa.String(32), primary_key=True),
        sa.Column("outcome", sa.String(16), primary_key=True),
        sa.Column("refreshes", sa.BigInteger, nullable=False),
        sa.Column("duration_ms", sa.Double, nullable=False),
        sa.Column("rows_inserted", sa.BigInteger, nullable=False),
        sa.Column("rows_deleted", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "alerts",
        sa.Column("alert_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.Column("event", sa.String(32), nullable=False),
        sa.Column("severity", sa.String(8), nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deliveries",
        sa.Column("receiver", sa.String(16), primary_key=True),
        sa.Column("alert_id", sa.BigInteger, nullable=False),
        sa.Column("error", sa.Text),
    )
    op.create_table(
        "surveys",
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.create_table(
        "sources",
        sa.Column("uid", sa.String(32), primary_key=True),
        sa.Column("name", sa.String(400), nullable=False, unique=True),
        sa.Column("record", sa.JSON, nullable=False),
        sa.Column("fresh_at", sa.DateTime),
        sa.Column("lag", sa.BigInteger),
        sa.Column("released", sa.BigInteger),
    )
    op.create_table(
        "publications",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("uid", sa.String(32), nullable=False),
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.create_table(
        "spark_names",
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("name", sa.String(400), primary_key=True),
        sa.Column("entry", sa.JSON, nullable=False),
    )
    op.create_table(
        "controls",
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("name", sa.String(400), primary_key=True),
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("job_id", sa.String(32), primary_key=True),
        sa.Column("members", sa.JSON, nullable=False),
        sa.Column("kind", sa.String(24), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("enqueued_at", sa.DateTime, nullable=False),
        sa.Column("started_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime, index=True),
        sa.Column("is_cancelled", sa.Boolean, nullable=False),
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.String(80), primary_key=True),
        sa.Column("holder", sa.String(32), nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("about", sa.JSON, nullable=False),
    )
    op.create_table(
        "requests",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("made_at", sa.DateTime, nullable=False),
        sa.Column("is_answered", sa.Boolean, nullable=False),
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.create_table(
        "beats",
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.create_table(
        "scans",
        sa.Column("delta_id", sa.String(64), primary_key=True),
        sa.Column("requests", sa.BigInteger, nullable=False),
        sa.Column("scans", sa.BigInteger, nullable=False),
        sa.Column("bytes_requested", sa.BigInteger, nullable=False),
        sa.Column("bytes_scanned", sa.BigInteger, nullable=False),
    )
