"""Blocking work, off the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


def in_thread(work: Callable[..., Value], *arguments: Any) -> asyncio.Future[Value]:
    """Each call gets its own thread: in a pool, one long transfer could hold up a probe."""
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


async def to_completion(work: Callable[..., Value], *arguments: Any) -> Value:
    """If cancelled, wait for the thread all the same, so that it writes nothing after the clean-up."""
    future = in_thread(work, *arguments)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await future
        raise
