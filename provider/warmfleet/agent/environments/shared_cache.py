"""A worker's use of the cache folder that outlives it: as its ~/.cache, and by doing its share of the trimming."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Iterable

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.link.logs import Log
from warmfleet.agent.threads import in_thread
from warmfleet.system.cache import TOOL_FOLDERS, Cache
from warmfleet.system.file_locks import FileLock, try_lock

_LOCK_POLL_SECONDS = 0.03
_FIRST_TRIM_SECONDS = 5
_TRIM_SECONDS = 600


class SharedCache:
    """The machine's cache. A worker that has been given none has a private one, which goes with the worker."""

    def __init__(self, config: AgentConfig) -> None:
        self.cache = Cache(os.path.join(config.folder, "cache"))
        self._config = config
        self._presence: FileLock | None = None

    async def attach(self, home: str, mounts: Iterable[str], log: Log) -> dict[str, str]:
        """Make the machine's cache this worker's ~/.cache, and return the variables that are needed for that.

        `mounts` are the targets of the worker's file mounts, whose files must not end up in the cache.
        """
        asyncio.get_running_loop().call_later(_FIRST_TRIM_SECONDS, self._trim_regularly)
        if self._config.cache_folder is None:
            return {}
        cache = Cache(self._config.cache_folder)
        try:
            os.makedirs(cache.home, exist_ok=True)
            self._presence = await wait_for_lock(cache.workers_lock, shared=True)
            own = os.path.join(home, ".cache")
            _link(own, cache.home, [home + path[1:] if path.startswith("~/") else path for path in mounts])
        except OSError as error:
            log.write_line(f"[warmfleet] Nothing that this worker caches is kept, as it cannot use the cache: {error}")
            return {}
        self.cache = cache
        return _variables(home, cache)

    def trim_soon(self) -> None:
        """Bring the cache within its size, in the background."""
        in_thread(self._trim, 0)

    def _trim_regularly(self) -> None:
        asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim_regularly)
        in_thread(self._trim, _TRIM_SECONDS)

    def _trim(self, interval: float) -> None:
        """Trim the cache, unless another worker is doing that or has done it within `interval` seconds."""
        path = os.path.join(self.cache.folder, "trim.lock")
        with contextlib.suppress(OSError):
            due = not os.path.exists(path) or abs(time.time() - os.path.getmtime(path)) >= interval
            if due and (lock := try_lock(path)):
                with lock:
                    lock.touch()
                    self.cache.trim(self._config.cache_bytes)


async def wait_for_lock(path: str, *, shared: bool = False) -> FileLock:
    """Lock a file, whose folder is made if needed. This polls, as a thread that waits could not be cancelled."""
    while True:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if lock := try_lock(path, shared=shared):
            return lock
        await asyncio.sleep(_LOCK_POLL_SECONDS)


def _variables(home: str, cache: Cache) -> dict[str, str]:
    # A hard link into uv's cache would let an edit of an installed file reach every later installation.
    variables = {"UV_LINK_MODE": "copy"}
    if os.path.realpath(os.path.join(home, ".cache", "huggingface")).startswith(cache.home):
        variables["HF_TOKEN_PATH"] = os.path.join(home, ".huggingface", "token")  # a login is not for other workers
    return variables


def _link(own: str, shared: str, mounts: list[str]) -> None:
    """Link the worker's ~/.cache to the shared one. If it has files of its own there, link only the tools' folders."""

    def is_free(path: str) -> bool:
        mounted = any(f"{os.path.normpath(mount)}/".startswith(f"{path}/") for mount in mounts)
        return not (mounted or os.path.lexists(path))

    if is_free(own):
        os.symlink(shared, own)
        return
    os.makedirs(own, exist_ok=True)
    for name in TOOL_FOLDERS:
        if is_free(os.path.join(own, name)):
            os.makedirs(os.path.join(shared, name), exist_ok=True)
            os.symlink(os.path.join(shared, name), os.path.join(own, name))
