"""Keep track of requests that create something, which must run to their end even if their launch is cancelled."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


class UnfinishedRequests:
    """The requests that are still under way, by the name of their replica.

    Closing a connection does not recall a request. Unless `stop` waits for the request, it may create the replica
    after the removal.
    """

    def __init__(self) -> None:
        self._names: dict[asyncio.Task[Any], str] = {}

    async def send(self, name: str, request: Coroutine[Any, Any, Result]) -> Result:
        """Return the request's result. If the caller is cancelled, the request carries on."""
        task = asyncio.create_task(request)
        self._names[task] = name
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    async def settle(self, name: str) -> None:
        """Wait until no request for this replica is under way."""
        if tasks := [task for task, owner in self._names.items() if owner == name]:
            await asyncio.wait(tasks)

    async def abandon(self) -> None:
        for task in self._names:
            task.cancel()
        await asyncio.gather(*self._names, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._names[task]
        if not task.cancelled():
            task.exception()  # its caller may be gone, and then the outcome does not matter
