"""Sends the scheduler's files and folders to the controller, again only when they have changed."""

import os
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from warmfleet.client import Client
from warmfleet.client.uploads.selection import chosen_paths
from warmfleet.model.spec import Upload

# A large folder is looked at less often, so that looking takes at most a twentieth of the time.
_PAUSE_FACTOR = 20
# These hold Airflow's keys and passwords, and are in the DAG folder if that is also Airflow's home.
_NEVER_SENT = (
    *("airflow.cfg", "airflow.db", "webserver_config.py"),
    *("simple_auth_manager_passwords.json", "standalone_admin_password.txt"),
)


class _Entry(NamedTuple):
    name: str  # its relative path in the upload
    source: Path
    version: tuple[int, ...] | None  # None for a folder, whose own times change with every __pycache__ in it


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
            entries = list(_entries(path, "", ())) if path.is_dir() else [_entry("", path)]
            fingerprint, pause = hash(frozenset(entries)), (time.monotonic() - began) * _PAUSE_FACTOR
            upload = sent.upload if sent and sent.fingerprint == fingerprint else self._send(path, entries)
            sent = self._sent[path] = _Sent(upload, fingerprint, began + pause)
        return sent.upload

    def forget(self) -> None:
        """Assume nothing more of the controller, which removes a file that has long been unused."""
        self._sent.clear()

    def _send(self, path: Path, entries: list[_Entry]) -> Upload:
        if not path.is_dir():
            return self._client.upload(path)
        # An upload refuses a link to a folder outside it, but copies a linked file. So each file is given as a link.
        with tempfile.TemporaryDirectory(prefix="warmfleet-") as tree:
            for name, source, version in sorted(entries):
                if version is None:
                    Path(tree, name).mkdir()
                else:
                    Path(tree, name).symlink_to(source)
            return self._client.upload(tree, use_gitignore=False)


def _entries(folder: Path, prefix: str, outer: tuple[Path, ...]) -> Iterator[_Entry]:
    """Yield what a folder holds, following links as Airflow does. `outer` are the folders that linked to this one."""
    folder = folder.resolve()
    for name in chosen_paths(folder, use_gitignore=False):
        source = folder / name
        try:
            entry = _entry(prefix + name, source)
        except OSError:
            continue  # a link that leads nowhere, or a file that has just been removed
        if entry.version is None and source.is_symlink():
            inside = (*outer, source.parent)
            if not any(each.is_relative_to(source.resolve()) for each in inside):  # it would lead in a circle
                yield entry
                yield from _entries(source, f"{entry.name}/", inside)
        elif not source.name.startswith(_NEVER_SENT) and (entry.version is None or source.is_file()):
            yield entry


def _entry(name: str, source: Path) -> _Entry:
    status = os.stat(source)
    is_folder = stat.S_ISDIR(status.st_mode)
    return _Entry(name, source, None if is_folder else (status.st_ino, status.st_size, status.st_ctime_ns))
