"""The mounts that jobs have under `~` or `/`, where every job on the worker sees them."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable

from warmfleet.agent.errors import AgentError
from warmfleet.agent.threads import in_thread
from warmfleet.system.removal import remove

Upload = dict[str, str]


class _Mount:
    def __init__(self, path: str, upload: Upload, placing: asyncio.Future[None]) -> None:
        self.upload = upload
        self.was_folder = os.path.isdir(path)
        self.placing = placing
        self.users = 0
        self.gone = asyncio.Event()


class SharedMounts:
    """Jobs that want the same files at a path share them. A job that wants different files there waits for its turn.

    Each mount is placed and removed by a task of its own, so a job waits only for the paths that it uses.
    """

    def __init__(self, place: Callable[[str, Upload], Awaitable[None]]) -> None:
        self._place = place
        self._mounts: dict[str, _Mount] = {}

    async def acquire(self, wanted: dict[str, Upload]) -> list[str]:
        """Place the mounts, and return the paths to pass to `release` afterwards."""
        while obstacle := self._find_obstacle(wanted):
            await obstacle.gone.wait()
        new = sorted(wanted.keys() - self._mounts.keys())
        for path in filter(_occupied, new):
            raise AgentError(
                f"The job's file_mounts would replace {path}, which the worker already has. "
                "Mount it somewhere else, or at a relative path, which is private to the job."
            )
        for path in new:
            outer = [mount.placing for taken, mount in self._mounts.items() if _is_within(path, taken)]
            placing = asyncio.ensure_future(self._place_after(outer, path, wanted[path]))
            self._mounts[path] = _Mount(path, wanted[path], placing)
        # The removal of a mount takes the mounts inside it along, so the job holds those around its own too.
        held = sorted(taken for taken in self._mounts if any(_is_within(path, taken) for path in wanted))
        for path in held:
            self._mounts[path].users += 1
        try:
            for path in held:
                await asyncio.shield(self._mounts[path].placing)
        except BaseException:
            await self.release(held)
            raise
        return held

    async def release(self, paths: list[str]) -> None:
        for path in paths:
            self._mounts[path].users -= 1
        unused = [path for path in reversed(paths) if not self._mounts[path].users]
        await asyncio.shield(self._remove(unused))

    def _find_obstacle(self, wanted: dict[str, Upload]) -> _Mount | None:
        """Return a mount at, above or below a wanted path that has other files, or that is being removed."""
        for path, upload in wanted.items():
            same = self._mounts.get(path)
            if same is None or same.upload != upload or not same.users:
                for taken, mount in self._mounts.items():
                    if _is_within(path, taken) or _is_within(taken, path):
                        return mount
        return None

    async def _place_after(self, outer: list[asyncio.Future[None]], path: str, upload: Upload) -> None:
        for placing in outer:
            await asyncio.shield(placing)
        await self._place(path, upload)

    async def _remove(self, paths: list[str]) -> None:
        for path in paths:
            mount = self._mounts[path]
            mount.placing.cancel()
            await asyncio.gather(mount.placing, return_exceptions=True)
            await in_thread(_empty if mount.was_folder else remove, path)
            del self._mounts[path]
            mount.gone.set()


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def _occupied(path: str) -> bool:
    """Return whether a job's mount at this path would replace something.

    Even an empty volume counts: the mount is emptied after the job, and by then a volume may hold others' files.
    """
    return os.path.lexists(path) and (os.path.ismount(path) or not os.path.isdir(path) or bool(os.listdir(path)))


def _empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            remove(os.path.join(folder, name))
