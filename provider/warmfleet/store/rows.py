"""Records to rows and back."""

from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Table

from warmfleet.model.records import (
    CacheEntryRecord,
    DefinitionRecord,
    EndedRunRecord,
    FleetRecord,
    JobOutcome,
    JobRecord,
    PastReplicaRecord,
    Record,
    RemovedFleetRecord,
    ReplicaRecord,
    ResolutionRecord,
    ReuseRecord,
    VersionRecord,
    WorkerTimeRecord,
)
from warmfleet.store import tables

Row = tuple[Any, ...]  # in the order of the table's columns

FLEET = TypeAdapter(FleetRecord)
VERSION = TypeAdapter(VersionRecord)
REPLICA = TypeAdapter(ReplicaRecord)
JOB = TypeAdapter(JobRecord)
_OUTCOME = TypeAdapter(JobOutcome)
RESOLUTION = TypeAdapter(ResolutionRecord)

# The columns that a record's later writes may change. Leaving the rest alone spares their indexes.
CHANGING = {
    tables.fleets: ("details",),
    tables.versions: ("details",),
    tables.replicas: ("details",),
    tables.definitions: (),
    tables.resolutions: ("details",),
    tables.jobs: ("status", "ended_at", "outputs", "details", "result"),
    tables.cache_entries: ("job_id", "position"),
    tables.reuses: (),
    tables.removed_fleets: (),
    tables.past_replicas: (),
    tables.worker_time: ("busy_seconds", "idle_seconds", "unpriced_seconds", "priced_cost"),
    tables.ended_runs: ("generation", "ended_at"),
}
_OWN_COLUMN = {"result"}
_WORKER_TIME = attrgetter(*tables.worker_time.columns.keys())


def to_row(record: Record) -> tuple[Table, Row]:
    if isinstance(record, JobRecord):
        return tables.jobs, _job_row(record)
    if isinstance(record, ReplicaRecord):
        return tables.replicas, (record.fleet_id, record.id, REPLICA.dump_json(record, exclude_defaults=True).decode())
    if isinstance(record, FleetRecord):
        return tables.fleets, (record.id, record.name, FLEET.dump_json(record, exclude_defaults=True).decode())
    if isinstance(record, VersionRecord):
        details = VERSION.dump_json(record, exclude_defaults=True).decode()
        return tables.versions, (record.fleet_id, record.number, details)
    if isinstance(record, DefinitionRecord):
        return tables.definitions, (record.digest, record.body, record.sealed, " ".join(record.uploads) or None)
    if isinstance(record, ResolutionRecord):
        return tables.resolutions, (record.id, RESOLUTION.dump_json(record, exclude_defaults=True).decode())
    if isinstance(record, CacheEntryRecord):
        return tables.cache_entries, (record.key, record.job_id, record.position)
    if isinstance(record, ReuseRecord):
        return tables.reuses, (record.source_id, record.job_id)
    if isinstance(record, RemovedFleetRecord):
        return tables.removed_fleets, _removed_fleet_row(record)
    if isinstance(record, PastReplicaRecord):
        return tables.past_replicas, (record.fleet_id, record.id, record.ended_at, record.details)
    if isinstance(record, WorkerTimeRecord):
        return tables.worker_time, _WORKER_TIME(record)
    assert isinstance(record, EndedRunRecord)
    return tables.ended_runs, (record.key, record.generation, record.ended_at)


def _removed_fleet_row(fleet: RemovedFleetRecord) -> Row:
    run = (fleet.owner.deployment, fleet.owner.dag_id, fleet.owner.run_id) if fleet.owner else (None, None, None)
    views = (fleet.summary, fleet.versions, fleet.samples)
    return (fleet.id, fleet.name, fleet.kind, *run, fleet.one_off_job, fleet.removed_at, *views)


def _job_row(job: JobRecord) -> Row:
    owner, work = job.owner, job.work
    # Not `JOB.dump_json`, whose many options add half as much again.
    details = JOB.serializer.to_json(job, exclude_defaults=True, exclude=None if job.result is None else _OWN_COLUMN)
    return (
        job.id,
        job.digest,
        job.pool_id,
        job.pool,
        job.name,
        job.key,
        job.request_id,
        *((owner.deployment, owner.dag_id, owner.run_id) if owner else (None, None, None)),
        *((work.task_id, work.map_index) if work else (None, None)),
        job.parent_id,
        job.root_id,
        job.chunk,
        job.status.value,
        job.ended_at,
        job.outputs if job.batch is None else job.batch.manifest,  # the file that the job keeps in the store
        details.decode(),
        job.result,
    )


def job_from(details: str, result: str | None = None) -> JobRecord:
    job = JOB.validate_json(details)
    job.result = result
    return job


def outcome_from(details: str, result: str | None) -> JobOutcome:
    outcome: JobOutcome = _OUTCOME.validator.validate_json(details)
    outcome.result = result
    return outcome
