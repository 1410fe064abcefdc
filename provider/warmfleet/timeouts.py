"""Limit the time of an awaitable without ever losing a cancellation. The agent's bundle carries this module."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


async def with_timeout(work: Awaitable[Result], seconds: float) -> Result:
    """Return the result of `work`, or cancel it after `seconds` and raise `asyncio.TimeoutError`.

    Use this in place of `asyncio.wait_for`. Before Python 3.12, if its caller is cancelled just as the work ends,
    `wait_for` drops the cancellation and delivers the work's outcome, so a loop around it runs on for good.
    """
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        interrupted = task.cancel()
        if interrupted:
            await asyncio.wait([task])  # for its clean-up
    if interrupted and task.cancelled():
        raise asyncio.TimeoutError
    return task.result()
