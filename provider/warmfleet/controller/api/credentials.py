"""Who a bearer token belongs to."""

import hashlib
import hmac
import os
import secrets
from pathlib import Path
from typing import Literal, NamedTuple

from warmfleet.controller.state.tokens import Part, token_for
from warmfleet.home import Home, write_private
from warmfleet.settings import Settings
from warmfleet.store.sealing import Sealer


class Caller(NamedTuple):
    role: Literal["writer", "reader", "agent", "balancer"]
    subject: str = ""  # an agent's replica name, or a balancer's fleet id


class _TokenList:
    """The tokens of a setting and of a file. The file is read again when it changes, which is how they rotate."""

    def __init__(self, path: Path, configured: str | None) -> None:
        self._path = str(path)
        self._configured = (configured or "").replace(",", " ").split()
        self._stamp: object = object()
        self._hashes: list[bytes] = []

    def holds(self, token: bytes) -> bool:
        self._refresh()
        # Hashes have one length, so the time taken does not even reveal a token's.
        presented = hashlib.sha256(token).digest()
        return sum(hmac.compare_digest(presented, known) for known in self._hashes) > 0

    def _refresh(self) -> None:
        try:
            stat = os.stat(self._path)
            stamp = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
            if stamp == self._stamp:
                return
            written = Path(self._path).read_bytes().split()
        except FileNotFoundError:
            stamp, written = None, []
        self._stamp = stamp
        self._hashes = [hashlib.sha256(token).digest() for token in (*map(str.encode, self._configured), *written)]


class Credentials:
    def __init__(self, home: Home, settings: Settings, sealer: Sealer) -> None:
        if not home.token.exists():
            write_private(home.token, secrets.token_hex(24) + "\n")
        self._writers = _TokenList(home.token, settings.token)
        self._readers = _TokenList(home.read_only_token, settings.read_only_token)
        self._sealer = sealer

    def identify(self, token: bytes) -> Caller | None:
        pieces = token.decode("latin-1").split(".")
        if len(pieces) == 3 and pieces[0] in ("agent", "balancer"):
            part: Part = "agent" if pieces[0] == "agent" else "balancer"
            if hmac.compare_digest(token, token_for(self._sealer, part, pieces[1]).encode()):
                return Caller(part, pieces[1])
        if self._writers.holds(token):
            return Caller("writer")
        return Caller("reader") if self._readers.holds(token) else None
