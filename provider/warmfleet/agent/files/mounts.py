"""Put workdirs and `file_mounts` where scripts expect them."""

from __future__ import annotations

import json
import os
from typing import Any

from warmfleet.agent.errors import AgentError
from warmfleet.agent.files.homes import WORKDIR, JobHomes
from warmfleet.agent.files.redirects import MountRedirects
from warmfleet.agent.files.shared_mounts import SharedMounts, Upload
from warmfleet.agent.files.transfers import Transfers
from warmfleet.agent.files.workdir_search import WorkdirSearch
from warmfleet.agent.threads import in_thread_to_completion


class Mounts:
    """Places the files of the replica for good, and the files of a job for as long as the job runs.

    A job's workdir and relative mounts go to a private folder. Its mounts under `~` or `/` are shared with other jobs.
    """

    def __init__(self, transfers: Transfers, home: str, redirects: MountRedirects) -> None:
        self.workdir = os.path.join(home, WORKDIR)
        self.job_homes = JobHomes(home, self._names_workdir)
        self._home = home
        self._redirects = redirects
        self._transfers = transfers
        self._search = WorkdirSearch(transfers)
        self._permanent: dict[str, Upload] = {}
        self._shared = SharedMounts(lambda path, upload: self._place(path, upload, path))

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
            await self._place(path, upload, unshare(folder, path))

    async def acquire_shared(self, assignment: dict[str, Any]) -> list[str]:
        """Place the job's mounts under `~` or `/`, and return the paths to pass to `release_shared` afterwards."""
        wanted = {
            path: upload for path, upload in self._split(assignment)[1].items() if self._permanent.get(path) != upload
        }
        return await self._shared.acquire(wanted) if wanted else []

    async def release_shared(self, paths: list[str]) -> None:
        await self._shared.release(paths)

    async def _names_workdir(self, assignment: dict[str, Any], folder: str) -> bool:
        """Return whether anything that the job brings names `sky_workdir`. Its own workdir is in `folder`."""
        if WORKDIR in json.dumps(assignment):
            return True
        relative, fixed = self._split(assignment)
        if await self._search.in_placed([assignment["workdir"], *relative.values()], folder):
            return True
        for path, upload in fixed.items():
            if await self._search.in_placed([upload], path):
                return True
        modules = (assignment.get("function") or {}).get("modules")
        return modules is not None and await self._search.in_packed(modules, f"{folder}.modules")

    def _split(self, scripts: dict[str, Any]) -> tuple[dict[str, Upload], dict[str, Upload]]:
        """Return the relative mounts by their path in the workdir, and the other mounts by their absolute path."""
        relative, fixed = {}, {}
        for written, upload in scripts.get("file_mounts", {}).items():
            path = os.path.normpath(self._home + written[1:] if f"{written}/".startswith("~/") else written)
            if scripts.get("workdir") and f"{path}/".startswith(f"{self.workdir}/"):
                relative[os.path.relpath(path, self.workdir)] = upload
            elif os.path.isabs(path):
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


def _link_entries(source: str, folder: str) -> None:
    for name in os.listdir(source):
        os.symlink(os.path.join(source, name), os.path.join(folder, name))


def unshare(folder: str, path: str) -> str:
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
