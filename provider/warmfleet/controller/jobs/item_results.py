"""A batch's results with the items that they belong to, and the items that have failed."""

import asyncio

from warmfleet.controller.jobs.items import item_lines, write_items
from warmfleet.controller.jobs.results import PAGE_BYTES, StoredPage, result_page
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ConflictError
from warmfleet.model.records import JobRecord
from warmfleet.model.statuses import JobStatus
from warmfleet.store import queries
from warmfleet.store.files import FileStore

_FAILED = tuple(status for status in JobStatus if status.startswith("FAILED"))
# How many items are looked at from each failed job on.
_STRETCH = 200


async def failed_page(state: State, files: FileStore, job: JobRecord, offset: int, limit: int) -> StoredPage:
    """Return up to `limit` of the failed items whose index is `offset` or more."""
    if job.batch is None:
        return await result_page(state, files, job, offset, limit)
    size, found = job.batch.chunk_size or 1, StoredPage([], None).items
    following: int | None = offset
    while following is not None and len(found) < limit:
        chunk = await state.read(queries.first_chunk_with, job, _FAILED, following // size)
        if chunk is None:
            return StoredPage(found, None)
        page = await result_page(state, files, job, max(following, chunk * size), _STRETCH)
        found += [each for each in page.items if each[0].status in _FAILED]
        following = page.next
    return StoredPage(found[:limit], found[limit][0].index if len(found) > limit else following)


async def with_items(files: FileStore, job: JobRecord, page: StoredPage) -> tuple[StoredPage, list[bytes]]:
    """Return a page, and the JSON of each of its items. A page of large items is cut short, to bound its size."""
    assert job.batch is not None
    indexes = [item.index for item, _ in page.items]
    lines = await asyncio.to_thread(item_lines, files, job.batch.items, indexes, PAGE_BYTES)
    if len(lines) < len(indexes):
        page = StoredPage(page.items[: len(lines)], indexes[len(lines)])
    return page, lines


async def failures_as_items(state: State, files: FileStore, job_id: int) -> tuple[str, bool]:
    """Write the items that have not succeeded to a file of the store. Return its digest, and whether it is encoded."""
    job = await state.job(job_id)
    if not job.status.ended:
        raise ConflictError(f"items: batch {job_id} is still {job.status}. Wait for it first.")
    offset: int | None = 0
    with files.begin() as incoming:
        while offset is not None:
            page = await result_page(state, files, job, offset, 2000)
            left = [each for each in page.items if each[0].status is not JobStatus.SUCCEEDED]
            page, lines = await with_items(files, job, StoredPage(left, page.next))
            write_items(incoming, b"".join(line + b"\n" for line in lines))
            offset = page.next
        assert job.batch is not None
        return await asyncio.to_thread(incoming.finish), job.batch.encoded
