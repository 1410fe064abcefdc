"""Find the CPUs, memory and GPUs that this process may use, within the limits of its container."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping

_CGROUP_ROOT = "/sys/fs/cgroup"
_MEMBERSHIP_FILE = "/proc/self/cgroup"


def usable_cpus(root: str = _CGROUP_ROOT, membership: str = _MEMBERSHIP_FILE) -> float:
    """Return the number of CPUs, which a cgroup's quota can make a fraction."""
    limits = [float(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)]
    for folder in _cgroup_folders(root, membership, "cpu"):
        words = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdecimal() for word in words):
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def usable_memory(root: str = _CGROUP_ROOT, membership: str = _MEMBERSHIP_FILE) -> int:
    """Return the machine's memory in bytes, or a cgroup's limit if that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroup_folders(root, membership, "memory"):
        words = _words(folder, "memory.max") or _words(folder, "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdecimal()]
    return min(limits)


def usable_memory_gib() -> float:
    return usable_memory() / 1024**3


def usable_gpus(environ: Mapping[str, str]) -> list[str]:
    """Return the ids of the GPUs, in the form that `CUDA_VISIBLE_DEVICES` takes."""
    if "CUDA_VISIBLE_DEVICES" in environ:
        return parse_visible_gpus(environ["CUDA_VISIBLE_DEVICES"])
    return [index for index, _, _ in installed_gpus()]


def parse_visible_gpus(value: str) -> list[str]:
    """Return the ids that a value of `CUDA_VISIBLE_DEVICES` lists."""
    return [word for word in map(str.strip, value.split(",")) if word and word not in ("-1", "NoDevFiles")]


def installed_gpus() -> list[tuple[str, str, str]]:
    """Return the index, UUID and name of each GPU that `nvidia-smi` lists."""
    return [(index, uuid, name) for index, uuid, name in query_nvidia_smi("gpu", "index", "uuid", "name")]


def query_nvidia_smi(subject: str, *fields: str) -> list[list[str]]:
    """Return these fields of each GPU or process that `nvidia-smi` lists, or no rows if it does not answer."""
    command = ["nvidia-smi", f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    rows = (line.split(", ", len(fields) - 1) for line in lines)
    return [row for row in rows if len(row) == len(fields)]


def _cgroup_folders(root: str, membership: str, resource: str) -> Iterator[str]:
    """Yield the folder of this process's cgroup and the folders above it, under cgroup v1 or v2."""
    for line in _words(membership):
        resources, _, path = line.partition(":")[2].partition(":")
        if resources and resource not in resources.split(","):
            continue
        parts = [part for part in path.split("/") if part]
        # v2 names no resource. v1 mounts "cpu,cpuacct" under that name, under "cpu", or under both.
        for mount in {resources, resource} if resources else {""}:
            for depth in range(len(parts) + 1):
                yield os.path.join(root, mount, *parts[:depth])


def _words(*path: str) -> list[str]:
    with contextlib.suppress(OSError), open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
        return file.read().split()
    return []
