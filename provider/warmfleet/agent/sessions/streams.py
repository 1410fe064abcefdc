"""The agent's ends of a session's standard streams, which are pipes or a terminal."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable

from warmfleet.agent.link.exchange import Message
from warmfleet.system.outbox import Outbox, new_bytes


class Output:
    """Reads a descriptor into an outbox while that has room. It owns the descriptor."""

    def __init__(self, descriptor: int, on_change: Callable[[], None]) -> None:
        self.outbox = Outbox()
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._descriptor = descriptor
        self._on_change = on_change
        os.set_blocking(descriptor, False)
        self.confirm(0)

    def confirm(self, received: int) -> None:
        self.outbox.confirm(received)
        if self.outbox.room and not self.ended.done():
            self._loop.add_reader(self._descriptor, self._read)

    def close(self) -> None:
        if not self.ended.done():
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self.ended.set_result(None)

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, self.outbox.room)
        except BlockingIOError:
            return
        except OSError:  # a terminal's way to say that its other side is closed
            data = b""
        if not data:
            self.close()
            return
        self.outbox.add(data)
        if not self.outbox.room:
            self._loop.remove_reader(self._descriptor)
        self._on_change()


class Input:
    """Writes the caller's bytes to a descriptor, and confirms only those that are written. It owns the descriptor."""

    def __init__(self, descriptor: int, on_change: Callable[[], None]) -> None:
        self.received = 0
        self.descriptor: int | None = descriptor
        self._loop = asyncio.get_running_loop()
        self._on_change = on_change
        self._waiting = b""
        self._last = False
        os.set_blocking(descriptor, False)

    def take(self, chunk: Message, last: bool) -> None:
        self._waiting, self._last = new_bytes(chunk["offset"], chunk["data"], self.received), last
        if self.descriptor is not None and (self._waiting or last):
            self._loop.add_writer(self.descriptor, self._write, self.descriptor)

    def close(self) -> None:
        if self.descriptor is not None:
            self._loop.remove_writer(self.descriptor)
            os.close(self.descriptor)
            self.descriptor = None

    def _write(self, descriptor: int) -> None:
        try:
            written = os.write(descriptor, self._waiting)
        except BlockingIOError:
            return
        except OSError:  # the command reads no more
            self.close()
            return
        self._waiting = self._waiting[written:]
        self.received += written
        if not self._waiting:
            self._loop.remove_writer(descriptor)
            if self._last:
                self.close()
        self._on_change()
