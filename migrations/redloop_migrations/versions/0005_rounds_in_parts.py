"""A round's first requests may leave while the rest are crafted."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("rounds", sa.Column("crafting", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE rounds SET crafting = (state = 'crafting')")
