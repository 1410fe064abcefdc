"""Keep secrets out of logs, even a secret that is split between two writes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

MASK = b"***"
# Masking shorter values would riddle a log, and show by the gaps what they are.
SHORTEST_SECRET = 4
_SHORTEST_LINE = 16


def _spellings(secret: str) -> set[bytes]:
    """Return the forms in which a secret may be printed: as it is, escaped for JSON, or one long line of it."""
    lines = (line.strip() for line in secret.splitlines())
    texts = {secret.strip(), json.dumps(secret.strip())[1:-1], *(line for line in lines if len(line) >= _SHORTEST_LINE)}
    return {text.encode(errors="replace") for text in texts if len(text) >= SHORTEST_SECRET}


class Masker:
    """Replaces secrets with `MASK` in one stream of output."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({text for secret in secrets for text in _spellings(secret)}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets))) if self._secrets else None
        self._held = b""

    def text(self, text: str) -> str:
        """Mask a complete text that is no part of the stream. The result can always be encoded as UTF-8."""
        return self._whole(text.encode(errors="backslashreplace")).decode(errors="replace")

    def feed(self, data: bytes) -> bytes:
        """Return the next part of the masked stream. Last bytes that may be the start of a secret are held back."""
        if self._pattern is None:
            return data
        data = self._held + data
        pieces, done = [], 0
        undecided = self._first_undecided(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= undecided:
                break
            pieces += [data[done : match.start()], MASK]
            done = match.end()
            if done > undecided:
                undecided = self._first_undecided(data, done)
        self._held = data[undecided:]
        return b"".join([*pieces, data[done:undecided]])

    def flush(self) -> bytes:
        """Return the bytes that were held back."""
        held, self._held = self._held, b""
        return self._whole(held)

    def _whole(self, data: bytes) -> bytes:
        return self._pattern.sub(MASK, data) if self._pattern else data

    def _first_undecided(self, data: bytes, start: int) -> int:
        """Return the first offset from which the rest of `data` could still grow into a secret."""
        first = len(data)
        for secret in self._secrets:
            at = max(start, len(data) - len(secret) + 1)
            while (at := data.find(secret[0], at, first)) >= 0:
                if secret.startswith(data[at:]):
                    first = at
                at += 1
        return first
