"""The reads behind `cache`. Each blocks."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, bindparam, exists, func, select

from warmfleet.model.records import JobRecord
from warmfleet.store.queries import in_parts, jobs_by_id
from warmfleet.store.tables import cache_entries, jobs


class Hit(NamedTuple):
    job_id: int
    position: int
    source_id: int  # the job, or the first try of its batch
    outputs: str | None


_FIND = (
    select(
        cache_entries.c.key,
        jobs.c.id,
        cache_entries.c.position,
        func.coalesce(jobs.c.root_id, jobs.c.id),
        jobs.c.outputs,
        jobs.c.ended_at,
    )
    .join(jobs, jobs.c.id == cache_entries.c.job_id)
    .where(cache_entries.c.key.in_(bindparam("keys", expanding=True)))
)


def find(connection: Connection, keys: Sequence[str], since: float) -> list[Hit | None]:
    """Return each key's result, if its job is still kept and has ended since this time."""
    found = {
        key: Hit(job_id, position, source_id, outputs)
        for part in in_parts(sorted(keys))
        for key, job_id, position, source_id, outputs, ended_at in connection.execute(_FIND, {"keys": part}).all()
        if ended_at >= since
    }
    return [found.get(key) for key in keys]


def first_jobs(connection: Connection, ids: Sequence[int], max_bytes: int) -> dict[int, JobRecord | None]:
    """Return these jobs, or as many of the first as it takes for their results to pass `max_bytes`."""
    lengths = select(jobs.c.id, func.length(jobs.c.result))
    sizes = {row[0]: row[1] for part in in_parts(ids) for row in connection.execute(lengths.where(jobs.c.id.in_(part)))}
    before = itertools.accumulate((sizes.get(job_id) or 0 for job_id in ids), initial=0)
    wanted = [job_id for job_id, taken in zip(ids, before, strict=False) if taken <= max_bytes]
    return dict.fromkeys(wanted) | {job.id: job for job in jobs_by_id(connection, wanted)}


def orphans(connection: Connection, table: Table, limit: int) -> list[tuple[Any, ...]]:
    """Return the primary keys of the rows whose job is gone."""
    statement = select(*table.primary_key.columns).where(~exists().where(jobs.c.id == table.c.job_id)).limit(limit)
    return [tuple(row) for row in connection.execute(statement)]
