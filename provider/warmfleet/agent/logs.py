"""Output on its way to the controller: read from a pipe, masked, and kept until it is acknowledged."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from .masking import Masker

REPLICA_LOG = "replica"
SEGMENT_BYTES = 256 * 1024
MAX_SPOOL_BYTES = 256 * 1024**2
_MAX_BACKLOG_BYTES = 4 * 1024**2
_PIPE_BYTES = 64 * 1024
_RECENT_BYTES = 4096
# Output waits this long for more, so that a job which prints line by line does not cost an exchange a line.
_GATHER_SECONDS = 0.1


class _Segment(NamedTuple):
    start: int
    end: int
    path: str


class Spool:
    """The disk that a replica's logs share, and the logs that have something to send."""

    def __init__(self, folder: str, speak: Callable[[float], None], limit: int = MAX_SPOOL_BYTES) -> None:
        os.makedirs(folder, exist_ok=True)
        self.speak = speak
        self.unsent: dict[str, Log] = {}
        self.connected = False
        self._folder = folder
        self._room = limit
        self._names = itertools.count()

    def disconnected(self) -> None:
        """Nothing waits for a controller that is away."""
        self.connected = False
        for log in self.unsent.values():
            log.resume()

    def store(self, data: bytearray) -> str | None:
        if len(data) > self._room:
            return None
        path = os.path.join(self._folder, str(next(self._names)))
        try:
            with open(path, "wb") as file:
                file.write(data)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(path)
            return None
        self._room -= len(data)
        return path

    def discard(self, segment: _Segment) -> None:
        self._room += segment.end - segment.start
        with contextlib.suppress(OSError):
            os.unlink(segment.path)


class Log:
    """One stream. Its newest bytes are in memory and the rest on disk.

    When the spool is full, the middle is dropped: a note says how much, and the end, where an error would be, is kept.
    """

    def __init__(self, spool: Spool, stream: str, secrets: Iterable[str]) -> None:
        self.stream = stream
        self.masker = Masker(secrets)
        self.size = 0
        self.acknowledged = 0
        self.recent = b""
        self._spool = spool
        self._segments: deque[_Segment] = deque()
        self._newest = bytearray()
        self._overflow: bytearray | None = None
        self._dropped = 0
        self._waiting: list[Callable[[], None]] = []

    def write(self, data: bytes) -> None:
        self._append(self.masker.feed(data))

    def say(self, line: str) -> None:
        """Add a line of our own."""
        self._append(self.masker.flush())
        start = "\n" if self.recent and not self.recent.endswith(b"\n") else ""
        self._append(f"{start}{self.masker.text(line)}\n".encode())

    def flush(self) -> None:
        self._append(self.masker.flush())
        self._end_overflow()

    @property
    def congested(self) -> bool:
        """Whether its writer should wait. A job may; a server never does."""
        behind = self.size - self.acknowledged > _MAX_BACKLOG_BYTES
        return behind and self._spool.connected and self.stream != REPLICA_LOG

    def on_progress(self, callback: Callable[[], None]) -> None:
        self._waiting.append(callback)

    def resume(self) -> None:
        waiting, self._waiting = self._waiting, []
        for callback in waiting:
            callback()

    async def delivered(self) -> None:
        """Return once the controller has all that was written so far."""
        self.flush()
        size = self.size
        while self.acknowledged < size:
            progress = asyncio.Event()
            self.on_progress(progress.set)
            self._spool.speak(0)
            await progress.wait()

    def next_chunk(self) -> bytes:
        """Some of the bytes from `acknowledged` on."""
        if not self._segments:
            return bytes(self._newest)
        segment = self._segments[0]
        data = b""
        with contextlib.suppress(OSError), open(segment.path, "rb") as file:
            file.seek(self.acknowledged - segment.start)
            data = file.read()
        # A script may have cleaned the spool away, and the offsets must still add up.
        return data.ljust(segment.end - self.acknowledged, b"?")

    def acknowledge(self, offset: int) -> None:
        self.acknowledged = offset
        while self._segments and self._segments[0].end <= offset:
            self._spool.discard(self._segments.popleft())
        del self._newest[: max(0, offset - (self.size - len(self._newest)))]
        if self._overflow is not None and self._spill():
            self._end_overflow()
        if offset == self.size:
            del self._spool.unsent[self.stream]
        self.resume()

    def _append(self, data: bytes) -> None:
        if not data:
            return
        self.recent = (self.recent + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        if self._overflow is not None:
            self._overflow += data
            excess = max(0, len(self._overflow) - _PIPE_BYTES)
            self._dropped += excess
            del self._overflow[:excess]
            return
        self._extend(data)
        if not self._spill():
            self._overflow = bytearray()

    def _extend(self, data: bytes) -> None:
        self._newest += data
        self.size += len(data)
        self._spool.unsent[self.stream] = self
        self._spool.speak(0 if len(self._newest) >= SEGMENT_BYTES else _GATHER_SECONDS)

    def _spill(self) -> bool:
        """Whether there is room in memory, once a full segment has gone to disk."""
        if len(self._newest) >= SEGMENT_BYTES:
            path = self._spool.store(self._newest)
            if path is None:
                return False
            self._segments.append(_Segment(self.size - len(self._newest), self.size, path))
            self._newest = bytearray()
        return True

    def _end_overflow(self) -> None:
        if self._dropped:
            note = f"\n[warmfleet] {self._dropped} bytes of output were dropped: the replica had no room to keep them\n"
            self._extend(note.encode())
        if self._overflow:
            self._extend(bytes(self._overflow))
        self._overflow, self._dropped = None, 0


class Pipe:
    """Processes write to `inlet`, and it arrives in `log`. We keep the inlet open, so several may take turns."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._masker: Masker | None = None
        self._loop = asyncio.get_running_loop()
        self._outlet, self.inlet = os.pipe()
        self._paused = False
        os.set_blocking(self._outlet, False)
        self._loop.add_reader(self._outlet, self._readable)

    def divert(self, log: Log, secrets: Collection[str] = ()) -> None:
        """Send what comes from now on to another log, which may not know of these secrets."""
        self.drain()
        self.log, self._masker = log, Masker(secrets) if secrets else None

    def drain(self) -> None:
        """Take what has been written so far. Bounded, since a writer may be left."""
        for _ in range(16):
            if self._read() < _PIPE_BYTES:
                break
        self._resume()

    def close(self) -> None:
        self.drain()
        self._loop.remove_reader(self._outlet)
        os.close(self._outlet)
        os.close(self.inlet)

    def _read(self) -> int:
        try:
            data = os.read(self._outlet, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        self.log.write(self._masker.feed(data) if self._masker else data)
        return len(data)

    def _readable(self) -> None:
        self._read()
        if self.log.congested:
            self._paused = True
            self._loop.remove_reader(self._outlet)
            self.log.on_progress(self._resume)

    def _resume(self) -> None:
        if self._paused:
            self._paused = False
            self._loop.add_reader(self._outlet, self._readable)
