"""The schema. A row holds its record as JSON in `details`; the other columns are copies to search by."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, Table, Text, text

metadata = MetaData()

# Only other statuses are indexed, so that a job which simply succeeds never pays for it.
USUAL_STATUSES = ("PENDING", "STARTING", "RUNNING", "SUCCEEDED")
IS_UNUSUAL = text(f"status NOT IN {USUAL_STATUSES}")


def _sparse(name: str, *columns: str) -> Index:
    present = text(f"{columns[0]} IS NOT NULL")
    return Index(name, *columns, sqlite_where=present, postgresql_where=present)


controller = Table(
    "warmfleet_controller",
    metadata,
    Column("id", Text, primary_key=True),
    # Raised by each start. Every commit names its own, so a controller that was replaced can write nothing.
    Column("boot", BigInteger, nullable=False),
    Column("last_job", BigInteger, nullable=False),
    Column("backends", Text, nullable=False),  # those ever used, which must be swept
    Column("key_check", Text, nullable=False),
)

fleets = Table(
    "warmfleet_fleets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("details", Text, nullable=False),
)

versions = Table(
    "warmfleet_versions",
    metadata,
    Column("fleet_id", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("details", Text, nullable=False),
)

replicas = Table(
    "warmfleet_replicas",
    metadata,
    Column("fleet_id", Text, primary_key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("details", Text, nullable=False),
)

definitions = Table(
    "warmfleet_definitions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("body", Text, nullable=False),
    Column("sealed", Text),
    Column("uploads", Text),  # digests, with spaces between
)

jobs = Table(
    "warmfleet_jobs",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False),
    Column("pool_id", Text, nullable=False),
    Column("pool", Text),
    Column("name", Text),
    Column("key", Text),
    Column("request_id", Text),
    Column("deployment", Text),
    Column("dag_id", Text),
    Column("run_id", Text),
    Column("task_id", Text),
    Column("map_index", BigInteger),
    Column("parent_id", BigInteger),
    Column("root_id", BigInteger),
    Column("chunk", BigInteger),
    Column("status", Text, nullable=False),
    Column("ended_at", Double),
    Column("outputs", Text),
    Column("details", Text, nullable=False),
    Column("result", Text),  # last, so that SQLite reads the rest without paging through it
    Index("warmfleet_jobs_by_pool", "pool_id", "id"),
    Index("warmfleet_jobs_by_status", "status", sqlite_where=IS_UNUSUAL, postgresql_where=IS_UNUSUAL),
    Index("warmfleet_jobs_by_end", "ended_at"),
    _sparse("warmfleet_jobs_by_key", "key"),
    _sparse("warmfleet_jobs_by_request", "request_id"),
    _sparse("warmfleet_jobs_by_run", "dag_id", "run_id"),
    _sparse("warmfleet_jobs_by_chunk", "root_id", "chunk"),
)

ended_runs = Table(
    "warmfleet_ended_runs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("generation", BigInteger, nullable=False),
    Column("ended_at", Double, nullable=False),
)

resolutions = Table(
    "warmfleet_resolutions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("details", Text, nullable=False),
)

removed_fleets = Table(
    "warmfleet_removed_fleets",
    metadata,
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
    Index("warmfleet_removed_fleets_by_end", "removed_at"),
    Index("warmfleet_removed_fleets_by_name", "name"),
    Index("warmfleet_removed_fleets_by_run", "dag_id", "run_id"),
)

past_replicas = Table(
    "warmfleet_past_replicas",
    metadata,
    Column("fleet_id", Text, primary_key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("ended_at", Double, nullable=False),
    Column("details", Text, nullable=False),
)

cache_entries = Table(
    "warmfleet_cache_entries",
    metadata,
    Column("key", Text, primary_key=True),
    Column("job_id", BigInteger, nullable=False),
    Column("position", Integer, nullable=False),
)

reuses = Table(
    "warmfleet_reuses",
    metadata,
    Column("source_id", BigInteger, primary_key=True, autoincrement=False),
    Column("job_id", BigInteger, primary_key=True, autoincrement=False),
)

worker_time = Table(
    "warmfleet_worker_time",
    metadata,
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
    Index("warmfleet_worker_time_by_day", "day"),
    Index("warmfleet_worker_time_by_run", "dag_id", "run_id"),
)
