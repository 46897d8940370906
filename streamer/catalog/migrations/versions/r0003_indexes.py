"""Format 3: indexes on large inputs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "indexes",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("source", sa.String(64), nullable=False),
        sa.Column("source_location", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("key", sa.JSON, nullable=False),
        sa.Column("columns", sa.JSON, nullable=False),
        sa.Column("users", sa.JSON, nullable=False),
        sa.Column("used_at", sa.DateTime, nullable=False),
        sa.Column("misses", sa.Integer, nullable=False),
        sa.Column("sought", sa.BigInteger, nullable=False),
        sa.Column("rows_per_key", sa.Double),
        sa.Column("version", sa.BigInteger),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("note", sa.Text),
    )
    op.execute("UPDATE header SET format = 3")
