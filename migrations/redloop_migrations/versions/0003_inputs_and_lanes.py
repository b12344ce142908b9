"""More about data sets, surrogates, files and workers."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("details", sa.JSON(none_as_null=True)))
    op.add_column("surrogates", sa.Column("source", sa.Text))
    op.add_column("files", sa.Column("holds", sa.Text))
    op.add_column("workers", sa.Column("lane", sa.Text))
