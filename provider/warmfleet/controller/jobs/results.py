"""A batch's results, item by item and in order, gathered from the jobs of all its tries."""

import asyncio
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from warmfleet.controller.jobs.cache.reading import reused_outcomes
from warmfleet.controller.jobs.items import write_items
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ConflictError, InvalidInputError
from warmfleet.model.limits import KIB, MIB
from warmfleet.model.records import BatchRecord, JobOutcome, JobRecord
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import ItemResult
from warmfleet.runtime.values.nodes import escape
from warmfleet.store import queries
from warmfleet.store.files import FileStore

PAGE_BYTES = 8 * MIB
# Other work gets a turn before a result of this size is parsed.
_SLOW_TO_PARSE_BYTES = 16 * KIB


class StoredPage(NamedTuple):
    """A `ResultPage` that has each result as JSON text, beside its item."""

    items: list[tuple[ItemResult, str]]
    next: int | None


async def result_page(state: State, files: FileStore, job: JobRecord, offset: int, limit: int) -> StoredPage:
    """Return the results of up to `limit` items. A page of large results is shorter, to bound its size."""
    record = job.batch
    if record is None:
        raise InvalidInputError(f"Job {job.id} is not a batch. Its result is in the job itself.")
    size, end = record.chunk_size or 1, min(offset + limit, record.total)
    reused, end = await reused_outcomes(state, files, record, range(offset, end), PAGE_BYTES)
    wanted = range(offset // size, -(-end // size) if offset < end else 0)
    children, stop = await state.read(queries.chunk_jobs, job, wanted, PAGE_BYTES)
    items: list[tuple[ItemResult, str]] = []
    room = PAGE_BYTES
    for chunk in range(wanted.start, stop):
        last, indexes = children.get(chunk), record.items_of(chunk)
        ran = await state.read(queries.jobs_of_chunk, job, chunk) if last and last.part else [last] if last else []
        outcomes = await _outcomes(record, ran)
        for index in range(max(offset, indexes.start), min(end, indexes.stop)):
            if room < 0:
                return StoredPage(items, index)
            child, result = outcomes.get(index) or reused.get(index) or (None, "null")
            item = ItemResult(
                index=index,
                status=child.status if child else None,
                job_id=child.id if child else None,
                reason=child.reason if child else None,
                encoded=child is not None and child.encoded,
                item_encoded=record.encoded,
                outputs=f"job://{child.id}" if child and child.outputs and child.status.ended else None,
            )
            room -= len(result)
            items.append((item, result))
    following = offset + len(items)
    return StoredPage(items, following if following < record.total else None)


async def _outcomes(record: BatchRecord, children: list[JobOutcome]) -> dict[int, tuple[JobOutcome, str]]:
    """Return for each item the last of these jobs that ran it, and the JSON of the item's result."""
    outcomes = {}
    for child in children:
        indexes, text = record.items_in(child), child.result or "null"
        shares = None if record.chunk_size is None else await _share_out(text, len(indexes))
        for at, index in enumerate(indexes):
            outcomes[index] = (child, shares[at] if shares else text)
    return outcomes


async def _share_out(text: str, count: int) -> list[str] | None:
    """Return the JSON of each element, if a chunk's result is a list with one for each of its items."""
    result = await _parse(text)
    return [to_json(each).decode() for each in result] if isinstance(result, list) and len(result) == count else None


async def _parse(text: str) -> Any:
    if len(text) > _SLOW_TO_PARSE_BYTES:
        await asyncio.sleep(0)
    return from_json(text)


def length_warning(record: BatchRecord, child: JobRecord) -> str | None:
    """Return a warning if a chunk has returned a list that does not have one element for each of its items."""
    if record.chunk_size is None or not (child.result or "").lstrip().startswith("["):
        return None
    items, length = record.items_in(child), len(from_json(child.result or ""))
    if length == len(items):
        return None
    return (
        f"The chunk from item {items.start} (job {child.id}) has {len(items)} items, but returned a list of {length}, "
        "so each of its items has that whole list as its result. Other chunks may have done the same. "
        "Return one element for each item, with None for an item that has no result."
    )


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
            page = await result_page(state, files, job, offset, 2000)
            lines = []
            for item, text in page.items:
                if item.status is JobStatus.SUCCEEDED:
                    if item.encoded and not encoded:
                        return None
                    # Written anew, since a result may span several lines.
                    value = await _parse(text)
                    lines.append(to_json(value if item.encoded == encoded else escape(value)) + b"\n")
            write_items(incoming, b"".join(lines))
            offset = page.next
        return await asyncio.to_thread(incoming.finish)
