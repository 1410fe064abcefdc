"""Put workdirs and `file_mounts` where scripts expect them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
from collections import Counter
from typing import Any

from .errors import AgentError
from .stand_ins import StandIns
from .threads import to_completion
from .transfers import Transfers

Upload = dict[str, str]


class Mounts:
    def __init__(self, transfers: Transfers, home: str, stand_ins: StandIns) -> None:
        self.workdir = os.path.join(home, "sky_workdir")
        self._home = home
        self._stand_ins = stand_ins
        self._transfers = transfers
        self._permanent: dict[str, Upload] = {}
        self._lent: dict[str, Upload] = {}
        self._borrowers: Counter[str] = Counter()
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
        """Whether the job needs a folder of its own to run in."""
        return bool(assignment.get("workdir") or self._split(assignment)[0])

    async def fill_private(self, assignment: dict[str, Any], folder: str) -> None:
        """The job's own workdir, or else links to what is in the pool's; then its relative mounts."""
        os.makedirs(folder)
        if assignment.get("workdir"):
            await self._place("the workdir", assignment["workdir"], folder)
        else:
            _link_entries(self.workdir, folder)
        for path, upload in sorted(self._split(assignment)[0].items()):
            await self._place(path, upload, _unshare(folder, path))

    async def borrow(self, assignment: dict[str, Any]) -> list[str]:
        """Place the job's mounts under `~` or `/` for as long as it runs; `give_back` what this returns.

        Jobs that want the same files there share them. One that wants others waits for its turn.
        """
        wanted = {
            path: upload for path, upload in self._split(assignment)[1].items() if self._permanent.get(path) != upload
        }
        if not wanted:
            return []
        async with self._changed:
            await self._changed.wait_for(lambda: not self._clashes(wanted))
            new = sorted(wanted.keys() - self._lent.keys())
            for path in new:
                if _occupied(path):
                    raise AgentError(
                        f"The job's file_mounts would replace {path}, which the worker already has. "
                        "Mount it somewhere else, or at a relative path, which is private to the job."
                    )
            self._were_folders.update(filter(os.path.isdir, new))
            self._lent.update(wanted)
            self._borrowers.update(wanted.keys())
            try:
                for path in new:
                    await self._place(path, wanted[path], path)
            except BaseException:
                await self._release(list(wanted))
                raise
        return list(wanted)

    async def give_back(self, paths: list[str]) -> None:
        async with self._changed:
            await self._release(paths)

    def _clashes(self, wanted: dict[str, Upload]) -> bool:
        return any(
            os.path.commonpath([path, lent]) in (path, lent)
            for path, upload in wanted.items()
            if self._lent.get(path) != upload
            for lent in self._lent
        )

    async def _release(self, paths: list[str]) -> None:
        self._borrowers -= Counter(paths)
        for path in sorted(set(paths) - self._borrowers.keys(), reverse=True):
            del self._lent[path]
            await to_completion(_empty if path in self._were_folders else remove, path)
            self._were_folders.discard(path)
        self._changed.notify_all()

    def _split(self, scripts: dict[str, Any]) -> tuple[dict[str, Upload], dict[str, Upload]]:
        """Mounts by their path in the workdir, and by their absolute path."""
        relative, fixed = {}, {}
        for written, upload in scripts.get("file_mounts", {}).items():
            path = os.path.normpath(self._home + written[1:] if f"{written}/".startswith("~/") else written)
            if os.path.isabs(path):
                fixed[self._stand_ins.place_for(path) if os.path.isabs(written) else path] = upload
            elif f"{path}/".startswith("../"):
                raise AgentError(f"The mount {written} leads out of the workdir. Start its path with ~/ instead.")
            else:
                relative[path] = upload
        return relative, fixed

    async def _place(self, label: str, upload: Upload, dest: str) -> None:
        try:
            await to_completion(self._stand_ins.link, dest)
            await self._transfers.unpack(upload, dest)
        except (AgentError, OSError) as error:
            raise AgentError(f"Cannot mount {label}: {error}") from None


def _occupied(path: str) -> bool:
    """A job's mount is emptied afterwards, and a volume, even an empty one, may hold others' files by then."""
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


def remove(path: str) -> None:
    """Delete as much as can be of a file or folder, even if a script has made parts of it read-only."""
    with contextlib.suppress(OSError):
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
            return
        shutil.rmtree(path, ignore_errors=True)
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in names):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)
