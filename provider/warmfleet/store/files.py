"""Workdirs, mounts, batch items and job outputs, each stored once under its SHA-256.

Whatever is read here is checked. A file that fails is set aside as `DIGEST.damaged`. From then on it counts as missing,
so the next client that has its content uploads it again.
"""

import asyncio
import contextlib
import errno
import hashlib
import logging
import os
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from warmfleet.home import flush_folder, flush_to_disk
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.limits import MIB
from warmfleet.store.archive_index import END_OF_ARCHIVE, ArchiveIndex, Entry

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SET_ASIDE = ".damaged"
_FRESH_SECONDS = 3600
_WRITE_AHEAD_BYTES = 4 * MIB
_CACHED_BYTES = 32 * MIB
_VERIFIED_FILES = 10_000
_INDEXED_ENTRIES = 200_000  # about 60 MiB
# Fewer than the event loop has threads, so that a read of the database never waits behind large files.
_SCANS_AT_ONCE = 3
_PASSING_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class LostFileError(NotFoundError):
    """A stored file is missing, damaged or unreadable. A caller of the API gets it as `NotFoundError`."""

    def __init__(self, digest: str, problem: str) -> None:
        super().__init__(
            f"The controller's file {digest} {problem}. Submit or apply again to upload it anew; "
            "if it held a job's outputs, run that job again."
        )
        self.problem = problem


class _MismatchError(Exception):
    """The bytes of a file are not those that were stored."""


class FileStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        with contextlib.suppress(OSError):
            root.mkdir(exist_ok=True)
        self._refused: dict[str, tuple[tuple[int, ...], str]] = {}  # how each bad file looked, and its problem
        self._verified: dict[str, tuple[int, ...]] = {}  # how each file looked when it was last found whole
        self._indexes: dict[str, ArchiveIndex | None] = {}  # the least recently used first
        self._scans: dict[tuple[Callable[[str], Any], str], asyncio.Future[Any]] = {}
        self._scan_slots = asyncio.Semaphore(_SCANS_AT_ONCE)

    def keep(self, digest: str) -> int:
        """Return the file's size or raise `LostFileError`. It now counts as new, so it is not pruned before use."""
        with self.open(digest) as file:
            status = os.fstat(file.fileno())
            if time.time() - status.st_mtime > _FRESH_SECONDS:
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())
            return status.st_size

    async def verify(self, digest: str) -> None:
        """Raise `LostFileError` unless the file is whole. It is read only if it has changed since it last was."""
        self.keep(digest)
        with self.open(digest) as file:
            if self._verified.get(digest) == _signature(file):
                return
        await self._scan(self.check, digest)

    async def index(self, digest: str) -> ArchiveIndex | None:
        """Return the index of an archive, or None if the file is not a plain tar. Recent indexes stay in memory."""
        index = self._indexes[digest] if digest in self._indexes else await self._scan(self._read_index, digest)
        self._indexes.pop(digest, None)
        weight = sum(map(_weight, (index, *self._indexes.values())))
        while weight > _INDEXED_ENTRIES and self._indexes:
            weight -= _weight(self._indexes.pop(next(iter(self._indexes))))
        self._indexes[digest] = index
        return index

    def check(self, digest: str) -> None:
        """Read the whole file, and raise `LostFileError` unless it matches its digest. This blocks."""
        for _ in self.read(digest):
            pass

    def read(self, digest: str) -> Generator[bytes, None, None]:
        """Yield a file's blocks. A damaged file raises `LostFileError` before its last block. This blocks."""
        with self.open(digest) as file:
            signature, hashed = _signature(file), hashlib.sha256()
            block = file.read(MIB)
            while following := file.read(MIB):
                hashed.update(block)
                yield block
                block = following
            hashed.update(block)
            if hashed.hexdigest() != digest:
                raise _MismatchError
        if len(self._verified) >= _VERIFIED_FILES:
            self._verified.clear()
        self._verified[digest] = signature
        yield block

    def read_entries(self, digest: str, entries: Iterable[Entry]) -> Generator[bytes, None, None]:
        """Yield the blocks of a tar archive that holds only these entries, checked as in `read`. This blocks."""
        block = bytearray()
        with self.open(digest) as file:
            for entry in entries:
                file.seek(entry.start)
                checksum = 0
                for position in range(entry.start, entry.end, MIB):
                    if len(block) >= MIB:
                        yield bytes(block)
                        block.clear()
                    data = file.read(min(MIB, entry.end - position))
                    checksum = zlib.crc32(data, checksum)
                    block += data
                if checksum != entry.checksum:
                    raise _MismatchError
        yield bytes(block) + END_OF_ARCHIVE

    def read_span(self, digest: str, span: tuple[int, int], checksum: int | None) -> bytes:
        """Return the bytes between two offsets, which must have this CRC-32 if one is known. This blocks."""
        with self.open(digest) as file:
            length = span[1] - span[0]
            data = os.pread(file.fileno(), length, span[0])
            if len(data) != length or checksum not in (None, zlib.crc32(data)):
                raise _MismatchError
        return data

    @contextlib.contextmanager
    def open(self, digest: str) -> Iterator[IO[bytes]]:
        """Open a file without checking its content. An error in opening or reading it becomes `LostFileError`."""
        path = self._root / digest
        try:
            with path.open("rb") as file:
                signature, problem = self._refused.get(digest, ((), ""))
                if signature == _signature(file):
                    raise LostFileError(digest, problem)
                try:
                    yield file
                except _MismatchError:
                    raise self._refuse(digest, file, "is damaged") from None
                except OSError as error:
                    if error.errno != errno.EIO:
                        raise
                    raise self._refuse(digest, file, f"cannot be read: {error.strerror}") from None
        except FileNotFoundError:
            raise LostFileError(
                digest, "is damaged" if path.with_suffix(_SET_ASIDE).exists() else "is missing"
            ) from None
        except OSError as error:
            if error.errno in _PASSING_ERRORS:
                raise
            self._verified.pop(digest, None)
            raise LostFileError(digest, f"cannot be read: {error.strerror}") from None

    def begin(self) -> "IncomingFile":
        return IncomingFile(self._root)

    def prune(self, used: Container[str], unused_seconds: float) -> int:
        """Remove what nothing refers to, and the remains of uploads that were cut short. This blocks."""
        removed = 0
        for path in self._root.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if path.stem not in used and time.time() - path.stat().st_mtime > unused_seconds:
                    path.unlink()
                    removed += 1
        return removed

    def _refuse(self, digest: str, file: IO[bytes], problem: str) -> LostFileError:
        """Set a bad file aside. If that fails, remember it, or a download would be cut short and repeated for ever."""
        path = self._root / digest
        logger.error("%s %s.", path, problem)
        self._verified.pop(digest, None)
        try:
            # A new upload may have replaced it meanwhile.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                path.replace(path.with_suffix(_SET_ASIDE))
        except OSError:
            self._refused[digest] = _signature(file), problem
        return LostFileError(digest, problem)

    def _read_index(self, digest: str) -> ArchiveIndex | None:
        with self.open(digest) as file:
            try:
                index = ArchiveIndex(file)
            except tarfile.TarError:
                index = None
        # Afterwards, so that the index is known to describe the right bytes.
        self.check(digest)
        return index

    async def _scan(self, work: Callable[[str], T], digest: str) -> T:
        """Run `work` on a file in a thread, once for all who ask meanwhile."""

        async def run() -> T:
            try:
                async with self._scan_slots:
                    return await asyncio.to_thread(work, digest)
            finally:
                del self._scans[work, digest]

        if (work, digest) not in self._scans:
            self._scans[work, digest] = asyncio.ensure_future(run())
        result: T = await asyncio.shield(self._scans[work, digest])
        return result


def _weight(index: ArchiveIndex | None) -> int:
    """Count small archives as a thousand entries, which bounds how many indexes are kept."""
    return max(1000, len(index.names) if index else 0)


def _signature(file: IO[bytes]) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_ctime_ns


class IncomingFile:
    """A file on its way into the store. It is a context manager, and leaves nothing unless `finish` succeeds."""

    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(exist_ok=True)
        descriptor, self._temporary = tempfile.mkstemp(dir=root, prefix=".incoming-")
        self._file = os.fdopen(descriptor, "wb")
        self._hash = hashlib.sha256()
        self.size = self._advised = 0

    def __enter__(self) -> "IncomingFile":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temporary)

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        self._file.write(data)
        self.size += len(data)
        if sys.platform == "linux" and self.size - self._advised >= _WRITE_AHEAD_BYTES:
            # This starts the write to the disk, so that `finish` has little left to wait for. It also frees what has
            # been written of a large file, which would otherwise crowd the page cache.
            os.posix_fadvise(self._file.fileno(), min(self._advised, _CACHED_BYTES), 0, os.POSIX_FADV_DONTNEED)
            self._advised = self.size

    def finish(self, expected: str | None = None) -> str:
        """Make the file durable and return its digest. This blocks."""
        digest = self._hash.hexdigest()
        if expected not in (None, digest):
            raise InvalidInputError(f"The upload's SHA-256 is {digest}, not {expected}. Send it again.")
        self._file.flush()
        flush_to_disk(self._file.fileno())
        os.replace(self._temporary, self._root / digest)
        flush_folder(self._root)
        return digest
