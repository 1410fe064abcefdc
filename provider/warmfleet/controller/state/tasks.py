"""The controller's background tasks."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

logger = logging.getLogger(__name__)


class Tasks:
    def __init__(self) -> None:
        # Set to the error after which this process must exit and start again from its database.
        self.fatal_error: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` in the background, and log its error if it raises."""
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def spawn_essential(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a loop without which the controller would look healthy and not be. An error in it is fatal."""
        self.spawn(work).add_done_callback(self._essential_ended)

    def give_up(self, error: BaseException) -> None:
        if not self.fatal_error.done():
            self.fatal_error.set_result(error)

    def cancel_all(self) -> None:
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A task of the controller failed", exc_info=error)

    def _essential_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.give_up(error)
