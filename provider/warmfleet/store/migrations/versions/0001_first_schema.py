"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "warmfleet_controller",
        Column("id", Text, primary_key=True),
        Column("boot", BigInteger, nullable=False),
        Column("last_job", BigInteger, nullable=False),
        Column("backends", Text, nullable=False),
        Column("key_check", Text, nullable=False),
    )
    op.create_table(
        "warmfleet_fleets",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("details", Text, nullable=False),
    )
    for table, number in (("warmfleet_versions", "number"), ("warmfleet_replicas", "id")):
        op.create_table(
            table,
            Column("fleet_id", Text, primary_key=True),
            Column(number, BigInteger, primary_key=True, autoincrement=False),
            Column("details", Text, nullable=False),
        )
    op.create_table(
        "warmfleet_definitions",
        Column("digest", Text, primary_key=True),
        Column("body", Text, nullable=False),
        Column("sealed", Text),
        Column("uploads", Text),
    )
    op.create_table(
        "warmfleet_jobs",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        *(Column(name, Text, nullable=False) for name in ("digest", "pool_id")),
        *(Column(name, Text) for name in ("pool", "name", "key", "request_id")),
        *(Column(name, Text) for name in ("deployment", "dag_id", "run_id", "task_id")),
        *(Column(name, BigInteger) for name in ("map_index", "parent_id", "root_id", "chunk")),
        Column("status", Text, nullable=False),
        Column("ended_at", Double),
        Column("outputs", Text),
        Column("details", Text, nullable=False),
        Column("result", Text),
    )
    op.create_index("warmfleet_jobs_by_pool", "warmfleet_jobs", ["pool_id", "id"])
    unusual = text("status NOT IN ('PENDING', 'STARTING', 'RUNNING', 'SUCCEEDED')")
    op.create_index(
        "warmfleet_jobs_by_status", "warmfleet_jobs", ["status"], sqlite_where=unusual, postgresql_where=unusual
    )
    op.create_index("warmfleet_jobs_by_end", "warmfleet_jobs", ["ended_at"])
    for name, columns in (
        ("key", ["key"]),
        ("request", ["request_id"]),
        ("run", ["dag_id", "run_id"]),
        ("chunk", ["root_id", "chunk"]),
    ):
        present = text(f"{columns[0]} IS NOT NULL")
        op.create_index(
            f"warmfleet_jobs_by_{name}", "warmfleet_jobs", columns, sqlite_where=present, postgresql_where=present
        )
    op.create_table(
        "warmfleet_ended_runs",
        Column("key", Text, primary_key=True),
        Column("generation", BigInteger, nullable=False),
        Column("ended_at", Double, nullable=False),
    )
