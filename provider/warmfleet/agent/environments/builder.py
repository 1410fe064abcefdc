"""Build an environment in the machine's cache unless it is there, and borrow a copy of it."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from warmfleet.agent.environments import copies
from warmfleet.agent.environments.commands import Commands
from warmfleet.agent.environments.interpreter import Interpreter
from warmfleet.agent.environments.shared_cache import SharedCache, wait_for_lock
from warmfleet.agent.threads import in_thread_to_completion
from warmfleet.system.cache import ABOUT, LOCK
from warmfleet.system.file_locks import FileLock, try_lock
from warmfleet.system.locked_packages import packages_in, without_credentials
from warmfleet.system.removal import remove

_PARTIAL_PREFIX = "partial-"
_KEY_LENGTH = 24
_LEAST_FREE_BYTES = 64 * 1024


class Recipe(NamedTuple):
    """All that decides what an environment holds."""

    lock: str
    options: list[str]
    python: Interpreter

    @property
    def key(self) -> str:
        # A package that is built from source may link to the libraries of the distribution.
        distribution = ""
        with contextlib.suppress(OSError), open("/etc/os-release", errors="replace") as file:
            distribution = "".join(line for line in file if line.startswith(("ID=", "VERSION_ID=")))
        python = self.python
        parts = [self.lock, *self.options, python.executable, python.build, python.platform, distribution]
        return hashlib.sha256(without_credentials("\n".join(parts)).encode()).hexdigest()[:_KEY_LENGTH]


class Loan(NamedTuple):
    """A copy of an environment, which is this worker's alone and stays in the cache until it is given back."""

    path: str
    entry_lock: FileLock
    copy_lock: FileLock

    def give_back(self) -> None:
        with contextlib.suppress(OSError):
            self.entry_lock.touch()
        self.copy_lock.release()
        self.entry_lock.release()


class Builder(NamedTuple):
    """Gets one environment. `install` is called with the path at which to make it, if the cache lacks it."""

    shared: SharedCache
    recipe: Recipe
    install: Callable[[str], Awaitable[None]]
    commands: Commands
    cpus: float

    async def borrow(self) -> Loan:
        entry = os.path.join(self.shared.cache.environments, self.recipe.key)
        entry_lock = await wait_for_lock(os.path.join(entry, LOCK), shared=True)
        try:
            entry_lock.touch()
            try:
                path, copy_lock = await self._borrow_from(entry)
            except copies.DamagedOriginalError:
                self.commands.say("The cached environment is damaged, so it is built again.")
                with await wait_for_lock(os.path.join(entry, "build.lock")):
                    await in_thread_to_completion(copies.discard_if_damaged, entry)
                path, copy_lock = await self._borrow_from(entry)
        except BaseException:
            entry_lock.release()
            raise
        return Loan(path, entry_lock, copy_lock)

    async def _borrow_from(self, entry: str) -> tuple[str, FileLock]:
        original, build_lock = os.path.join(entry, copies.ORIGINAL), os.path.join(entry, "build.lock")
        built = False
        if not _is_built(entry):
            lock = try_lock(build_lock)
            if lock is None:
                self.commands.say("Waiting for another worker on this machine, which is building the environment.")
            with lock or await wait_for_lock(build_lock):
                if built := not _is_built(entry):
                    await self._build(entry, original)
        borrowed: tuple[str, FileLock] = await in_thread_to_completion(copies.borrow, entry)
        if built:
            self.shared.trim_soon()
        return borrowed

    async def _build(self, entry: str, original: str) -> None:
        """Build under a name of its own, and rename only a complete build, so that no other is ever used."""
        began = time.monotonic()
        self.commands.say("Building the environment, which this machine has not cached.")
        for name in os.listdir(entry):
            if name.startswith(_PARTIAL_PREFIX):
                await in_thread_to_completion(remove, os.path.join(entry, name))
        partial = os.path.join(entry, _PARTIAL_PREFIX + os.urandom(4).hex())
        venv = os.path.join(partial, copies.VENV)
        try:
            os.mkdir(partial)
            self._describe(entry)
            await self.install(venv)
            await self._compile(venv)
            await in_thread_to_completion(copies.record, partial)
            os.rename(partial, original)
        except BaseException:
            await in_thread_to_completion(remove, partial)
            raise
        self.commands.say(f"Built the environment in {time.monotonic() - began:.1f} s.")

    def _describe(self, entry: str) -> None:
        with open(os.path.join(entry, ABOUT), "w") as file:
            json.dump({"packages": packages_in(self.recipe.lock), "python": self.recipe.python.platform}, file)

    async def _compile(self, venv: str) -> None:
        """Compile the bytecode, except that of the packages' tests, which would take as long as all the rest."""
        arguments = ("-qq", "-j", str(max(1, round(self.cpus))), "-x", "/site-packages/.+/tests/", f"{venv}/lib")
        # The exit code says nothing: many packages hold a file that is not valid Python, such as a template.
        await self.commands.run(self.recipe.python.executable, "-I", "-m", "compileall", *arguments)
        # Python leaves a file of bytecode cut short, with no error, if the disk fills up while it writes.
        disk = os.statvfs(venv)
        if disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), venv)


def _is_built(entry: str) -> bool:
    return os.path.isdir(os.path.join(entry, copies.ORIGINAL))
