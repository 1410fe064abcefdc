"""The results of a batch's reused items, which are read from the jobs that computed them."""

import asyncio

from pydantic_core import from_json, to_json

from warmfleet.controller.jobs.cache.manifest import read_manifest
from warmfleet.controller.state.memory import State
from warmfleet.model.records import WHOLE_RESULT, BatchRecord, JobRecord
from warmfleet.store import cache_queries
from warmfleet.store.files import FileStore


async def reused_outcomes(
    state: State, files: FileStore, batch: BatchRecord, items: range, max_bytes: int
) -> tuple[dict[int, tuple[JobRecord, str]], int]:
    """Return the job and the result's JSON for each of these items that is reused, and the index that they end before.

    That is the end of `items`, unless the jobs' results pass `max_bytes` first.
    """
    if not (batch.cached and items):
        return {}, items.stop
    lines = read_manifest(files, batch, items)
    ids = list(dict.fromkeys(line.job_id for line in lines if line.job_id))
    jobs = await state.read(cache_queries.first_jobs, ids, max_bytes)
    outcomes: dict[int, tuple[JobRecord, str]] = {}
    shares: dict[int, list[str]] = {}
    for index, (_, job_id, position) in zip(items, lines, strict=True):
        if job_id and job_id not in jobs:
            return outcomes, index
        if (job := jobs.get(job_id)) is None:
            continue
        text = job.result or "null"
        if position != WHOLE_RESULT and job_id not in shares:
            await asyncio.sleep(0)  # a chunk's result may be slow to parse
            shares[job_id] = [to_json(each).decode() for each in from_json(text)]
        outcomes[index] = job, text if position == WHOLE_RESULT else shares[job_id][position]
    return outcomes, items.stop
