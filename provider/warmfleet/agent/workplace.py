"""What the replica's own scripts and its jobs have in common."""

from __future__ import annotations

import os

from .config import Config
from .exchange import Exchange, Message
from .logs import REPLICA_LOG, Log
from .mounts import Mounts
from .output_folders import OutputFolders
from .shell import Shell
from .stand_ins import StandIns
from .transfers import Transfers
from .trees import Forest

_GRACE_SECONDS = 10
_LONGEST_REASON = 8000


class Workplace:
    def __init__(self, config: Config, exchange: Exchange, forest: Forest, plan: Message) -> None:
        self.exchange = exchange
        self.forest = forest
        self.folder = os.path.join(config.folder, "jobs")
        self.home = _writable_home(config.folder)
        self.grace: float = plan.get("stop_grace_seconds", _GRACE_SECONDS)
        self.secrets: list[str] = list(plan.get("secrets", {}).values())
        # Unbuffered, or a Python script's output would reach the log only when it ends.
        inherited = {"PYTHONUNBUFFERED": "1", **os.environ, "HOME": self.home}
        self.env: dict[str, str] = {**inherited, **plan.get("envs", {}), **plan.get("secrets", {})}
        self.log = Log(exchange.spool, REPLICA_LOG, self.secrets)
        self.shell = Shell(forest, self.folder)
        self.output_folders = OutputFolders()
        self.transfers = Transfers(config)
        stand_ins = StandIns(os.path.join(config.folder, "mounts"), may_use_sudo=not plan.get("shared_machine"))
        self.mounts = Mounts(self.transfers, self.home, stand_ins)

    def defect(self) -> str | None:
        """What would make every job here fail."""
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

    def expand(self, path: str) -> str:
        return self.home + path[1:] if path.startswith("~/") else path


def _writable_home(folder: str) -> str:
    """A pod that runs as an arbitrary user often has `/` for a home."""
    home = os.environ.get("HOME", "")
    if not (os.path.isabs(home) and os.access(home, os.W_OK | os.X_OK)):
        home = os.path.join(folder, "home")
        os.makedirs(home, exist_ok=True)
    return home


def fit_reason(reason: str, log: Log) -> str:
    """Masked, and short enough for the protocol."""
    reason = log.masker.text(reason).replace("\0", "\\0")
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:half]}\n...\n{reason[-half:]}"
