"""A worker's use of the cache folder that outlives it: as its ~/.cache, and by doing its share of the trimming."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.files.mounts import unshare
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.link.logs import Log
from warmfleet.agent.threads import in_thread
from warmfleet.system.cache import TOOL_FOLDERS, Cache
from warmfleet.system.file_locks import FileLock, try_lock

_LOCK_POLL_SECONDS = 0.03
_FIRST_TRIM_SECONDS = 5
_TRIM_SECONDS = 600
_TOKEN = ".cache/huggingface/token"
_PRIVATE_TOKEN = ".huggingface/token"


class SharedCache:
    """The machine's cache. A worker that has been given none has a private one, which goes with the worker."""

    def __init__(self, config: AgentConfig) -> None:
        self.cache = Cache(os.path.join(config.folder, "cache"))
        self._config = config
        self._presence: FileLock | None = None
        self._home: str | None = None  # once its ~/.cache is shared

    async def attach(self, home: str, log: Log) -> dict[str, str]:
        """Make the machine's cache this worker's ~/.cache, and return the variables that are needed for that."""
        asyncio.get_running_loop().call_later(_FIRST_TRIM_SECONDS, self._trim_regularly)
        if self._config.cache_folder is None:
            return {}
        cache = Cache(self._config.cache_folder)
        try:
            if refusal := cache.refusal():
                raise FileExistsError(refusal)
            self._presence = await wait_for_lock(cache.workers_lock, shared=True)
            _link(os.path.join(home, ".cache"), cache.home)
        except OSError as error:
            log.write_line(f"[warmfleet] Nothing that this worker caches is kept, as it cannot use the cache: {error}")
            return {}
        self.cache, self._home = cache, home
        # A hard link into uv's cache would let an edit of an installed file reach every later installation.
        variables = {"UV_LINK_MODE": "copy"}
        if self._shares_token():
            variables["HF_TOKEN_PATH"] = os.path.join(home, _PRIVATE_TOKEN)  # a login is not for other workers
        return variables

    def keep_private(self, order: Message) -> None:
        """Take the paths in ~/.cache at which a replica or a job puts files of its own out of the shared cache."""
        if self._home is None:
            return
        paths = [self._home + path[1:] if path.startswith("~/") else path for path in order.get("file_mounts", ())]
        if any("huggingface/token" in (order.get(script) or "") for script in ("setup", "run")):
            paths.append(os.path.join(self._home, _TOKEN))
        for path in paths:
            if f"{os.path.normpath(path)}/".startswith(f"{self._home}/.cache/"):
                self._unshare(self._home, os.path.relpath(path, self._home))

    def _unshare(self, home: str, path: str) -> None:
        for name in (*TOOL_FOLDERS, "huggingface/hub", "huggingface/datasets"):
            os.makedirs(os.path.join(self.cache.home, name), exist_ok=True)  # only what exists can stay linked
        unshare(home, path)
        if not (self._shares_token() or os.path.lexists(os.path.join(home, _PRIVATE_TOKEN))):
            os.makedirs(os.path.dirname(os.path.join(home, _PRIVATE_TOKEN)), exist_ok=True)
            os.symlink(os.path.join(home, _TOKEN), os.path.join(home, _PRIVATE_TOKEN))

    def _shares_token(self) -> bool:
        return os.path.realpath(f"{self._home}/{_TOKEN}").startswith(self.cache.home)

    def trim_soon(self) -> None:
        """Bring the cache within its size, in the background."""
        in_thread(self._trim, 0)

    def _trim_regularly(self) -> None:
        asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim_regularly)
        in_thread(self._trim, _TRIM_SECONDS)

    def _trim(self, interval: float) -> None:
        """Trim the cache, unless another worker is doing that or has done it within `interval` seconds."""
        path = self.cache.trim_lock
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


def _link(own: str, shared: str) -> None:
    """Link the worker's ~/.cache to the shared one. If its image has files there, link only the tools' folders."""
    os.makedirs(shared, exist_ok=True)
    if not os.path.lexists(own):
        os.symlink(shared, own)
        return
    for name in TOOL_FOLDERS:
        if not os.path.lexists(os.path.join(own, name)):
            os.makedirs(os.path.join(shared, name), exist_ok=True)
            os.symlink(os.path.join(shared, name), os.path.join(own, name))
