"""Ask the kernel which processes exist, whose children they are, and which tag they carry."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from warmfleet.system import tags

_PR_SET_CHILD_SUBREAPER = 36


class Row(NamedTuple):
    """One live process."""

    pid: int
    parent: int
    group: int
    tag: int | None


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that we use."""

    parent: int
    group: int
    start_ticks: int  # since boot


def adopt_orphans() -> bool:
    """Become the parent of every orphaned descendant. Return True if `children` can then find all descendants."""
    if sys.platform != "linux":
        return False
    try:
        import ctypes

        adopts = ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    except (ImportError, OSError, AttributeError):
        adopts = os.getpid() == 1
    return adopts and os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def own_children() -> list[int]:
    """Return the children of this process's main thread, which starts all processes and is given the orphans."""
    descriptor, content = _own_children_file(os.getpid()), b""
    while block := os.pread(descriptor, 4096, len(content)):
        content += block
    return [int(pid) for pid in content.split()]


@functools.cache
def _own_children_file(pid: int) -> int:
    """The file stays open, since it is read after every job, and opening it costs more than reading it."""
    return os.open(f"/proc/self/task/{pid}/children", os.O_RDONLY)


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read_proc_file(f"/proc/{pid}/task/{thread}/children").split()]


def with_descendants(roots: Iterable[int], children_of: Callable[[int], Iterable[int]] = children) -> set[int]:
    found: set[int] = set()
    waiting = list(roots)
    while waiting:
        pid = waiting.pop()
        if pid not in found:
            found.add(pid)
            waiting.extend(children_of(pid))
    return found


def search(wanted: Callable[[Row], bool]) -> set[int]:
    """Search the whole machine, and return the pids of the wanted processes and of their descendants."""
    rows = rows_from_proc() if sys.platform == "linux" else rows_from_ps()
    by_parent = defaultdict(list)
    for row in rows:
        by_parent[row.parent].append(row.pid)
    return with_descendants((row.pid for row in rows if wanted(row)), by_parent.__getitem__)


def parse_stat(content: bytes) -> Stat | None:
    """Parse the content of /proc/PID/stat. Return None for a process that has exited."""
    fields = content.rpartition(b")")[2].split()
    # The main thread shows as a zombie while other threads may still run, and hold files and ports.
    if len(fields) < 20 or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1):
        return None
    return Stat(parent=int(fields[1]), group=int(fields[2]), start_ticks=int(fields[19]))


def live_row(pid: int) -> Row | None:
    stat = parse_stat(read_proc_file(f"/proc/{pid}/stat"))
    return None if stat is None else Row(pid, stat.parent, stat.group, tags.of_process(pid))


def rows_from_proc() -> list[Row]:
    rows: list[Row] = []
    seen: set[str] = set()
    # A daemon may fork and exit between the listing and its turn, so list again for its child.
    for _ in range(3):
        new = set(filter(str.isdecimal, os.listdir("/proc"))) - seen
        seen |= new
        rows.extend(filter(None, (live_row(int(name)) for name in new)))
    return rows


def rows_from_ps() -> list[Row]:
    """List the processes on a system without /proc, such as macOS."""
    command = ["ps", "axeww", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat=", "-o", "command="]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env={"PATH": os.defpath}) as ps:
        lines = ps.communicate()[0].splitlines()
    if ps.returncode:
        raise OSError(f"ps exited with code {ps.returncode}")
    rows = []
    for line in lines:
        with contextlib.suppress(ValueError):
            pid, parent, group, state, words = line.split(None, 4)
            if not state.startswith(b"Z") and int(pid) != ps.pid:
                rows.append(Row(int(pid), int(parent), int(group), tags.in_environment(words)))
    return rows


def read_proc_file(path: str) -> bytes:
    """Return the content of a file in /proc, or nothing if its process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
