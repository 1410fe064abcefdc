"""Ask `nvidia-smi` how busy the GPUs are, and which processes hold their memory."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import NamedTuple

from warmfleet.system.machine import query_nvidia_smi


class GpuReading(NamedTuple):
    """One GPU at one moment."""

    number: str
    uuid: str
    busy: float | None  # from 0 to 1; a partitioned GPU does not tell
    used_mib: float
    processes: dict[int, float]  # the MiB that each holds, by pid; only those that exist in our own /proc

    def is_named(self, name: str) -> bool:
        """Return whether this word of `CUDA_VISIBLE_DEVICES` means this GPU."""
        return name == self.number or self.uuid.startswith(name)

    def memory_of(self, pids: Collection[int]) -> float:
        """Return the MiB that these processes hold.

        A container sees no process at all, or their ids on the host. All of the GPU's used memory must then stand in.
        """
        if self.processes:
            return sum(mib for pid, mib in self.processes.items() if pid in pids)
        return self.used_mib


def read_gpus() -> list[GpuReading]:
    """Return every GPU, or none if `nvidia-smi` does not answer. This blocks."""
    import shutil  # only here, as it adds to the memory of every agent that loads it

    # The agent reaps every child. If it takes one that could not be started, `subprocess` warns that it still runs.
    if shutil.which("nvidia-smi") is None:
        return []
    # In this order, a process that exits meanwhile is either listed or has freed its memory. It never looks hidden.
    listed = query_nvidia_smi("compute-apps", "gpu_uuid", "pid", "used_memory")
    apps = [(gpu, pid, mib) for gpu, pid, mib in listed if os.path.exists(f"/proc/{pid}")]
    gpus = query_nvidia_smi("gpu", "index", "uuid", "utilization.gpu", "memory.used")
    # What it cannot tell, it writes as a word such as [N/A].
    return [
        GpuReading(
            number,
            uuid,
            int(percent) / 100 if percent.isdecimal() else None,
            int(used),
            {int(pid): int(mib) for gpu, pid, mib in apps if gpu == uuid and pid.isdecimal() and mib.isdecimal()},
        )
        for number, uuid, percent, used in gpus
        if used.isdecimal()
    ]
