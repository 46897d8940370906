"""Format 1."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    header = op.create_table(
        "header",
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(header, [{"format": 1, "revision": 0}])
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
        sa.Column("refresh_id", sa.Integer, primary_key=True),
        sa.Column("uid", sa.String(32), nullable=False, index=True),
        sa.Column("start_time", sa.DateTime, nullable=False),
        sa.Column("duration_ms", sa.Float, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("action", sa.String(16)),
        sa.Column("initiated_by", sa.String(16), nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("rows_inserted", sa.BigInteger, nullable=False),
        sa.Column("rows_deleted", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("rescanned", sa.JSON, nullable=False),
        sa.Column("error_message", sa.Text),
        sa.Column("frontier", sa.JSON),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sources",
        sa.Column("uid", sa.String(32), primary_key=True),
        sa.Column("name", sa.String(400), nullable=False, unique=True),
        sa.Column("record", sa.JSON, nullable=False),
        sa.Column("fresh_at", sa.DateTime),
        sa.Column("lag", sa.BigInteger),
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
