"""Which host a local replica runs on. Any other host finds none of its processes, which proves nothing."""

import contextlib
import socket
from pathlib import Path
from typing import NamedTuple

from warmfleet.backends.base import Handle


class Host(NamedTuple):
    """A machine and a state folder. It stays the same over a reboot, and in a new container with the same host name."""

    name: str
    machine_id: str  # tells apart machines that share a name, such as "localhost"
    folder: str  # of the replicas, whose processes are found by a tag that is derived from it

    @classmethod
    def current(cls, folder: Path) -> "Host":
        machine_id = ""
        with contextlib.suppress(OSError):
            machine_id = Path("/etc/machine-id").read_text().strip()
        return cls(socket.gethostname(), machine_id, str(folder))

    def __str__(self) -> str:
        return f"the host {self.name!r}, in {self.folder}"


def other_host(name: str, handle: Handle, here: Host, *, shared_database: bool) -> str | None:
    """Describe the host on which this replica was launched, or return None if that is this host."""
    has_folder = Path(here.folder, name).exists()
    if "host" not in handle:
        # Either nothing was started, or release 0.1.0 started it, which recorded no host.
        return "another host" if handle and shared_database and not has_folder else None
    launched_on = Host(*handle["host"])
    # SQLite's file is on this host's own disk. With the replica's folder beside it, the host has only been renamed.
    return None if launched_on == here or (has_folder and not shared_database) else str(launched_on)
