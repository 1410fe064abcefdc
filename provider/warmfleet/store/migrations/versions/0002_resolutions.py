"""Store the versions that requirements were resolved to, and the cache of results."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "warmfleet_resolutions",
        Column("id", Text, primary_key=True),
        Column("details", Text, nullable=False),
    )
    op.create_table(
        "warmfleet_cache_entries",
        Column("key", Text, primary_key=True),
        Column("job_id", BigInteger, nullable=False),
        Column("position", Integer, nullable=False),
    )
    op.create_table(
        "warmfleet_reuses",
        Column("source_id", BigInteger, primary_key=True, autoincrement=False),
        Column("job_id", BigInteger, primary_key=True, autoincrement=False),
    )
