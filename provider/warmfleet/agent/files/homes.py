"""The `$HOME` of a job that has its own workdir, in which `~/sky_workdir` is that workdir.

Several such jobs may share a worker, and a worker may have no right to mount anything. So the job gets a folder with
its workdir and with links to all else in the worker's home. What it adds, replaces or removes at the top of that folder
is carried over to the worker's home when it ends.

Some tools treat a link differently from a folder, as `find ~/data` does. So only a job that names `sky_workdir` gets
such a home, and every other job has the worker's own.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import Any

from warmfleet.agent.threads import in_thread, in_thread_to_completion
from warmfleet.system.removal import remove

WORKDIR = "sky_workdir"
# Inside the worker's home, so that files move there by a rename.
_HOMES = ".warmfleet-homes"


class JobHome:
    """A folder of links. It is reused and never removed, since a job may write its path into what it installs."""

    def __init__(self, real: str, number: int) -> None:
        self.path = os.path.join(real, _HOMES, str(number))
        self.workdir = os.path.join(self.path, WORKDIR)
        self.origin = ""  # where the workdir was unpacked, which is now a link to it
        self.in_use = False
        self._real = real
        self._linked: dict[str, int] = {}  # the inode of what each link led to
        remove(self.path)

    def take(self, folder: str) -> None:
        """Move a job's workdir here, unless an earlier call has, and link the rest. This call blocks."""
        import shutil  # only here, as it adds to the memory of every agent that loads it

        os.makedirs(self.path, exist_ok=True)
        if _target(folder) != self.workdir:
            remove(self.workdir)
            shutil.move(folder, self.workdir)
            os.symlink(self.workdir, folder)
        self._link_entries()

    async def leave(self, *, keep_workdir: bool) -> None:
        """Carry the job's changes over to the worker's home."""
        with contextlib.suppress(OSError):
            names = set(os.listdir(self.path)) - {WORKDIR, _HOMES}
            changed = [name for name in names if not self._is_link(name)]
            if changed or self._linked.keys() - names:
                await in_thread_to_completion(self._apply, changed, self._linked.keys() - names)
        if keep_workdir:
            self.in_use = False
        else:
            in_thread(remove, self.workdir).add_done_callback(lambda _: self._free())

    def _free(self) -> None:
        self.origin, self.in_use = "", False

    def _apply(self, changed: list[str], removed: set[str]) -> None:
        # A job that renames a folder here renames only the link to it. The folder follows before anything is removed.
        for name in changed:
            own = os.path.join(self.path, name)
            folder, old_name = os.path.split(_target(own))
            if folder == self._real and (old_name in removed or old_name in changed):
                with contextlib.suppress(OSError):
                    os.unlink(own)
                    os.rename(os.path.join(folder, old_name), own)
        for name in (*removed, *changed):
            self._remove_real(name)
        for name in changed:
            with contextlib.suppress(OSError):
                _merge(os.path.join(self.path, name), os.path.join(self._real, name))
                remove(os.path.join(self.path, name))
        self._link_entries()

    def _is_link(self, name: str) -> bool:
        """Return whether this entry is the link to its namesake in the worker's home."""
        return _target(os.path.join(self.path, name)) == os.path.join(self._real, name)

    def _remove_real(self, name: str) -> None:
        """Remove what a link led to, unless another job has put something else there since."""
        real = os.path.join(self._real, name)
        with contextlib.suppress(OSError):
            if os.lstat(real).st_ino == self._linked.get(name):
                remove(real)

    def _link_entries(self) -> None:
        self._linked = {}
        for name in set(os.listdir(self._real)) - {WORKDIR, _HOMES}:
            with contextlib.suppress(FileNotFoundError):
                self._linked[name] = os.lstat(os.path.join(self._real, name)).st_ino
        present = set(os.listdir(self.path)) - {WORKDIR}
        for name in self._linked.keys() - present:
            os.symlink(os.path.join(self._real, name), os.path.join(self.path, name))
        for name in present - self._linked.keys():
            if self._is_link(name):
                os.unlink(os.path.join(self.path, name))


class JobHomes:
    """Gives a home of its own to each job that needs one."""

    def __init__(self, real: str, names_workdir: Callable[[dict[str, Any], str], Awaitable[bool]]) -> None:
        self._real = real
        self._homes: list[JobHome] = []
        self._names_workdir = names_workdir

    async def enter(self, assignment: dict[str, Any], folder: str) -> JobHome | None:
        """Return the home for a job whose workdir is in `folder`, or None if the worker's home will do."""
        # A resident process keeps its workdir between calls, and so its home.
        home = next((home for home in self._homes if home.origin == folder), None)
        if home is None and not await self._names_workdir(assignment, folder):
            return None
        home = home or self._find_free()
        home.origin, home.in_use = folder, True
        try:
            await in_thread_to_completion(home.take, folder)
        except BaseException:
            home.in_use = False
            raise
        return home

    def _find_free(self) -> JobHome:
        for home in self._homes:
            if not (home.in_use or os.path.lexists(home.origin)):
                return home
        self._homes.append(JobHome(self._real, len(self._homes) + 1))
        return self._homes[-1]


def _target(path: str) -> str:
    """Return the text of a link, or "" for anything else."""
    return os.readlink(path) if os.path.islink(path) else ""


def _merge(source: str, dest: str) -> None:
    """Move `source` to `dest`. If another job has made the same folder meanwhile, the folder gets the files of both."""
    folders = [os.path.isdir(path) and not os.path.islink(path) for path in (source, dest)]
    if all(folders):
        for name in os.listdir(source):
            _merge(os.path.join(source, name), os.path.join(dest, name))
    else:
        if any(folders):
            remove(dest)
        os.replace(source, dest)
