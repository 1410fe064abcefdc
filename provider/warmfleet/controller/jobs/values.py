"""Checks that the stored values among a function's arguments and a batch's items are still there."""

import asyncio
import heapq

from pydantic_core import from_json

from warmfleet.controller.state.memory import State
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.values import ValueReference, expired, stored_values
from warmfleet.store.files import FileStore, LostFileError

# Each job costs a query, and the oldest expire first. A worker reports any other value that has gone.
_MOST_CHECKED = 100


async def check_values(state: State, files: FileStore, references: list[ValueReference]) -> None:
    """Refuse a job that would read a value which has expired or is lost."""
    sources = {(each.job or 0, each.digest) for each in references}
    for job_id, digest in heapq.nsmallest(_MOST_CHECKED, sources):
        try:
            if job_id:
                await state.job(job_id)
            files.keep(digest)
        except LostFileError as error:
            origin = f"The value from job {job_id}" if job_id else "An argument"
            raise InvalidInputError(f"{origin} cannot be read. {error}") from None
        except NotFoundError:
            raise InvalidInputError(expired(job_id)) from None


async def check_item_values(state: State, files: FileStore, digest: str) -> tuple[str, ...]:
    """Check the values among encoded items, and return the digests of those that no job keeps in the store."""
    references = await asyncio.to_thread(_references_of_items, files, digest)
    await check_values(state, files, references)
    return tuple(sorted({each.digest for each in references if each.job is None}))


def _references_of_items(files: FileStore, digest: str) -> list[ValueReference]:
    """Return one reference for each archive that the items use, but only for the first few jobs."""
    found: dict[str, ValueReference] = {}
    with files.open(digest) as file:
        for line in file:
            for each in stored_values(from_json(line)) if b'"stored"' in line else ():
                if each.job is None or len(found) < _MOST_CHECKED:
                    found[each.digest] = each
    return list(found.values())
