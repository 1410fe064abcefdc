"""Sends folders of the scheduler's to the controller, again only when they have changed."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from warmfleet.client import Client
from warmfleet.client.uploads.selection import chosen_paths
from warmfleet.model.spec import Upload

# A large folder is looked at less often, so that looking takes at most a twentieth of the time.
_PAUSE_FACTOR = 20


class _Sent(NamedTuple):
    upload: Upload
    fingerprint: int
    trusted_until: float


class Uploads:
    """Remembers what one controller has been sent. `.gitignore` does not apply, since generated DAGs are DAGs too."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._sent: dict[Path, _Sent] = {}

    def of(self, path: Path) -> Upload:
        """Return the upload that holds the file or folder as it is now."""
        sent, began = self._sent.get(path), time.monotonic()
        if sent is None or began > sent.trusted_until:
            fingerprint = _fingerprint(path)
            pause = (time.monotonic() - began) * _PAUSE_FACTOR
            unchanged = sent is not None and sent.fingerprint == fingerprint
            upload = sent.upload if sent and unchanged else self._client.upload(path, use_gitignore=False)
            sent = self._sent[path] = _Sent(upload, fingerprint, began + pause)
        return sent.upload

    def forget(self) -> None:
        """Assume nothing more of the controller, which removes a file that has long been unused."""
        self._sent.clear()


def _fingerprint(path: Path) -> int:
    facts = []
    for name in chosen_paths(path, use_gitignore=False) if path.is_dir() else [""]:
        with contextlib.suppress(FileNotFoundError):
            status = (path / name).stat()
            # A folder's own times change with every __pycache__ in it.
            facts.append(
                (name, None if (path / name).is_dir() else (status.st_ino, status.st_size, status.st_ctime_ns))
            )
    return hash(frozenset(facts))
