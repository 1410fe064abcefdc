"""Run blocking work outside the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


def in_thread(work: Callable[..., Value], *arguments: Any) -> asyncio.Future[Value]:
    """Start `work` in a thread of its own. In a pool of threads, a long transfer could hold up a probe."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Value] = loop.create_future()

    def settle(setter: Callable[[Any], None], value: Any) -> None:
        if not future.done():
            setter(value)

    def run() -> None:
        try:
            loop.call_soon_threadsafe(settle, future.set_result, work(*arguments))
        except Exception as error:
            loop.call_soon_threadsafe(settle, future.set_exception, error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def in_thread_to_completion(work: Callable[..., Value], *arguments: Any) -> Value:
    """Run `work` in a thread, and wait for it even if cancelled, so that it writes nothing after the clean-up."""
    future = in_thread(work, *arguments)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await future
        raise
