"""Find the latest job of a key, and keep others from using the key until its next job exists.

A key's jobs may have left memory, so each lookup reads the database, after the commit under way. Lookups that arrive
meanwhile share the next read. Their submissions then go on in one step of the event loop, and share a commit too.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.records import JobRecord
from warmfleet.store import queries


@dataclass(eq=False)
class Keys:
    _state: State
    _jobs: Jobs
    _held: dict[str, asyncio.Event] = field(default_factory=dict, init=False)  # each is set on its release
    _reading: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)
    # The read that has not begun yet, and the keys that it will look up.
    _next_read: asyncio.Task[dict[str, JobRecord]] | None = field(default=None, init=False)
    _next_keys: list[str] = field(default_factory=list, init=False)

    @contextlib.asynccontextmanager
    async def hold(self, keys: list[str]) -> AsyncIterator[dict[str, JobRecord]]:
        """Yield the latest job of each key that has one. No other submission can use these keys meanwhile."""
        if len(set(keys)) < len(keys):
            raise InvalidInputError("Two jobs of one request have the same key. Give each its own.")
        # All keys are taken at once, so two requests can never wait for each other.
        while taken := next((self._held[key] for key in keys if key in self._held), None):
            await taken.wait()
        released = asyncio.Event()
        self._held.update(dict.fromkeys(keys, released))
        try:
            yield await self._last_jobs(keys)
        finally:
            for key in keys:
                del self._held[key]
            released.set()

    async def _last_jobs(self, keys: list[str]) -> dict[str, JobRecord]:
        # These are taken first, as a job that ends during the read may be in neither place afterwards.
        live = {key: line[-1] for key in keys if (line := self._jobs.by_key.get(key))}
        self._next_keys += keys
        self._next_read = self._next_read or asyncio.create_task(self._read())
        stored = await asyncio.shield(self._next_read)
        last = {key: stored[key] for key in keys if key in stored}
        return last | {key: job for key, job in live.items() if job.id == last[key].id}

    async def _read(self) -> dict[str, JobRecord]:
        async with self._reading:
            keys, self._next_keys, self._next_read = self._next_keys, [], None
            return {job.key: job for job in await self._state.read(queries.last_jobs_by_key, keys) if job.key}
