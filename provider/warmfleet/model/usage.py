"""What a job has used of its workers."""

from collections.abc import Iterable
from typing import Annotated, TypeVar

from pydantic import Field

from warmfleet.model.base import Report

Amount = Annotated[float, Field(ge=0)]


class Usage(Report):
    """What a job has used so far, over all its processes. The GPU fields are None unless `nvidia-smi` has answered."""

    cpu_seconds: Amount = 0
    peak_memory_mib: Amount = 0
    gpu_seconds: Amount | None = None  # for how long its GPUs were watched, added up over the GPUs
    gpu_busy_seconds: Amount | None = None  # the part of that time in which they were computing
    peak_gpu_memory_mib: Amount | None = None

    @property
    def gpu_percent(self) -> float | None:
        """How busy the job's GPUs were on average, from 0 to 100."""
        return 100 * (self.gpu_busy_seconds or 0) / self.gpu_seconds if self.gpu_seconds else None

    def __str__(self) -> str:
        parts = [f"{self.cpu_seconds:,.2f} CPU seconds", f"peak memory {self.peak_memory_mib:,.0f} MiB"]
        if self.gpu_percent is not None:
            parts.append(f"GPU {self.gpu_percent:.0f}% busy")
        if self.peak_gpu_memory_mib is not None:
            parts.append(f"peak GPU memory {self.peak_gpu_memory_mib:,.0f} MiB")
        return ", ".join(parts)


class Load(Report):
    """What a running job is using at this moment."""

    cpus: Amount = 0
    memory_mib: Amount = 0
    gpus: Amount | None = None  # 1.5 for two GPUs that are each 75% busy
    gpu_memory_mib: Amount | None = None


Figures = TypeVar("Figures", Usage, Load)


def combined(parts: Iterable[Figures | None]) -> Figures | None:
    """Return the figures of several nodes, attempts or jobs as one. A peak is the highest, and the others add up."""
    known = [part for part in parts if part is not None]
    if len(known) < 2:
        return known[0] if known else None
    fields = dict(vars(known[0]))
    for part in known[1:]:
        for name, value in vars(part).items():
            if value is not None:
                so_far = fields[name] or 0
                fields[name] = max(so_far, value) if name.startswith("peak_") else round(so_far + value, 4)
    return type(known[0])(**fields)
