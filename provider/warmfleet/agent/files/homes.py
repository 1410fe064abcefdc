"""The `$HOME` of a job that has its own workdir, in which `~/sky_workdir` is that workdir.

Several such jobs may share a worker, and a worker may have no right to mount anything. So each job gets a folder of
links to all else in the worker's home. What it adds, replaces or removes at the top of that folder is carried over to
the worker's home when it ends.
"""

from __future__ import annotations

import contextlib
import os

from warmfleet.system.removal import remove

WORKDIR = "sky_workdir"
# Inside the worker's home, so that files move there by a rename.
_HOMES = ".warmfleet-homes"


class JobHome:
    """A folder of links. It is reused and never removed, since a job may write its path into what it installs."""

    def __init__(self, real: str, number: int) -> None:
        self.path = os.path.join(real, _HOMES, str(number))
        self.workdir = ""
        self.in_use = False
        self._real = real
        self._linked: dict[str, int] = {}  # the inode of what each link led to
        remove(self.path)

    def enter(self, workdir: str) -> None:
        self.workdir, self.in_use = workdir, True
        os.makedirs(self.path, exist_ok=True)
        link = os.path.join(self.path, WORKDIR)
        if _target(link) != workdir:
            remove(link)
            os.symlink(workdir, link)
        self._link_entries()

    def leave(self) -> None:
        """Carry the job's changes over to the worker's home. This call blocks."""
        with contextlib.suppress(OSError):
            names = set(os.listdir(self.path)) - {WORKDIR, _HOMES}
            for name in names:
                with contextlib.suppress(OSError):
                    self._carry_over(name, names)
            for name in self._linked.keys() - names:
                self._remove_real(name)
            self._link_entries()
        self.in_use = False

    def _carry_over(self, name: str, names: set[str]) -> None:
        own, real = os.path.join(self.path, name), os.path.join(self._real, name)
        target = _target(own)
        if target == real:
            return
        self._remove_real(name)
        folder, old_name = os.path.split(target)
        # A job that renames a folder here renames only the link to it.
        renamed = folder == self._real and old_name in self._linked and old_name not in names
        _merge(target if renamed else own, real)
        remove(own)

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
            if _target(os.path.join(self.path, name)) == os.path.join(self._real, name):
                os.unlink(os.path.join(self.path, name))


class JobHomes:
    def __init__(self, real: str) -> None:
        self._real = real
        self._homes: list[JobHome] = []

    def enter(self, workdir: str) -> JobHome:
        """Return a home for this workdir. A resident process keeps its workdir between calls, and so its home."""
        own = (home for home in self._homes if home.workdir == workdir)
        free = (home for home in self._homes if not (home.in_use or os.path.exists(home.workdir)))
        home = next(own, None) or next(free, None)
        if home is None:
            home = JobHome(self._real, len(self._homes) + 1)
            self._homes.append(home)
        home.enter(workdir)
        return home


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
