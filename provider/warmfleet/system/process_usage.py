"""Ask Linux how much processor time and memory a process uses."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import NamedTuple

from warmfleet.system.process_table import read_proc_file

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_MIB = os.sysconf("SC_PAGE_SIZE") / 1024**2
# Shared pages are worth counting only if they could change the total by more than this factor.
_NEGLIGIBLE = 1.05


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
    sizes = [reading.resident_mib for reading in readings]
    largest = max(sizes, default=0)
    if sum(sizes) <= largest * _NEGLIGIBLE:
        return sum(sizes)
    return max(largest, sum(map(_proportional_mib, readings)))


def _proportional_mib(reading: Reading) -> float:
    for line in read_proc_file(f"/proc/{reading.pid}/smaps_rollup").splitlines():
        if line.startswith(b"Pss:"):
            return int(line.split()[1]) / 1024
    # The process has ended meanwhile, or it belongs to another user and hides its pages.
    latest = read(reading.pid)
    return latest.resident_mib if latest else 0
