"""A stream of bytes across messages that may be lost or repeated."""

from __future__ import annotations

import binascii
from typing import Any

# The most that a sender holds unconfirmed. A slow reader therefore slows the writer, and fills no memory.
WINDOW_BYTES = 256 * 1024


class Outbox:
    """The sender's end. It keeps bytes until the receiver has confirmed them."""

    def __init__(self) -> None:
        self._offset = 0
        self._data = bytearray()

    @property
    def room(self) -> int:
        return WINDOW_BYTES - len(self._data)

    def add(self, data: bytes) -> None:
        self._data += data

    def confirm(self, received: int) -> None:
        """Drop the bytes before this offset."""
        count = min(max(received - self._offset, 0), len(self._data))
        del self._data[:count]
        self._offset += count

    def chunk(self) -> dict[str, Any]:
        return {"offset": self._offset, "data": binascii.b2a_base64(self._data, newline=False).decode()}


def new_bytes(offset: int, data: str, received: int) -> bytes:
    """Return the part of a chunk that a receiver lacks, if it has `received` bytes of the stream."""
    return binascii.a2b_base64(data)[received - offset :] if offset <= received else b""
