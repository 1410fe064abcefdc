"""The number that every process of a replica inherits, by which it is found after it has left its parent.

The high bits name the replica and the low ones a tree of processes in it. The number travels twice: in a variable,
and on Linux as the soft limit on file locks. The kernel has not enforced that limit since 2.4, and unlike the
variable it survives `env -i` and a server that overwrites its environment with a title.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import sys

VARIABLE = "WARMFLEET_MARK"
TREES = 1 << 20
RLIMIT_LOCKS = 10  # the `resource` module has no name for it

_FLAG = 1 << 62  # no real limit is this large
_IN_ENVIRONMENT = re.compile(rb"(?:^|[\0 ])" + VARIABLE.encode() + rb"=(\d{19})\b")


def for_replica(entropy: bytes) -> int:
    return _FLAG | replica_of(int.from_bytes(entropy, "big") % _FLAG)


def replica_of(mark: int) -> int:
    return mark - mark % TREES


def wear(mark: int) -> None:
    """Take the mark, for the processes that this one starts from now on."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError, OverflowError):
            resource.setrlimit(RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


def in_limit(pid: int) -> int | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            limit = resource.prlimit(pid, RLIMIT_LOCKS)[0]
            return limit if limit >= _FLAG else None
    return None


def in_text(environment: bytes) -> int | None:
    found = _IN_ENVIRONMENT.search(environment)
    return int(found[1]) if found else None


def of_process(pid: int) -> int | None:
    """Read from /proc."""
    mark = in_limit(pid)
    if mark is None:
        with contextlib.suppress(OSError), open(os.path.join("/proc", str(pid), "environ"), "rb") as file:
            return in_text(file.read())
    return mark
