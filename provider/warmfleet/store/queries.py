"""Every read of the database. Each blocks, and takes a connection of its own from the caller."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, TextClause, exists, false, func, or_, select, true

from warmfleet.model.records import (
    DefinitionRecord,
    EndedRunRecord,
    FleetRecord,
    JobOutcome,
    JobRecord,
    ReplicaRecord,
    ResolutionRecord,
    VersionRecord,
)
from warmfleet.model.requests import SearchJobs
from warmfleet.model.statuses import JobStatus
from warmfleet.store import rows
from warmfleet.store.tables import (
    IS_UNUSUAL,
    USUAL_STATUSES,
    definitions,
    ended_runs,
    fleets,
    jobs,
    replicas,
    resolutions,
    reuses,
    versions,
)

T = TypeVar("T")

_PARAMETERS = 500
_LAST_JOBS = 10_000
_LOADING_TASKS = 200
_WHOLE_JOB = select(jobs.c.details, jobs.c.result)


@dataclass
class Snapshot:
    """All that the controller keeps in memory."""

    fleets: list[FleetRecord]
    versions: list[VersionRecord]
    replicas: list[ReplicaRecord]
    jobs: list[JobRecord]
    definitions: list[DefinitionRecord]
    ended_runs: list[EndedRunRecord]
    resolutions: list[ResolutionRecord]
    last_requests: dict[str, list[int]]  # and the jobs without a key that each made


def load_snapshot(connection: Connection) -> Snapshot:
    unfinished = jobs.c.ended_at.is_(None)
    used = select(definitions).where(definitions.c.digest.in_(select(jobs.c.digest).where(unfinished)))
    return Snapshot(
        fleets=[rows.FLEET.validate_json(text) for text in connection.scalars(select(fleets.c.details))],
        versions=[
            rows.VERSION.validate_json(text)
            for text in connection.scalars(select(versions.c.details).order_by(versions.c.number))
        ],
        replicas=[
            rows.REPLICA.validate_json(text)
            for text in connection.scalars(select(replicas.c.details).order_by(replicas.c.id))
        ],
        jobs=[rows.job_from(*row) for row in connection.execute(_WHOLE_JOB.where(unfinished).order_by(jobs.c.id))],
        definitions=[_definition_from(row) for row in connection.execute(used)],
        ended_runs=[EndedRunRecord(*row) for row in connection.execute(select(ended_runs))],
        resolutions=[rows.RESOLUTION.validate_json(text) for text in connection.scalars(select(resolutions.c.details))],
        last_requests=_last_requests(connection),
    )


def _last_requests(connection: Connection) -> dict[str, list[int]]:
    newest = select(jobs.c.request_id).order_by(jobs.c.id.desc()).limit(_LAST_JOBS).subquery()
    statement = select(jobs.c.request_id, jobs.c.id).where(jobs.c.request_id.in_(select(newest))).order_by(jobs.c.id)
    requests: dict[str, list[int]] = {}
    for request_id, job_id in connection.execute(statement):
        requests.setdefault(request_id, []).append(job_id)
    return requests


def jobs_by_id(connection: Connection, ids: Sequence[int]) -> list[JobRecord]:
    return [
        rows.job_from(*row)
        for part in in_parts(ids)
        for row in connection.execute(_WHOLE_JOB.where(jobs.c.id.in_(part)))
    ]


def last_jobs_by_key(connection: Connection, keys: Sequence[str]) -> list[JobRecord]:
    latest = select(func.max(jobs.c.id)).group_by(jobs.c.key)
    ids = [job_id for part in in_parts(keys) for job_id in connection.scalars(latest.where(jobs.c.key.in_(part)))]
    return jobs_by_id(connection, ids)


def unkeyed_ids_by_request(connection: Connection, request_id: str) -> list[int]:
    statement = select(jobs.c.id).where(jobs.c.request_id == request_id).order_by(jobs.c.id)
    return list(connection.scalars(statement))


def search_jobs(connection: Connection, query: SearchJobs, waiting_batches: Sequence[int] = ()) -> list[JobRecord]:
    """Return matching jobs, newest first and without results. One more than the limit shows that a page follows."""
    equal = ("pool", "pool_id", "name", "deployment", "dag_id", "run_id", "task_id", "map_index")
    where: list[ColumnElement[bool] | TextClause] = [
        jobs.c[name] == value for name in equal if (value := getattr(query, name)) is not None
    ]
    if query.status:
        where.append(jobs.c.status.in_(query.status))
        if not any(status in USUAL_STATUSES for status in query.status):
            where.append(IS_UNUSUAL)  # SQLite uses a partial index only if the query repeats its condition
    if query.active is not None:
        where.append(jobs.c.ended_at.is_(None) if query.active else jobs.c.ended_at.is_not(None))
    if query.waiting:
        waits = jobs.c.status.in_((JobStatus.PENDING.value, JobStatus.RECOVERING.value))
        where += [jobs.c.ended_at.is_(None), or_(waits, jobs.c.id.in_(waiting_batches))]
    if query.batch is not None:
        where.append(jobs.c.parent_id == query.batch)
    elif not query.with_items:
        where.append(jobs.c.parent_id.is_(None))
    if query.before is not None:
        where.append(jobs.c.id < query.before)
    owned = jobs.c.dag_id.is_not(None) if query.dag_ids is None else jobs.c.dag_id.in_(query.dag_ids)
    everything = query.dag_ids is None and query.unowned
    where.append(true() if everything else or_(owned, jobs.c.dag_id.is_(None) if query.unowned else false()))
    statement = select(jobs.c.details).where(*where).order_by(jobs.c.id.desc()).limit(query.limit + 1)
    return [rows.job_from(details) for details in connection.scalars(statement)]


def definitions_of_last_run(connection: Connection, pool: str, deployment: str, dag_id: str) -> list[DefinitionRecord]:
    """Return what each task of a DAG ran in its last run on this pool. A mapped task gives its last job."""
    of_dag = (jobs.c.dag_id == dag_id, jobs.c.deployment == deployment, jobs.c.pool == pool, jobs.c.parent_id.is_(None))
    run_id = connection.scalar(select(jobs.c.run_id).where(*of_dag).order_by(jobs.c.id.desc()).limit(1))
    last_jobs = select(func.max(jobs.c.id)).where(*of_dag, jobs.c.run_id == run_id).group_by(jobs.c.task_id)
    statement = select(definitions).join(jobs, jobs.c.digest == definitions.c.digest).where(jobs.c.id.in_(last_jobs))
    return [_definition_from(row) for row in connection.execute(statement.order_by(jobs.c.id).limit(_LOADING_TASKS))]


def definition_by_digest(connection: Connection, digest: str) -> DefinitionRecord | None:
    row = connection.execute(select(definitions).where(definitions.c.digest == digest)).first()
    return None if row is None else _definition_from(row)


def _definition_from(row: Row[Any]) -> DefinitionRecord:
    return DefinitionRecord(row.digest, row.body, row.sealed, tuple((row.uploads or "").split()))


def succeeded_chunks(connection: Connection, root_id: int, before_parent: int) -> set[int]:
    """Return the chunks that the earlier tries of a batch have done, in whole or in part."""
    statement = select(jobs.c.chunk).where(
        jobs.c.root_id == root_id, jobs.c.parent_id < before_parent, jobs.c.status == JobStatus.SUCCEEDED.value
    )
    return set(connection.scalars(statement))


def succeeded_parts(connection: Connection, root_id: int, before_parent: int) -> dict[int, list[tuple[int, int]]]:
    """Return, for each chunk that the earlier tries of a batch have split, the parts of it that they have done."""
    statement = select(jobs.c.details).where(
        jobs.c.root_id == root_id,
        jobs.c.parent_id < before_parent,
        jobs.c.status == JobStatus.SUCCEEDED.value,
        jobs.c.details.contains('"part":'),  # only spares parsing the many jobs that have none
    )
    parts: dict[int, list[tuple[int, int]]] = {}
    for job in map(rows.job_from, connection.scalars(statement)):
        if job.part:
            parts.setdefault(job.chunk or 0, []).append(job.part)
    return parts


def jobs_of_chunk(connection: Connection, batch: JobRecord, chunk: int) -> list[JobOutcome]:
    """Return all the jobs that have run a chunk or a part of it, up to this try of the batch, oldest first."""
    where = (jobs.c.root_id == batch.root_id, jobs.c.parent_id <= batch.id, jobs.c.chunk == chunk)
    return [rows.outcome_from(*row) for row in connection.execute(_WHOLE_JOB.where(*where).order_by(jobs.c.id))]


def chunk_jobs(
    connection: Connection, batch: JobRecord, chunks: range, max_bytes: int
) -> tuple[dict[int, JobOutcome], int]:
    """Return each chunk's last job, up to this try of the batch, and the chunk at which `max_bytes` cut the answer."""
    where = (
        jobs.c.root_id == batch.root_id,
        jobs.c.parent_id <= batch.id,
        jobs.c.chunk >= chunks.start,
        jobs.c.chunk < chunks.stop,
    )
    sizes = select(jobs.c.chunk, jobs.c.id, func.length(jobs.c.result)).where(*where).order_by(jobs.c.chunk, jobs.c.id)
    latest: dict[int, int] = {}
    end = chunks.stop
    for chunk, job_id, size in connection.execute(sizes).all():
        if max_bytes < 0 and chunk not in latest:
            end = chunk
            break
        latest[chunk] = job_id
        max_bytes -= size or 0
    found = (connection.execute(_WHOLE_JOB.where(jobs.c.id.in_(ids))).all() for ids in in_parts(list(latest.values())))
    return {job.chunk or 0: job for job in starmap(rows.outcome_from, chain.from_iterable(found))}, end


def first_chunk_with(connection: Connection, batch: JobRecord, statuses: Sequence[JobStatus], start: int) -> int | None:
    """Return the first chunk from `start` on that has had a job with one of these statuses, up to this try."""
    statement = select(jobs.c.chunk).where(
        jobs.c.root_id == batch.root_id,
        jobs.c.parent_id <= batch.id,
        jobs.c.chunk >= start,
        jobs.c.status.in_([status.value for status in statuses]),
    )
    chunk: int | None = connection.scalar(statement.order_by(jobs.c.chunk).limit(1))
    return chunk


def expired_jobs(connection: Connection, before: float, limit: int) -> list[JobRecord]:
    """Return jobs that ended before this time.

    A batch's items are kept for as long as any try of that batch is, and any job for as long as one that reuses it.
    """
    is_reused = exists().where(reuses.c.source_id == func.coalesce(jobs.c.root_id, jobs.c.id))
    tries = jobs.alias("tries")
    batch_is_kept = exists().where(
        tries.c.root_id == jobs.c.root_id,
        tries.c.chunk.is_(None),
        or_(tries.c.ended_at.is_(None), tries.c.ended_at >= before),
    )
    statement = select(jobs.c.details).where(jobs.c.ended_at < before, ~batch_is_kept, ~is_reused).limit(limit)
    return [rows.job_from(details) for details in connection.scalars(statement)]


def unused_definitions(connection: Connection) -> list[str]:
    return list(connection.scalars(select(definitions.c.digest).except_(select(jobs.c.digest))))


def files_of_jobs(connection: Connection) -> set[str]:
    lists: list[Any] = [definitions.c.uploads, jobs.c.outputs]
    return {
        digest
        for column in lists
        for text in connection.scalars(select(column).where(column.is_not(None)))
        for digest in text.split()
    }


def in_parts(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + _PARAMETERS] for start in range(0, len(values), _PARAMETERS))
