"""The memory and CPUs that this process may really use."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_memory(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    limits = [
        int(words[0])
        for folder in _groups(root, membership, "memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        if (words := _words(folder / name)) and words[0].isdecimal()
    ]
    return min([psutil.virtual_memory().total, *limits])


def usable_cpus(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float:
    limits: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _groups(root, membership, "cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def _groups(root: Path, membership: Path, controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in either version of the hierarchy."""
    for line in _words(membership):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            base, group = root / controllers, Path(path.lstrip("/"))
            yield from (base / each for each in (group, *group.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
