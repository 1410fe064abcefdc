"""Logs on disk, addressed by byte offset.

A log is a folder of segments, each named by the offset of its first byte, so offsets survive rotation. Writes go to
the page cache: they outlive the controller's process, and a power cut may lose the last seconds.
"""

import codecs
import os
import shutil
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

_SEGMENTS = 4
_CACHED_LOGS = 20_000
_BLOCK = 64 * 1024
_UNREADABLE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)


def job_log(job_id: int, attempt: int, rank: int = 0) -> str:
    return f"jobs/{job_id // 1000}/{job_id}.{attempt}.{rank}"


def highest_logged_job(root: Path) -> int:
    """Return the highest id of a job that has a log, or 0."""
    folders = [int(path.name) for path in root.glob("jobs/*") if path.name.isdecimal()]
    ids = (path.name.partition(".")[0] for path in root.glob(f"jobs/{max(folders, default=0)}/*"))
    return max((int(each) for each in ids if each.isdecimal()), default=0)


def fleet_logs(fleet_id: str) -> str:
    return f"fleets/{fleet_id}"


def fleet_log(fleet_id: str, source: str) -> str:
    return f"{fleet_logs(fleet_id)}/{source}"


def replica_log(fleet_id: str, replica_id: int) -> str:
    return fleet_log(fleet_id, f"replica-{replica_id}")


@dataclass(slots=True)
class _Extent:
    starts: list[int]
    size: int


@dataclass(frozen=True)
class Excerpt:
    text: str
    offset: int
    next_offset: int
    size: int


class LogStore:
    def __init__(self, root: Path, max_bytes: int) -> None:
        self._root = root
        self._max_bytes = max_bytes
        self._extents: dict[str, _Extent] = {}

    def size(self, log: str) -> int:
        return self._extent(log).size

    def append(self, log: str, data: bytes, offset: int | None = None) -> bool:
        """Write what is new of `data`, which starts at `offset` or else at the end. Return whether anything was new."""
        extent = self._extent(log)
        if offset is None:
            offset = extent.size
        elif offset < extent.size:
            data, offset = data[extent.size - offset :], extent.size
        if not data:
            return False
        had_folder = bool(extent.starts)
        try:
            if not had_folder:
                os.makedirs(f"{self._root}/{log}", exist_ok=True)
            full = extent.starts and extent.size - extent.starts[-1] >= self._max_bytes // _SEGMENTS
            # An offset past the end means that the sender had to drop some output.
            if not extent.starts or full or offset > extent.size:
                extent.starts.append(offset)
            with open(self._segment(log, extent.starts[-1]), "ab") as file:
                intact = extent.starts[-1] + file.tell() == offset
                if intact:
                    file.write(data)
            if not intact:
                # Someone has cut or removed the segment. A new one keeps the offsets right.
                extent.starts.append(offset)
                Path(self._segment(log, offset)).write_bytes(data)
            extent.size = offset + len(data)
            while len(extent.starts) > 1 and extent.size - extent.starts[0] > self._max_bytes:
                Path(self._segment(log, extent.starts.pop(0))).unlink(missing_ok=True)
        except OSError as error:
            del self._extents[log]
            if isinstance(error, FileNotFoundError) and had_folder:
                return self.append(log, data, offset)
            raise
        return True

    def read(self, log: str, offset: int, limit: int, *, final: bool) -> Excerpt:
        """Return text from `offset`. A character that is cut off waits for the next read, unless the log is `final`."""
        extent = self._extent(log)
        offset, data, boundary = self._bytes_at(log, extent, min(offset, extent.size), max(limit, 4))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data, final=boundary or (final and offset + len(data) == extent.size))
        return Excerpt(text, offset, offset + len(data) - len(decoder.getstate()[0]), extent.size)

    def tail_offset(self, log: str, lines: int, max_bytes: int) -> int:
        """Return where the last `lines` lines start, looking back over `max_bytes` at most."""
        extent = self._extent(log)
        if not extent.starts or not lines:
            return extent.size
        floor = max(extent.starts[0], extent.size - max_bytes)
        # The line break at the very end closes the last line rather than starting one.
        end = extent.size - 1
        while end > floor:
            start = max(floor, end - _BLOCK, extent.starts[bisect_right(extent.starts, end - 1) - 1])
            data = self._read_segment(log, extent, start, end - start)
            position = len(data)
            while (position := data.rfind(b"\n", 0, position)) >= 0:
                lines -= 1
                if not lines:
                    return start + position + 1
            end = start
        return floor

    def tail(self, log: str, lines: int = 20, max_bytes: int = 4000) -> str:
        return self.read(log, self.tail_offset(log, lines, max_bytes), max_bytes, final=True).text.rstrip("\n")

    def forget(self, log: str) -> None:
        self._extents.pop(log, None)

    def remove(self, log: str) -> None:
        """Remove a log, or a folder of logs. May be called from a thread."""
        shutil.rmtree(self._root / log, ignore_errors=True)
        self.forget(log)

    def has_fleet(self, fleet_id: str) -> bool:
        return os.path.exists(self._root / fleet_logs(fleet_id))

    def fleet_ids(self) -> list[str]:
        return [path.name for path in self._root.glob("fleets/*")]

    def _bytes_at(self, log: str, extent: _Extent, offset: int, limit: int) -> tuple[int, bytes, bool]:
        """Return the first bytes that exist at or after `offset`, and whether a gap follows them."""
        data = b""
        for start in extent.starts[max(0, bisect_right(extent.starts, offset) - 1) :]:
            if len(data) >= limit:
                break
            if start > offset + len(data):
                if data:
                    return offset, data, True
                offset = start
            data += self._read_segment(log, extent, offset + len(data), limit - len(data))
        return offset, data, False

    def _read_segment(self, log: str, extent: _Extent, offset: int, length: int) -> bytes:
        start = extent.starts[bisect_right(extent.starts, offset) - 1]
        try:
            with open(self._segment(log, start), "rb") as file:
                data = os.pread(file.fileno(), length, offset - start)
        except _UNREADABLE:
            data = b""
        if not data and offset < extent.size:
            # The files may no longer be as they were written.
            self.forget(log)
        return data

    def _segment(self, log: str, start: int) -> str:
        return f"{self._root}/{log}/{start}.log"

    def _extent(self, log: str) -> _Extent:
        extent = self._extents.get(log)
        if extent is None:
            try:
                names = os.listdir(f"{self._root}/{log}")
            except _UNREADABLE:
                names = []
            starts = sorted(int(name[:-4]) for name in names if name.endswith(".log") and name[:-4].isdecimal())
            extent = _Extent(starts, starts[-1] + os.path.getsize(self._segment(log, starts[-1])) if starts else 0)
            if len(self._extents) >= _CACHED_LOGS:
                self._extents.clear()
            self._extents[log] = extent
        return extent
