"""Workdirs, mounts, batch items and job outputs, each stored once under its SHA-256."""

import contextlib
import hashlib
import os
import tempfile
import time
from collections.abc import Container
from pathlib import Path

from warmfleet.model.errors import InvalidInputError


class FileStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(exist_ok=True)

    def path(self, digest: str) -> Path:
        return self._root / digest

    def keep(self, digest: str) -> bool:
        """Whether the file is here. If so it counts as new, so that it is not pruned before it is used."""
        try:
            os.utime(self.path(digest))
        except FileNotFoundError:
            return False
        return True

    def begin(self) -> "IncomingFile":
        return IncomingFile(self._root)

    def prune(self, used: Container[str], unused_seconds: float) -> int:
        """Remove what nothing refers to, and the remains of uploads that were cut short. This blocks."""
        removed = 0
        for path in self._root.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.name not in used and time.time() - path.stat().st_mtime > unused_seconds:
                    path.unlink()
                    removed += 1
        return removed


class IncomingFile:
    """A file on its way into the store. It is a context manager, and leaves nothing unless `finish` succeeds."""

    def __init__(self, root: Path) -> None:
        self._root = root
        descriptor, self._temporary = tempfile.mkstemp(dir=root, prefix=".incoming-")
        self._file = os.fdopen(descriptor, "wb")
        self._hash = hashlib.sha256()
        self.size = 0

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

    def finish(self, expected: str | None = None) -> str:
        """Make the file durable and return its digest. This blocks."""
        digest = self._hash.hexdigest()
        if expected not in (None, digest):
            raise InvalidInputError(f"The upload's SHA-256 is {digest}, not {expected}. Send it again.")
        self._file.flush()
        os.fsync(self._file.fileno())
        os.replace(self._temporary, self._root / digest)
        folder = os.open(self._root, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return digest
