"""A batch's results, item by item and in order, gathered from the jobs of all its tries."""

import asyncio

from pydantic_core import from_json, to_json

from warmfleet.controller.jobs.items import write_items
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ConflictError, InvalidInputError
from warmfleet.model.limits import MIB
from warmfleet.model.records import JobRecord
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import ItemResult, ResultPage
from warmfleet.runtime.values.nodes import escape
from warmfleet.store import queries
from warmfleet.store.files import FileStore

_PAGE_BYTES = 8 * MIB


async def result_page(state: State, job: JobRecord, offset: int, limit: int) -> ResultPage:
    """Return the results of up to `limit` items. A page of large results is shorter, to bound its size."""
    record = job.batch
    if record is None:
        raise InvalidInputError(f"Job {job.id} is not a batch. Its result is in the job itself.")
    size, end = record.chunk_size or 1, min(offset + limit, record.total)
    wanted = range(offset // size, -(-end // size) if offset < end else 0)
    children, stop = await state.read(queries.chunk_jobs, job, wanted, _PAGE_BYTES)
    items: list[ItemResult] = []
    room = _PAGE_BYTES
    for chunk in range(wanted.start, stop):
        child, indexes = children.get(chunk), record.items_of(chunk)
        text = child.result if child and child.result else "null"
        result = from_json(text)
        shared_out = record.chunk_size is not None and isinstance(result, list) and len(result) == len(indexes)
        for index in range(max(offset, indexes.start), min(end, indexes.stop)):
            if room < 0:
                return ResultPage(items=tuple(items), next=index)
            room -= len(text) // len(indexes) if shared_out else len(text)
            items.append(
                ItemResult(
                    index=index,
                    status=child.status if child else None,
                    result=result[index - indexes.start] if shared_out else result,
                    job_id=child.id if child else None,
                    reason=child.reason if child else None,
                    encoded=child is not None and child.encoded,
                )
            )
    following = offset + len(items)
    return ResultPage(items=tuple(items), next=following if following < record.total else None)


async def results_as_items(state: State, files: FileStore, job_id: int) -> tuple[str, bool]:
    """Write the successful items' results to a file of the store. Return its digest, and whether they are encoded."""
    job = await state.job(job_id)
    if not job.status.ended:
        raise ConflictError(f"items: batch {job_id} is still {job.status}. Wait for it first.")
    if digest := await _write_results(state, files, job, encoded=False):
        return digest, False
    digest = await _write_results(state, files, job, encoded=True)
    assert digest is not None
    return digest, True


async def _write_results(state: State, files: FileStore, job: JobRecord, *, encoded: bool) -> str | None:
    """Write every result encoded, or every result as plain JSON. The latter gives up at the first that is not."""
    offset: int | None = 0
    with files.begin() as incoming:
        while offset is not None:
            page = await result_page(state, job, offset, 2000)
            succeeded = [item for item in page.items if item.status is JobStatus.SUCCEEDED]
            if not encoded and any(item.encoded for item in succeeded):
                return None
            values = (item.result if item.encoded == encoded else escape(item.result) for item in succeeded)
            write_items(incoming, b"".join(to_json(value) + b"\n" for value in values))
            offset = page.next
        return await asyncio.to_thread(incoming.finish)
