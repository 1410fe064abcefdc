"""The agent's end of the pipes that `warmfleet.runtime.pipeline` describes."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from warmfleet.agent.link.exchange import Message

_PIPE_BYTES = 64 * 1024


class QuietCall(NamedTuple):
    """A call that has succeeded, and after which its resident process has started the next."""

    result: str | None
    usage: Message
    seconds: float


class Followers(NamedTuple):
    """The calls that may start after the one that is being sent."""

    calls: list[Message]  # the `item` of each, and the `envs` in which it differs
    seconds: float  # those that have not started after this long are taken back
    on_passed: Callable[[list[QuietCall]], None]  # gets every call that has started, except the last


class Pipeline:
    """Hands out the tickets of one resident process, and takes them back."""

    def __init__(self) -> None:
        self._tickets_out, self._tickets_in = os.pipe()
        self._replies_out, self._replies_in = os.pipe()
        self.descriptors = self._tickets_out, self._replies_in  # the resident process's 4 and 5
        for descriptor in (*self.descriptors, self._replies_out):
            os.set_blocking(descriptor, False)
        self._offer: tuple[Followers, asyncio.TimerHandle] | None = None

    def offer(self, followers: Followers) -> None:
        """Let the followers start. The process must be idle."""
        if followers.calls:
            _read_all(self._replies_out)  # that of a call which found no ticket after it
            os.write(self._tickets_in, bytes(len(followers.calls)))
            self._offer = followers, asyncio.get_running_loop().call_later(followers.seconds, self.settle)

    def settle(self) -> None:
        """Let no further follower start, and pass on the calls that are over."""
        if self._offer is None:
            return
        (followers, timer), self._offer = self._offer, None
        timer.cancel()
        if started := len(followers.calls) - len(_read_all(self._tickets_out)):
            followers.on_passed([_parse(line) for line in _read_all(self._replies_out).split(b"\n")[:started]])

    def close(self) -> None:
        for descriptor in (*self.descriptors, self._tickets_in, self._replies_out):
            os.close(descriptor)


def _parse(line: bytes) -> QuietCall:
    seconds, cpu_seconds, peak, result = line.decode().split(" ", 3)
    return QuietCall(
        result or None, {"cpu_seconds": float(cpu_seconds), "peak_memory_mib": float(peak)}, float(seconds)
    )


def _read_all(descriptor: int) -> bytes:
    data = b""
    with contextlib.suppress(BlockingIOError):
        while True:
            data += os.read(descriptor, _PIPE_BYTES)
    return data
