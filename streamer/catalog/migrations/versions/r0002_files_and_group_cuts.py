"""Format 2: each table's project file, each refresh group's last whole cut, and whether the upgrade is finished."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("header", sa.Column("is_upgraded", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("stream_tables", sa.Column("file", sa.Text))
    op.create_table(
        "group_cuts",
        sa.Column("name", sa.String(400), primary_key=True),
        sa.Column("versions", sa.JSON, nullable=False),
    )
    op.execute("UPDATE header SET format = 2")
