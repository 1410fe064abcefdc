"""Store the versions that requirements were resolved to."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "warmfleet_resolutions",
        Column("id", Text, primary_key=True),
        Column("details", Text, nullable=False),
    )
