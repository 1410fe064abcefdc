"""Measures one call from inside the resident process, which catches a call too short for the agent's samples."""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import sys

MAXRSS_PER_MIB = 1024**2 if sys.platform == "darwin" else 1024
_RESET_PEAK = b"5"


class CallMeter:
    """Counts from its creation, over this process and the children that it waits for."""

    def __init__(self) -> None:
        with contextlib.suppress(OSError):
            os.write(_clear_refs(), _RESET_PEAK)
        self._cpu_seconds, _, self._childrens_peak = _totals()

    def usage(self) -> dict[str, float]:
        cpu_seconds, peak, childrens_peak = _totals()
        # The children's peak cannot be reset, so it belongs to this call only if it has risen.
        if childrens_peak > self._childrens_peak:
            peak = max(peak, childrens_peak)
        return {"cpu_seconds": cpu_seconds - self._cpu_seconds, "peak_memory_mib": peak / MAXRSS_PER_MIB}


@functools.cache
def _clear_refs() -> int:
    """The file stays open, since opening it costs more than writing to it."""
    return os.open("/proc/self/clear_refs", os.O_WRONLY)


def _totals() -> tuple[float, int, int]:
    own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    return own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime, own.ru_maxrss, children.ru_maxrss
