"""Store the versions that requirements were resolved to, the cache of results, and removed fleets."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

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
    op.create_table(
        "warmfleet_removed_fleets",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("deployment", Text),
        Column("dag_id", Text),
        Column("run_id", Text),
        Column("one_off_job", BigInteger),
        Column("removed_at", Double, nullable=False),
        Column("summary", Text, nullable=False),
        Column("versions", Text, nullable=False),
        Column("samples", Text, nullable=False),
    )
    op.create_index("warmfleet_removed_fleets_by_end", "warmfleet_removed_fleets", ["removed_at"])
    op.create_index("warmfleet_removed_fleets_by_name", "warmfleet_removed_fleets", ["name"])
    op.create_index("warmfleet_removed_fleets_by_run", "warmfleet_removed_fleets", ["dag_id", "run_id"])
    op.create_table(
        "warmfleet_past_replicas",
        Column("fleet_id", Text, primary_key=True),
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("ended_at", Double, nullable=False),
        Column("details", Text, nullable=False),
    )
    op.create_table(
        "warmfleet_worker_time",
        Column("boot", BigInteger, primary_key=True, autoincrement=False),
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        Column("day", Text, nullable=False),
        Column("fleet", Text, nullable=False),
        Column("deployment", Text),
        Column("dag_id", Text),
        Column("run_id", Text),
        Column("task_id", Text),
        Column("busy_seconds", Double, nullable=False),
        Column("idle_seconds", Double, nullable=False),
        Column("unpriced_seconds", Double, nullable=False),
        Column("priced_cost", Double),
    )
    op.create_index("warmfleet_worker_time_by_day", "warmfleet_worker_time", ["day"])
    op.create_index("warmfleet_worker_time_by_run", "warmfleet_worker_time", ["dag_id", "run_id"])
