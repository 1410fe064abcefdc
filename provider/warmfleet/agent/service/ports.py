"""Find a free port on a machine that replicas share, and tell whose process listens on a port."""

from __future__ import annotations

import contextlib
import errno
import os
import random
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from warmfleet.agent.errors import AgentError

LOOPBACK = "127.0.0.1"
# Below the ports that kernels give to outgoing connections, and below the controller's for endpoints.
_OFFERED = range(20_000, 30_000)
_LISTEN = "0A"
# Addresses that take a connection to 127.0.0.1, as a little-endian kernel prints them.
_COVERS_LOOPBACK = {"00000000", "0100007F", "0" * 32, "0000000000000000FFFF00000100007F"}


class PortOwners(NamedTuple):
    """Whether processes of this replica listen on a port, and whether other processes do."""

    ours: bool
    others: bool


class PortClaims:
    """Reserves TCP ports among agents by binding the UDP port of the same number. A claim ends with its agent."""

    def __init__(self) -> None:
        self._held: dict[int, socket.socket] = {}

    def claim(self, port: int) -> bool:
        if port not in self._held:
            holder = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            try:
                holder.bind((LOOPBACK, port))
            except OSError:
                holder.close()
                return False
            self._held[port] = holder
        return True

    def release(self, port: int) -> None:
        self._held.pop(port).close()

    def free_port(self, besides: int) -> int:
        for port in random.sample(_OFFERED, 500):
            if port != besides and self.claim(port):
                if _can_bind(port):
                    return port
                self.release(port)
        raise AgentError(f"No port from {_OFFERED[0]} to {_OFFERED[-1]} is free for the service.")


def _can_bind(port: int) -> bool:
    for family, host in ((socket.AF_INET, ""), (socket.AF_INET, LOOPBACK), (socket.AF_INET6, "::")):
        try:
            with socket.socket(family) as trial:
                trial.bind((host, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
    return True


def listeners(port: int, our_pids: Callable[[], set[int]]) -> PortOwners:
    """Return whose processes would answer at this port on loopback. Nothing is sent to find out."""
    if sys.platform != "linux":
        return listeners_from_lsof(port, our_pids)
    listening = _listening_sockets(port)
    if not listening:
        return PortOwners(False, False)
    ours = listening & {target for pid in our_pids() for target in _open_files(pid)}
    return PortOwners(bool(ours), ours != listening)


def listeners_from_lsof(port: int, our_pids: Callable[[], set[int]]) -> PortOwners:
    command = ["lsof", "-nP", "-t", f"-iTCP:{port}", "-sTCP:LISTEN"]
    env = {"PATH": f"{os.defpath}:/usr/sbin"}
    pids = {int(pid) for pid in subprocess.run(command, env=env, capture_output=True, check=False).stdout.split()}
    ours = pids & our_pids() if pids else set()
    return PortOwners(bool(ours), ours != pids)


def _listening_sockets(port: int) -> set[str]:
    found = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table, encoding="ascii") as rows:
            for fields in map(str.split, rows):
                host, _, number = fields[1].partition(":")
                if number and fields[3] != _LISTEN:
                    break  # listeners come first, and there may be very many of the rest
                if number == f"{port:04X}" and host in _COVERS_LOOPBACK:
                    found.add(f"socket:[{fields[9]}]")
    return found


def _open_files(pid: int) -> set[str]:
    targets = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                targets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return targets
