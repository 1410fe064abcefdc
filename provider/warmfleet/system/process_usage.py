"""Ask Linux how much processor time and memory a process uses."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from warmfleet.system.process_table import read_proc_file

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_MIB = os.sysconf("SC_PAGE_SIZE") / 1024**2
# Shared pages are worth counting only if they could change the total by more than this factor.
_NEGLIGIBLE = 1.05
_SIZE = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)


class Reading(NamedTuple):
    """One process at one moment."""

    pid: int
    started_at: float  # seconds since boot
    cpu_seconds: float  # its own, and that of the children that it has waited for
    resident_mib: float


def read(pid: int) -> Reading | None:
    """Return None if there is no such process."""
    fields = read_proc_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) < 22:
        return None
    ticks = sum(map(int, fields[11:15]))
    return Reading(pid, int(fields[19]) / _TICKS_PER_SECOND, ticks / _TICKS_PER_SECOND, int(fields[21]) * _PAGE_MIB)


def memory_mib(readings: Collection[Reading]) -> float:
    """Return the memory that these processes hold together, counting once the pages that forks share.

    This blocks for some milliseconds for each GiB, since the kernel has to walk the pages.
    """
    return _together({reading.pid: reading.resident_mib for reading in readings}, with_files=True)


def unreclaimable_mib(readings: Collection[Reading]) -> float:
    """Return `memory_mib` without the pages of mapped files, which the kernel drops when memory is short."""
    return _together({reading.pid: _resident_mib(reading.pid, False) for reading in readings}, with_files=False)


def own_peak_mib() -> float:
    """Return the most memory that this program has held. `getrusage` would also count the one that started it."""
    return _sizes_mib("/proc/self/status").get(b"VmHWM", 0)


def _together(resident: dict[int, float], *, with_files: bool) -> float:
    largest, total = max(resident.values(), default=0), sum(resident.values())
    if total <= largest * _NEGLIGIBLE:
        return total
    return max(largest, sum(_proportional_mib(pid, with_files) for pid in resident))


def _proportional_mib(pid: int, with_files: bool) -> float:
    sizes = _sizes_mib(f"/proc/{pid}/smaps_rollup")
    if b"Pss" not in sizes:  # the process has ended meanwhile, or it belongs to another user and hides its pages
        return _resident_mib(pid, with_files)
    return sizes[b"Pss"] - (0 if with_files else sizes.get(b"Pss_File", 0))


def _resident_mib(pid: int, with_files: bool) -> float:
    sizes = _sizes_mib(f"/proc/{pid}/status")
    return sizes.get(b"VmRSS", 0) - (0 if with_files else sizes.get(b"RssFile", 0))


def _sizes_mib(path: str) -> dict[bytes, float]:
    return {name: int(kib) / 1024 for name, kib in _SIZE.findall(read_proc_file(path))}
