"""Measures one call from inside the resident process, which catches a call too short for the agent's samples."""

from __future__ import annotations

import contextlib
import os
import resource
import sys

MAXRSS_PER_MIB = 1024**2 if sys.platform == "darwin" else 1024
_RESET_PEAK = b"5"


class CallMeter:
    """Counts from its creation, over this process and the children that it waits for."""

    def __init__(self) -> None:
        with contextlib.suppress(OSError):
            descriptor = os.open("/proc/self/clear_refs", os.O_WRONLY)
            try:
                os.write(descriptor, _RESET_PEAK)
            finally:
                os.close(descriptor)
        self._cpu_seconds, _, self._childrens_peak = _totals()

    def usage(self) -> dict[str, float]:
        cpu_seconds, peak, childrens_peak = _totals()
        # The children's peak cannot be reset, so it belongs to this call only if it has risen.
        if childrens_peak > self._childrens_peak:
            peak = max(peak, childrens_peak)
        return {"cpu_seconds": cpu_seconds - self._cpu_seconds, "peak_memory_mib": peak / MAXRSS_PER_MIB}


def _totals() -> tuple[float, int, int]:
    own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    return own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime, own.ru_maxrss, children.ru_maxrss
