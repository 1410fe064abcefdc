"""Put workdirs and `file_mounts` where scripts expect them."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections import Counter
from typing import Any

from warmfleet.agent.errors import AgentError
from warmfleet.agent.files.redirects import MountRedirects
from warmfleet.agent.files.transfers import Transfers
from warmfleet.agent.threads import in_thread_to_completion
from warmfleet.system.removal import remove

Upload = dict[str, str]


class Mounts:
    """Places the files of the replica for good, and the files of a job for as long as the job runs.

    A job's workdir and relative mounts go to a private folder. Its mounts under `~` or `/` are shared with other jobs.
    """

    def __init__(self, transfers: Transfers, home: str, redirects: MountRedirects) -> None:
        self.workdir = os.path.join(home, "sky_workdir")
        self._home = home
        self._redirects = redirects
        self._transfers = transfers
        self._permanent: dict[str, Upload] = {}
        self._job_mounts: dict[str, Upload] = {}
        self._users: Counter[str] = Counter()
        self._were_folders: set[str] = set()
        self._changed = asyncio.Condition()

    async def place_for_replica(self, plan: dict[str, Any]) -> None:
        os.makedirs(self.workdir, exist_ok=True)
        if plan.get("workdir"):
            await self._place("the workdir", plan["workdir"], self.workdir)
        relative, fixed = self._split(plan)
        self._permanent = {**fixed, **{os.path.join(self.workdir, path): upload for path, upload in relative.items()}}
        for path, upload in sorted(self._permanent.items()):
            await self._place(path, upload, path)

    def is_private(self, assignment: dict[str, Any]) -> bool:
        """Return whether the job needs a folder of its own to run in."""
        return bool(assignment.get("workdir") or self._split(assignment)[0])

    async def fill_private(self, assignment: dict[str, Any], folder: str) -> None:
        """Fill `folder` with the job's workdir, or else with links into the pool's, and add the relative mounts."""
        os.makedirs(folder)
        if assignment.get("workdir"):
            await self._place("the workdir", assignment["workdir"], folder)
        else:
            _link_entries(self.workdir, folder)
        for path, upload in sorted(self._split(assignment)[0].items()):
            await self._place(path, upload, _unshare(folder, path))

    async def acquire_shared(self, assignment: dict[str, Any]) -> list[str]:
        """Place the job's mounts under `~` or `/`, and return the paths to pass to `release_shared` afterwards.

        Jobs that want the same files at a path share them. A job that wants different files there waits for its turn.
        """
        wanted = {
            path: upload for path, upload in self._split(assignment)[1].items() if self._permanent.get(path) != upload
        }
        if not wanted:
            return []
        async with self._changed:
            await self._changed.wait_for(lambda: not self._clashes(wanted))
            new = sorted(wanted.keys() - self._job_mounts.keys())
            for path in new:
                if _occupied(path):
                    raise AgentError(
                        f"The job's file_mounts would replace {path}, which the worker already has. "
                        "Mount it somewhere else, or at a relative path, which is private to the job."
                    )
            self._were_folders.update(filter(os.path.isdir, new))
            self._job_mounts.update(wanted)
            self._users.update(wanted.keys())
            try:
                for path in new:
                    await self._place(path, wanted[path], path)
            except BaseException:
                await self._release(list(wanted))
                raise
        return list(wanted)

    async def release_shared(self, paths: list[str]) -> None:
        async with self._changed:
            await self._release(paths)

    def _clashes(self, wanted: dict[str, Upload]) -> bool:
        """Return whether a running job has other files at, above or below a wanted path."""
        return any(
            os.path.commonpath([path, taken]) in (path, taken)
            for path, upload in wanted.items()
            if self._job_mounts.get(path) != upload
            for taken in self._job_mounts
        )

    async def _release(self, paths: list[str]) -> None:
        self._users -= Counter(paths)
        for path in sorted(set(paths) - self._users.keys(), reverse=True):
            del self._job_mounts[path]
            await in_thread_to_completion(_empty if path in self._were_folders else remove, path)
            self._were_folders.discard(path)
        self._changed.notify_all()

    def _split(self, scripts: dict[str, Any]) -> tuple[dict[str, Upload], dict[str, Upload]]:
        """Return the relative mounts by their path in the workdir, and the other mounts by their absolute path."""
        relative, fixed = {}, {}
        for written, upload in scripts.get("file_mounts", {}).items():
            path = os.path.normpath(self._home + written[1:] if f"{written}/".startswith("~/") else written)
            if os.path.isabs(path):
                fixed[self._redirects.real_path(path) if os.path.isabs(written) else path] = upload
            elif f"{path}/".startswith("../"):
                raise AgentError(f"The mount {written} leads out of the workdir. Start its path with ~/ instead.")
            else:
                relative[path] = upload
        return relative, fixed

    async def _place(self, label: str, upload: Upload, dest: str) -> None:
        try:
            await in_thread_to_completion(self._redirects.link, dest)
            await self._transfers.unpack(upload, dest)
        except (AgentError, OSError) as error:
            raise AgentError(f"Cannot mount {label}: {error}") from None


def _occupied(path: str) -> bool:
    """Return whether a job's mount at this path would replace something.

    Even an empty volume counts: the mount is emptied after the job, and by then a volume may hold others' files.
    """
    return os.path.lexists(path) and (os.path.ismount(path) or not os.path.isdir(path) or bool(os.listdir(path)))


def _link_entries(source: str, folder: str) -> None:
    for name in os.listdir(source):
        os.symlink(os.path.join(source, name), os.path.join(folder, name))


def _unshare(folder: str, path: str) -> str:
    """Turn the links on the way to `path` into folders of links, so that a mount there changes nothing they lead to."""
    if path == ".":
        for entry in os.scandir(folder):
            if entry.is_symlink() and os.path.isabs(os.readlink(entry)):
                os.unlink(entry)
        return folder
    *parents, name = path.split("/")
    for parent in parents:
        folder = os.path.join(folder, parent)
        if os.path.islink(folder):
            source = os.path.realpath(folder)
            os.unlink(folder)
            os.mkdir(folder)
            _link_entries(source, folder)
    dest = os.path.join(folder, name)
    if os.path.islink(dest):
        os.unlink(dest)
    return dest


def _empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            remove(os.path.join(folder, name))
