"""What a replica's setup, its service and its jobs all work with."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.environments.shared_cache import SharedCache
from warmfleet.agent.files.mounts import Mounts
from warmfleet.agent.files.output_folders import OutputFolders
from warmfleet.agent.files.redirects import MountRedirects
from warmfleet.agent.files.transfers import Transfers
from warmfleet.agent.link.exchange import Exchange, Message
from warmfleet.agent.link.logs import REPLICA_LOG, Log
from warmfleet.agent.processes.shell import Shell
from warmfleet.agent.processes.startup import ShellStartup
from warmfleet.agent.processes.trees import ProcessTrees

if TYPE_CHECKING:
    from warmfleet.agent.environments.provider import Environments

_GRACE_SECONDS = 10


class ReplicaContext:
    """The folders, variables, log and tools of a replica. It is made when the controller's plan arrives."""

    def __init__(self, config: AgentConfig, exchange: Exchange, trees: ProcessTrees, plan: Message) -> None:
        self.exchange = exchange
        self.trees = trees
        self.folder = os.path.join(config.folder, "jobs")
        self.home = _writable_home(config.folder)
        self.grace: float = plan.get("stop_grace_seconds", _GRACE_SECONDS)
        self.secrets: list[str] = list(plan.get("secrets", {}).values())
        # Unbuffered, or a Python script's output would reach the log only when it ends.
        inherited = {"PYTHONUNBUFFERED": "1", **os.environ, "HOME": self.home}
        self.env: dict[str, str] = {**inherited, **plan.get("envs", {}), **plan.get("secrets", {})}
        self.log = Log(exchange.spool, REPLICA_LOG, self.secrets)
        self.shell = Shell(trees, self.folder, ShellStartup(os.path.join(config.folder, "shell"), self.home))
        self.output_folders = OutputFolders()
        self.transfers = Transfers(config)
        redirects = MountRedirects(os.path.join(config.folder, "mounts"), may_use_sudo=not plan.get("shared_machine"))
        self.mounts = Mounts(self.transfers, self.home, redirects)
        self.shared_cache = SharedCache(config)
        self._config = config

    @functools.cached_property
    def environments(self) -> Environments:
        # Imported only here, to spare a replica without requirements the time and the memory.
        from warmfleet.agent.environments.provider import Environments

        return Environments(self._config, self.trees, self.transfers, self.shared_cache, self.exchange.machine["cpus"])

    async def prepare(self, plan: Message) -> None:
        """Do all that comes before the replica's setup: attach the cache, place the files, install the requirements."""
        self.env = await self.shared_cache.attach(self.home, self.log) | self.env
        self.shared_cache.keep_private(plan)
        await self.mounts.place_for_replica(plan)
        if plan.get("resolution"):
            environment = await self.environments.for_replica(plan, self.env, self.mounts.workdir, self.log)
            self.env |= environment.variables(self.env)

    def find_defect(self) -> str | None:
        """Return what would make every job on this worker fail, if anything would."""
        if not os.path.isdir(self.mounts.workdir):
            return f"its workdir, {self.mounts.workdir}, is gone"
        probe = os.path.join(self.folder, "probe")
        try:
            with open(probe, "wb") as file:
                file.write(b"?")
            os.unlink(probe)
        except OSError as error:
            return f"it cannot write to {self.folder}: {error.strerror}"
        return None

    def expand_home(self, path: str) -> str:
        return self.home + path[1:] if path.startswith("~/") else path


def _writable_home(folder: str) -> str:
    """Return $HOME, or a new folder if $HOME is not writable, as in a pod that runs as an arbitrary user."""
    home = os.environ.get("HOME", "")
    if not (os.path.isabs(home) and os.access(home, os.W_OK | os.X_OK)):
        home = os.path.join(folder, "home")
        os.makedirs(home, exist_ok=True)
    return home
