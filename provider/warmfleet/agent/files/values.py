"""The worker's copies of stored values, which spare a call the fetch of what an earlier call here made or read."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from warmfleet.agent.errors import AgentError
from warmfleet.agent.files.transfers import Transfers
from warmfleet.agent.threads import in_thread
from warmfleet.runtime.values.nodes import Node, key_of
from warmfleet.system.removal import remove

_MOST_COPIES = 10_000
_FETCHES_AT_ONCE = 4


class _Copy(NamedTuple):
    path: str
    size: int


class ValueCache:
    """Keeps values on disk up to a size, and removes those unused for longest. One that a call is using stays."""

    def __init__(self, transfers: Transfers, folder: str, max_bytes: float) -> None:
        self._transfers = transfers
        self._folder = folder
        self._max_bytes = max_bytes
        self._copies: dict[str, _Copy] = {}  # the least recently used first
        self._bytes = 0
        self._users: Counter[str] = Counter()
        self._fetches: dict[str, asyncio.Future[None]] = {}
        self._numbers = itertools.count(1)

    async def acquire(self, references: list[Node]) -> dict[str, str]:
        """Fetch the values that are not here, and return the path of each by its key. `release` them afterwards."""
        wanted = {key_of(reference): reference for reference in references}
        self._users.update(wanted.keys())
        try:
            missing = [key for key in wanted if not self._mark_used(key)]
            for start in range(0, len(missing), _FETCHES_AT_ONCE):
                group = [key for key in missing[start : start + _FETCHES_AT_ONCE] if key not in self._copies]
                await asyncio.gather(*(asyncio.shield(self._fetch_once(key, wanted[key])) for key in group))
        except BaseException:
            self.release(wanted)
            raise
        return {key: self._copies[key].path for key in wanted}

    def release(self, keys: Iterable[str]) -> None:
        self._users -= Counter(list(keys))
        self._trim()

    def keep(self, references: list[Node], outputs: str) -> None:
        """Take a result's values out of the job's outputs, which have been uploaded and are about to be removed."""
        # A folder comes before anything in it, which is then no longer there to take.
        for reference in sorted(references, key=key_of):
            if not self._mark_used(key_of(reference)):
                with contextlib.suppress(OSError):
                    path = self._new_path()
                    os.rename(os.path.join(outputs, reference["path"]), path)
                    self._add(key_of(reference), _Copy(path, reference["bytes"]))
        self._trim()

    def _fetch_once(self, key: str, reference: Node) -> asyncio.Future[None]:
        """Return the fetch of a value, which calls that want it at the same time share."""

        def done(fetch: asyncio.Future[Any]) -> None:
            del self._fetches[key]
            if not fetch.cancelled() and fetch.exception() is None:
                self._trim()

        if key not in self._fetches:
            self._fetches[key] = asyncio.ensure_future(self._fetch(key, reference))
            self._fetches[key].add_done_callback(done)
        return self._fetches[key]

    async def _fetch(self, key: str, reference: Node) -> None:
        path = self._new_path()
        try:
            await self._transfers.unpack(reference, path)
        except (AgentError, OSError) as error:
            in_thread(remove, path)
            origin = f"The value from job {reference['job']}" if reference.get("job") else "An argument"
            raise AgentError(f"{origin} cannot be fetched. It may have expired with its job. {error}") from None
        self._add(key, _Copy(path, reference["bytes"]))

    def _new_path(self) -> str:
        os.makedirs(self._folder, exist_ok=True)
        return os.path.join(self._folder, str(next(self._numbers)))

    def _add(self, key: str, copy: _Copy) -> None:
        self._forget(key)
        self._copies[key] = copy
        self._bytes += copy.size

    def _mark_used(self, key: str) -> bool:
        """Count the value as the most recently used one. Return False if it is not on disk."""
        if key in self._copies and os.path.exists(self._copies[key].path):
            self._copies[key] = self._copies.pop(key)
            return True
        self._forget(key)
        return False

    def _forget(self, key: str) -> None:
        if copy := self._copies.pop(key, None):
            self._bytes -= copy.size
            in_thread(remove, copy.path)

    def _trim(self) -> None:
        while self._bytes > self._max_bytes or len(self._copies) > _MOST_COPIES:
            unused = next((key for key in self._copies if key not in self._users), None)
            if unused is None:
                return
            self._forget(unused)
