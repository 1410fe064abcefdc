"""Which host a local replica runs on. Any other host finds none of its processes, which proves nothing."""

import contextlib
import os
import secrets
import socket
from pathlib import Path
from typing import NamedTuple

from warmfleet.backends.base import Handle
from warmfleet.backends.processes import boot_id
from warmfleet.home import Home, write_private


class Host(NamedTuple):
    """A machine and a state folder."""

    name: str
    machine_id: str  # tells apart machines that share a name, such as "localhost"
    folder: str  # of the replicas, whose processes are found by a tag that is derived from it
    folder_id: str  # tells apart containers that share a name and a path, and have no machine id
    process_table: str  # the boot and the PID namespace; empty except on Linux

    @classmethod
    def current(cls, home: Home) -> "Host":
        machine_id = process_table = ""
        with contextlib.suppress(OSError):
            machine_id = Path("/etc/machine-id").read_text().strip()
        with contextlib.suppress(OSError):
            process_table = boot_id() and f"{boot_id()} {os.readlink('/proc/self/ns/pid')}"
        return cls(socket.gethostname(), machine_id, str(home.replicas.resolve()), _folder_id(home), process_table)

    def sees_processes_of(self, earlier: "Host") -> bool:
        """Return whether a search here finds whatever was started there, even if the machine has been renamed."""
        return bool(self.process_table) and (self.process_table, self.folder) == (earlier.process_table, earlier.folder)

    def succeeds(self, earlier: "Host") -> bool:
        """Return whether this is that host after a reboot, or a container that has replaced that one."""
        return self._replace(process_table=earlier.process_table) == earlier


def other_host(name: str, handle: Handle, here: Host, *, shared_database: bool) -> str | None:
    """Describe the host on which this replica was launched, or return None if that is this host."""
    if "host" not in handle:
        # Either nothing was started, or release 0.1.0 started it, which recorded no host.
        return "another host" if handle and shared_database and not Path(here.folder, name).exists() else None
    there = Host(*handle["host"])
    # SQLite's file is on this host's own disk. With the same state folder beside it, the host has only been renamed.
    renamed = not shared_database and here.folder_id == there.folder_id
    if renamed or here.sees_processes_of(there) or here.succeeds(there):
        return None
    return f"{'another host named' if there.name == here.name else 'the host'} {there.name!r}, in {there.folder}"


def _folder_id(home: Home) -> str:
    with contextlib.suppress(OSError, ValueError):
        return home.folder_id.read_text()
    new = secrets.token_hex(8)
    # If it cannot be stored, the next start has another id, and errs on the safe side.
    with contextlib.suppress(OSError):
        write_private(home.folder_id, new)
    return new
