"""Mask the output of a replica and its jobs, and keep it until the controller has acknowledged it."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from warmfleet.agent.link.masking import Masker

REPLICA_LOG = "replica"
SEGMENT_BYTES = 256 * 1024
MAX_SPOOL_BYTES = 256 * 1024**2
_MAX_BACKLOG_BYTES = 4 * 1024**2
_KEPT_END_BYTES = 64 * 1024
_RECENT_BYTES = 4096
_LONGEST_REASON = 8000
# Output waits this long for more, so that a job which prints line by line does not cost an exchange a line.
_GATHER_SECONDS = 0.1


class _Segment(NamedTuple):
    start: int
    end: int
    path: str


class Spool:
    """Holds the disk space that a replica's logs share, and lists the logs that have something to send."""

    def __init__(self, folder: str, report_within: Callable[[float], None], limit: int = MAX_SPOOL_BYTES) -> None:
        os.makedirs(folder, exist_ok=True)
        self.report_within = report_within
        self.unsent: dict[str, Log] = {}
        self.connected = False
        self._folder = folder
        self._room = limit
        self._names = itertools.count()

    def disconnected(self) -> None:
        """Resume every paused writer, since no job should wait for a controller that is away."""
        self.connected = False
        for log in self.unsent.values():
            log.resume()

    def store(self, data: bytearray) -> str | None:
        """Write a segment to disk and return its path, or None if there is no room."""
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
    """The output of one job, or of the replica itself. The newest bytes are in memory and the rest on disk.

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

    def write_line(self, line: str) -> None:
        """Add a message of the agent's own, on a line by itself."""
        self._append(self.masker.flush())
        start = "\n" if self.recent and not self.recent.endswith(b"\n") else ""
        self._append(f"{start}{self.masker.text(line)}\n".encode())

    def write_warning(self, warning: str) -> str:
        """Add a warning on a line by itself, and return it as it may be reported to the controller."""
        self.write_line(f"[warmfleet] Warning: {warning}")
        return self.fit_reason(warning)

    def flush(self) -> None:
        self._append(self.masker.flush())
        self._end_overflow()

    def fit_reason(self, reason: str) -> str:
        """Mask this log's secrets in the reason for a failure, and shorten the reason to what the protocol allows."""
        reason = self.masker.text(reason).replace("\0", "\\0")
        half = _LONGEST_REASON // 2
        return reason if len(reason) <= _LONGEST_REASON else f"{reason[:half]}\n...\n{reason[-half:]}"

    @property
    def congested(self) -> bool:
        """Whether the writer should pause until the controller catches up. Only a job does, never a server."""
        behind = self.size - self.acknowledged > _MAX_BACKLOG_BYTES
        return behind and self._spool.connected and self.stream != REPLICA_LOG

    def on_progress(self, callback: Callable[[], None]) -> None:
        """Call back once, at the next acknowledgement or when the controller is lost."""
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
            self._spool.report_within(0)
            await progress.wait()

    def next_chunk(self) -> bytes:
        """Return the next bytes to send, which start at the offset `acknowledged`."""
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
            excess = max(0, len(self._overflow) - _KEPT_END_BYTES)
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
        self._spool.report_within(0 if len(self._newest) >= SEGMENT_BYTES else _GATHER_SECONDS)

    def _spill(self) -> bool:
        """Move a full segment from memory to disk. Return False if the spool has no room for it."""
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
