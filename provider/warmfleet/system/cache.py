"""The folder that outlives a machine's workers: what it holds, what of that is in use, and how it is kept small.

    workers.lock              every running worker holds a shared lock on this
    trim.lock                 held by the worker that trims the cache; its time is that of the last trim
    home/                     every worker's ~/.cache
    environments/KEY/
        lock                  shared by the workers that use the environment; its time is that of the last use
        about.json            its packages and its Python
        original/             the environment as it was built, which no worker ever runs
        copy-*/               copies of it, each with a `lock` that one worker at a time holds
    tools/                    uv, on a machine that has none
    trash/                    what is being deleted

No process is in charge of the folder. Workers, the controller and the command line agree through the locks alone.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from warmfleet.system.file_locks import try_lock
from warmfleet.system.removal import remove

GB = 10**9
DEFAULT_SIZE_GB = 50
LOCK = "lock"
ABOUT = "about.json"
COPY_PREFIX = "copy-"
TOOL_FOLDERS = ("pip", "uv", "huggingface", "torch")

# Each thing in these folders of ~/.cache is an entry of its own, so that one model can go while another stays.
_DIVIDED = frozenset(
    {"", "huggingface", "huggingface/hub", "huggingface/datasets", "torch", "torch/hub", "torch/hub/checkpoints"}
)
# Linux records the reading of a file only once a day, so a file that was read an hour ago may look a day older.
_RECENT_SECONDS = 25 * 3600


class Entry(NamedTuple):
    """An environment, or a part of ~/.cache, which is kept or removed as a whole."""

    name: str
    path: str
    size: int  # bytes on disk
    used_at: float
    in_use: bool
    packages: tuple[str, ...] | None = None  # only for an environment


class Cache:
    """A cache folder, which need not exist yet. Every method blocks."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)
        self.home = os.path.join(self.folder, "home")
        self.environments = os.path.join(self.folder, "environments")
        self.tools = os.path.join(self.folder, "tools")
        self.workers_lock = os.path.join(self.folder, "workers.lock")
        self.trim_lock = os.path.join(self.folder, "trim.lock")
        self._trash = os.path.join(self.folder, "trash")

    def refusal(self) -> str | None:
        """Return why the folder must not become a cache, if it has files that trimming would take for its own."""
        # In this order, since a worker makes its lock before any of the folders.
        taken = [path for path in (self.home, self.environments, self.tools, self._trash) if _names(path)]
        if not taken or any(map(os.path.exists, (self.workers_lock, self.trim_lock))):
            return None
        return (
            f"{taken[0]} was not made by Warmfleet, which would remove what is in it. Give the cache an empty folder."
        )

    def entries(self) -> list[Entry]:
        """Return all entries, the least recently used first."""
        keys = (name for name in _names(self.environments) if os.path.isdir(os.path.join(self.environments, name)))
        found = list(map(self._environment, keys))
        has_workers = _is_locked(self.workers_lock)
        open_files = _open_files(self.home) if has_workers else set()
        for name in self._home_entries(""):
            path = os.path.join(self.home, name)
            size, used_at = _measure(path)
            is_open = any(f"{file}/".startswith(f"{path}/") for file in open_files)
            in_use = has_workers and (is_open or time.time() - used_at < _RECENT_SECONDS)
            if size:
                found.append(Entry(f"~/.cache/{name}", path, size, used_at, in_use))
        return sorted(found, key=lambda entry: entry.used_at)

    def trim(self, limit: float) -> int:
        """Remove the least recently used entries until at most `limit` bytes are left, or only what is in use.

        Return the number of bytes that were freed.
        """
        entries, freed = self.entries(), 0
        total = sum(entry.size for entry in entries)
        for entry in entries:
            if entry.in_use and entry.packages is not None:
                # A worker says nothing when it ends, so this is how a long use comes to count as a recent one.
                with contextlib.suppress(OSError):
                    os.utime(os.path.join(entry.path, LOCK))
            if total - freed > limit:
                freed += self.remove(entry)
        remove(self._trash)  # what a process that was killed had begun to delete
        return freed

    def remove(self, entry: Entry) -> int:
        """Remove as much of the entry as is not in use, and return the number of bytes that were freed."""
        if entry.packages is None:
            return self._remove_from_home(entry)
        if self._remove_unless_locked(entry.path):
            return entry.size
        freed = 0
        for name in _names(entry.path):
            if name.startswith(COPY_PREFIX):
                copy = os.path.join(entry.path, name)
                size = _measure(copy)[0]
                freed += size * self._remove_unless_locked(copy)
        return freed

    def _environment(self, key: str) -> Entry:
        path = os.path.join(self.environments, key)
        lock, packages, used_at = os.path.join(path, LOCK), (), 0.0
        with contextlib.suppress(OSError, ValueError):
            used_at = os.path.getmtime(lock)
            with open(os.path.join(path, ABOUT), "rb") as file:
                packages = tuple(json.load(file)["packages"])
        return Entry(key, path, _measure(path)[0], used_at, _is_locked(lock), packages)

    def _home_entries(self, folder: str) -> Iterator[str]:
        for name in _names(os.path.join(self.home, folder)):
            inner = os.path.join(folder, name)
            if inner in _DIVIDED and not os.path.islink(os.path.join(self.home, inner)):
                yield from self._home_entries(inner)
            else:
                yield inner

    def _remove_from_home(self, entry: Entry) -> int:
        # While this lock is held, no worker can start.
        alone = try_lock(self.workers_lock)
        with alone or contextlib.nullcontext():
            if alone is None and (entry.in_use or time.time() - _measure(entry.path)[1] < _RECENT_SECONDS):
                return 0
            discarded = self._discard(entry.path)
            if os.path.relpath(entry.path, self.home) in TOOL_FOLDERS:
                os.makedirs(entry.path, exist_ok=True)  # a worker may have a link to it
        remove(discarded)
        return entry.size

    def _remove_unless_locked(self, folder: str) -> bool:
        lock = try_lock(os.path.join(folder, LOCK))
        if lock is None:
            return False
        with lock:
            discarded = self._discard(folder)
        remove(discarded)
        return True

    def _discard(self, path: str) -> str:
        """Move something to the trash in one step, so that no one ever finds half of it. Return its new path."""
        os.makedirs(self._trash, exist_ok=True)
        discarded = os.path.join(self._trash, os.urandom(8).hex())
        with contextlib.suppress(FileNotFoundError):
            os.rename(path, discarded)
        return discarded


def walk(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and the status of everything in a folder, each folder before its content.

    Links are not followed, and what vanishes or cannot be read is left out.
    """
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            yield prefix + entry.name, status
            if stat.S_ISDIR(status.st_mode):
                yield from walk(entry.path, f"{prefix}{entry.name}/")


def _measure(path: str) -> tuple[int, float]:
    """Return the bytes on disk of the files at or under a path, and when one of them was last read or written."""
    size, used_at = 0, 0.0
    with contextlib.suppress(OSError):
        top = os.lstat(path)
        for status in (each for _, each in walk(path)) if stat.S_ISDIR(top.st_mode) else [top]:
            if not stat.S_ISDIR(status.st_mode):
                size += status.st_blocks * 512
                used_at = max(used_at, status.st_atime, status.st_mtime)
    return size, used_at


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_locked(path: str) -> bool:
    if not os.path.exists(path):
        return False
    with try_lock(path) or contextlib.nullcontext() as lock:
        return lock is None


def _open_files(folder: str) -> set[str]:
    """Return the files under a folder that a process has open or has mapped, as far as /proc shows them."""
    found = set()
    for process in (f"/proc/{name}" for name in _names("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            for number in os.listdir(f"{process}/fd"):
                with contextlib.suppress(OSError):
                    found.add(os.readlink(f"{process}/fd/{number}"))
            with open(f"{process}/maps", errors="replace") as maps:
                found.update(line[line.index(folder) :].rstrip("\n") for line in maps if folder in line)
    return {path for path in found if path.startswith(folder)}
