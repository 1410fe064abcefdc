"""Read what processes print, and write it to a log."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Collection

from warmfleet.agent.link.logs import Log
from warmfleet.agent.link.masking import Masker

_PIPE_BYTES = 64 * 1024


class OutputPipe:
    """A pipe whose content goes to `log`. The agent keeps `write_end` open, so that processes can use it in turn.

    :param before_read: may change `log`, if it finds that what is in the pipe belongs to another job
    """

    def __init__(self, log: Log, before_read: Callable[[], None] = lambda: None) -> None:
        self.log = log
        self._before_read = before_read
        self._masker: Masker | None = None
        self._loop = asyncio.get_running_loop()
        self._read_end, self.write_end = os.pipe()
        self._paused = False
        os.set_blocking(self._read_end, False)
        self._loop.add_reader(self._read_end, self._readable)

    def redirect(self, log: Log, secrets: Collection[str] = ()) -> None:
        """Send further output to another log, and mask these secrets, which that log may not know."""
        self.drain()
        self.log, self._masker = log, Masker(secrets) if secrets else None

    def drain(self) -> None:
        """Read what has been written so far, but only up to a limit, since a process may still be writing."""
        for _ in range(16):
            if self._read() < _PIPE_BYTES:
                break
        self._resume()

    def close(self) -> None:
        self.drain()
        self._loop.remove_reader(self._read_end)
        os.close(self._read_end)
        os.close(self.write_end)

    def _read(self) -> int:
        self._before_read()
        try:
            data = os.read(self._read_end, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        self.log.write(self._masker.feed(data) if self._masker else data)
        return len(data)

    def _readable(self) -> None:
        self._read()
        if self.log.congested:
            self._paused = True
            self._loop.remove_reader(self._read_end)
            self.log.on_progress(self._resume)

    def _resume(self) -> None:
        if self._paused:
            self._paused = False
            self._loop.add_reader(self._read_end, self._readable)
