"""One local replica: its folder, and the processes that carry its tag. Everything here blocks."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from warmfleet import agent_bundle
from warmfleet.backends.local.environment import copy_uv_config, create_python
from warmfleet.backends.local.system_python import create_system_python
from warmfleet.backends.processes import ProcessId
from warmfleet.home import write_private
from warmfleet.runtime.process_name import AGENT_NAME
from warmfleet.system import process_table, removal, tags

_TAIL_BYTES = 4000


class LocalReplica:
    """Starts the agent in a folder, and finds it and its descendants again, even after a restart."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Derived, not stored, so that its processes can be found even if the folder is lost.
        self.tag = tags.for_replica(hashlib.sha256(os.fsencode(folder)).digest())
        self.agent: ProcessId | None = None
        self.gpus: dict[str, float] = {}
        self._program = folder / "agent.pyz"
        self._child: subprocess.Popen[bytes] | None = None

    def recover(self) -> None:
        """Read the agent's pid and the reserved GPUs from the folder that an earlier controller left."""
        with contextlib.suppress(OSError, ValueError):
            self.gpus = json.loads((self.folder / "gpus.json").read_bytes())
        try:
            self.agent = ProcessId.parse((self.folder / "agent.pid").read_text())
        except OSError:
            self.agent = None
        if self.agent is None:
            # That controller died between starting the agent and writing down its pid, if it got that far.
            self.agent = next(filter(self._is_agent, self.processes()), None)

    def _is_agent(self, process: ProcessId) -> bool:
        try:
            # An agent names itself once it has started, unless it runs on macOS or is of release 0.1.0.
            return not {str(self._program), AGENT_NAME}.isdisjoint(psutil.Process(process.pid).cmdline())
        except psutil.Error:
            return False

    def start(self, variables: Mapping[str, str], token: str) -> None:
        home, python = self.folder / "home", self.folder / "venv"
        removal.remove(str(self.folder))
        self.folder.mkdir(mode=0o700, parents=True)
        home.mkdir()
        copy_uv_config(os.environ, home)
        create_python(python, self.folder / "pip")
        system = create_system_python(self.folder / "system", python)
        self._program.write_bytes(agent_bundle.build())
        # Not synced to disk: the token need not outlast the machine, as the agent would not.
        (self.folder / "token").touch(mode=0o600)
        (self.folder / "token").write_text(token)
        if self.gpus:
            write_private(self.folder / "gpus.json", json.dumps(self.gpus))
        env = {
            **variables,
            "HOME": str(home),
            "VIRTUAL_ENV": str(python),
            "PATH": os.pathsep.join([str(python / "bin"), str(system), variables.get("PATH", os.defpath)]),
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus),
            "WARMFLEET_AGENT_TOKEN_FILE": str(self.folder / "token"),
            "WARMFLEET_AGENT_FOLDER": str(self.folder),
            tags.VARIABLE: str(self.tag),
        }
        with (self.folder / "agent.log").open("ab") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", self._program],
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.agent = ProcessId.of(self._child.pid) or ProcessId(self._child.pid, "exited")
        (self.folder / "agent.pid").write_text(str(self.agent))

    def exit_code(self) -> int | None:
        """Reap the agent and return its exit code. That is None if it runs, or if an earlier controller started it."""
        return self._child.poll() if self._child else None

    def log_tail(self) -> str:
        try:
            with (self.folder / "agent.log").open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                return log.read().decode(errors="replace")
        except OSError:
            return ""

    def processes(self) -> list[ProcessId]:
        """Return the processes that carry the replica's tag, and their descendants."""
        # Not psutil.process_iter: the agent's own search already reads tags, and catches a daemon that forks meanwhile.
        pids = process_table.search(lambda row: row.tag is not None and tags.replica_of(row.tag) == self.tag)
        return [process for process in map(ProcessId.of, sorted(pids)) if process]

    def signal_all(self, number: signal.Signals) -> list[ProcessId]:
        """Signal every process of the replica, and return the ones that were alive."""
        processes = self.processes()
        if self.agent and self.agent not in processes and self.agent.alive():
            processes.append(self.agent)
        # The agent first: it must not report a job as failed because we have killed it.
        for process in sorted(processes, key=lambda process: process != self.agent):
            with contextlib.suppress(PermissionError):
                process.send(number)
        return processes

    def empty_folder(self) -> None:
        for entry in self.folder.glob("*"):
            removal.remove(str(entry))

    def remove_folder(self) -> None:
        removal.remove(str(self.folder))
