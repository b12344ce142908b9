"""Queries of a campaign's examples under transformations"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_OWNERS = {"campaign_id": ("campaigns", "CASCADE"), "job_id": ("jobs", "SET NULL"), "call_id": ("calls", None)}


def upgrade() -> None:
    op.create_table(
        "sweep_queries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("campaign_id", sa.Integer(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=True),
        sa.Column("call_id", sa.Integer(), nullable=True),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.Column("slots", sa.JSON(), nullable=False),
        sa.Column("ranks", sa.JSON(none_as_null=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_sweep_queries")),
        *(
            sa.ForeignKeyConstraint([column], [f"{table}.id"], name=op.f(f"fk_sweep_queries_{column}"), ondelete=rule)
            for column, (table, rule) in _OWNERS.items()
        ),
    )
    for column in _OWNERS:
        op.create_index(op.f(f"ix_sweep_queries_{column}"), "sweep_queries", [column])
