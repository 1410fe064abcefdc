"""What this machine has to offer, within the limits of its container."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping

_GIB = 1024**3


def cpus() -> float:
    limits = [float(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)]
    for folder in _cgroups("cpu"):
        words = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdecimal() for word in words):
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def memory_gib() -> float:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroups("memory"):
        words = _words(folder, "memory.max") or _words(folder, "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdecimal()]
    return min(limits) / _GIB


def gpus(environ: Mapping[str, str]) -> list[str]:
    """Ids as `CUDA_VISIBLE_DEVICES` takes them."""
    if "CUDA_VISIBLE_DEVICES" in environ:
        return visible_gpus(environ["CUDA_VISIBLE_DEVICES"])
    return [index for index, _, _ in installed_gpus()]


def visible_gpus(value: str) -> list[str]:
    return [word for word in map(str.strip, value.split(",")) if word and word not in ("-1", "NoDevFiles")]


def installed_gpus() -> list[tuple[str, str, str]]:
    """The index, UUID and name of each."""
    command = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    rows = (line.split(", ", 2) for line in lines)
    return [(row[0], row[1], row[2]) for row in rows if len(row) == 3]


def _cgroups(controller: str) -> Iterator[str]:
    """Our cgroup's folder and those above it, under either version."""
    for line in _words("/proc/self", "cgroup"):
        names, _, path = line.partition(":")[2].partition(":")
        if not names or controller in names.split(","):
            parts = [part for part in path.split("/") if part]
            for depth in range(len(parts) + 1):
                yield os.path.join("/sys/fs/cgroup", controller if names else "", *parts[:depth])


def _words(folder: str, name: str) -> list[str]:
    with contextlib.suppress(OSError), open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
        return file.read().split()
    return []
