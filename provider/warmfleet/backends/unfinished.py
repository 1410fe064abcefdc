"""Requests that create something, and so must outlive a launch that is cancelled."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


class UnfinishedRequests:
    """Hanging up does not recall a request. Unless `stop` waits for it, it may land after the removal."""

    def __init__(self) -> None:
        self._names: dict[asyncio.Task[Any], str] = {}

    async def send(self, name: str, request: Coroutine[Any, Any, Result]) -> Result:
        task = asyncio.create_task(request)
        self._names[task] = name
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    async def settle(self, name: str) -> None:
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
