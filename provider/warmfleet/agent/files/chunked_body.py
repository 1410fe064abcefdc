"""The body of a request that is hashed and sent while it is being made."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

_CHUNK_BYTES = 256 * 1024


class ChunkedBody:
    """A file to write to, whose content goes to `send` in HTTP's chunked coding."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._hash = hashlib.sha256()
        self._held: list[bytes] = []
        self._size = self._sent = 0

    def tell(self) -> int:
        return self._size

    def write(self, data: bytes) -> None:
        self._held.append(data)
        self._size += len(data)
        if self._size - self._sent >= _CHUNK_BYTES:
            self._flush()

    def finish(self) -> str:
        """End the body, and return its SHA-256."""
        self._flush()
        self._send(b"0\r\n\r\n")
        return self._hash.hexdigest()

    def _flush(self) -> None:
        if data := b"".join(self._held):
            for part in (b"%x\r\n" % len(data), data, b"\r\n"):
                self._send(part)
            self._hash.update(data)
        self._held, self._sent = [], self._size
