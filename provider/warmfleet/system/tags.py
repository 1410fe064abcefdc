"""Tag processes with a number that their descendants inherit, to find them again after they leave their parent.

The high bits of a tag name the replica, and the low bits name a process tree in that replica. A tag is passed on
twice: in a variable, and on Linux as the soft limit on file locks. The kernel has not enforced that limit since 2.4.
Unlike the variable, the limit survives `env -i`, and a server that overwrites its environment with a title.

Running agents outlive an upgrade of the controller, so neither the variable's name nor the layout of a tag may change.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import sys

VARIABLE = "WARMFLEET_MARK"
TREES_PER_REPLICA = 1 << 20
RLIMIT_LOCKS = 10  # the `resource` module has no name for it

_FLAG = 1 << 62  # set in every tag; no real limit is this large
_IN_ENVIRONMENT = re.compile(rb"(?:^|[\0 ])" + VARIABLE.encode() + rb"=(\d{19})\b")


def for_replica(entropy: bytes) -> int:
    """Derive a replica's tag from the given bytes."""
    return _FLAG | replica_of(int.from_bytes(entropy, "big") % _FLAG)


def replica_of(tag: int) -> int:
    """Return the tag of the replica that a tree's tag belongs to."""
    return tag - tag % TREES_PER_REPLICA


def tag_process(tag: int) -> None:
    """Put the tag in this process's limit, so that the processes that it starts from now on inherit it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError, OverflowError):
            resource.setrlimit(RLIMIT_LOCKS, (tag, resource.RLIM_INFINITY))


def of_process(pid: int) -> int | None:
    """Read a process's tag from its limit, or else from its environment in /proc."""
    tag = _in_limit(pid)
    if tag is None:
        with contextlib.suppress(OSError), open(os.path.join("/proc", str(pid), "environ"), "rb") as file:
            return in_environment(file.read())
    return tag


def in_environment(environment: bytes) -> int | None:
    """Find the tag in a process's variables, as /proc or `ps` shows them."""
    found = _IN_ENVIRONMENT.search(environment)
    return int(found[1]) if found else None


def _in_limit(pid: int) -> int | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            limit = resource.prlimit(pid, RLIMIT_LOCKS)[0]
            return limit if limit >= _FLAG else None
    return None
