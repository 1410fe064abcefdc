"""Measure what a job uses, and notice when it passes its memory limit.

Two sources are combined, and the higher figure of the two counts. The kernel tells exactly what a process has used
when it exits, and a resident process does the same for a call. That is all that a short job pays for. A job that lasts
is also sampled, which gives live figures, the memory of several processes together, and the use of its GPUs.
"""

from __future__ import annotations

import asyncio
import math
import sys
import time
from collections.abc import Callable, Sequence

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.processes.trees import ProcessTree
from warmfleet.agent.threads import in_thread
from warmfleet.runtime.usage import MAXRSS_PER_MIB
from warmfleet.system import process_usage
from warmfleet.system.gpu_usage import GpuReading, read_gpus

CAN_SAMPLE = sys.platform == "linux"
_FIRST_SAMPLE_SECONDS = 0.1
_SAMPLE_SECONDS = 1
_ENFORCING_SAMPLE_SECONDS = 0.1
# A sample of a huge job is slow. The next one then comes later, so that sampling takes at most a 20th of the time.
_PAUSE_PER_SAMPLE_TIME = 20
_REPORT_SECONDS = 5


class GpuMonitor:
    """Runs `nvidia-smi` for all the jobs of a worker, at most once a second."""

    def __init__(self) -> None:
        self._latest: asyncio.Future[list[GpuReading]] | None = None
        self._asked_at = -math.inf

    async def read(self, since: float) -> list[GpuReading]:
        """Return a reading that was begun after `since`. An older one would show the job that had the GPU before."""
        while self._asked_at < since and self._latest is not None:
            await asyncio.shield(self._latest)
            if (wait := self._asked_at + _SAMPLE_SECONDS - time.monotonic()) <= 0:
                break
            await asyncio.sleep(wait)
        if self._latest is None or (self._latest.done() and time.monotonic() - self._asked_at >= _SAMPLE_SECONDS):
            self._latest, self._asked_at = in_thread(read_gpus), time.monotonic()
        return await asyncio.shield(self._latest)


class UsageMeter:
    """Measures one attempt from its creation until `stop`.

    :param trees: the job's own processes, and then those of its resident process if it has one
    :param on_excess: called with the reason once the job has passed the assignment's `memory_limit_mib`
    """

    def __init__(
        self,
        context: ReplicaContext,
        gpu_monitor: GpuMonitor,
        assignment: Message,
        trees: Sequence[ProcessTree],
        on_excess: Callable[[str], None],
    ) -> None:
        self.exceeded = False  # the job has passed its memory limit
        self._context = context
        self._gpu_monitor = gpu_monitor
        self._key: str = assignment["key"]
        self._limit: float | None = assignment.get("memory_limit_mib")
        gpus = assignment.get("gpus")
        self._gpus: Sequence[str] = context.exchange.machine["gpus"] if gpus is None else gpus
        self._trees = trees
        self._on_excess = on_excess
        self._usage: dict[str, float] = {"cpu_seconds": 0, "peak_memory_mib": 0}
        self._load: dict[str, float] = {}
        self._pids: set[int] = set()
        self._call_cpu_seconds = 0.0
        self._earlier_cpu_seconds: float | None = None  # what the resident process had used before this job
        self._samplers: list[asyncio.Future[None]] = []
        self._began = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(_FIRST_SAMPLE_SECONDS, self._start_sampling)

    def add_call(self, usage: Message | None) -> None:
        """Take the figures that a resident process has measured for the job's call."""
        if usage is not None:
            self._call_cpu_seconds = usage["cpu_seconds"]
            self._raise("peak_memory_mib", usage["peak_memory_mib"])

    def stop(self) -> None:
        """Stop sampling. Call this before the job's processes are ended, to count the last moments of those left."""
        self._timer.cancel()
        if self._samplers:
            for sampler in self._samplers:
                sampler.cancel()
            self._read_processes()
            self._context.exchange.usage.pop(self._key, None)

    def total(self) -> Message:
        """Return the job's usage, once its processes have ended."""
        own = self._trees[0]
        self._raise("cpu_seconds", own.exited_cpu_seconds + self._call_cpu_seconds)
        # A new process inherits the agent's peak. A figure that is no higher says less than any sample does.
        peak = own.exited_maxrss / MAXRSS_PER_MIB
        if peak and (not self._usage["peak_memory_mib"] or peak > process_usage.own_peak_mib()):
            self._raise("peak_memory_mib", peak)
        return _rounded(self._usage)

    def _raise(self, name: str, value: float) -> None:
        self._usage[name] = max(self._usage.get(name, 0), value)

    def _start_sampling(self) -> None:
        if CAN_SAMPLE:
            self._samplers.append(asyncio.ensure_future(self._sample_processes()))
            if self._gpus:
                self._samplers.append(asyncio.ensure_future(self._sample_gpus()))

    async def _sample_processes(self) -> None:
        sampled_at, report_at = self._began, self._began + _SAMPLE_SECONDS
        while True:
            now, before = time.monotonic(), self._usage["cpu_seconds"]
            readings = self._read_processes()
            memory = await in_thread(process_usage.memory_mib, readings)
            self._raise("peak_memory_mib", memory)
            if self._limit is not None and memory > self._limit:
                await self._enforce(self._limit, readings)
            self._load.update(cpus=(self._usage["cpu_seconds"] - before) / (now - sampled_at), memory_mib=memory)
            self._context.exchange.usage[self._key] = {"total": _rounded(self._usage), "load": _rounded(self._load)}
            if now >= report_at:
                # On a common beat, so that the jobs of a worker share one report.
                report_at = now - now % _REPORT_SECONDS + _REPORT_SECONDS
                self._context.exchange.report_within(_SAMPLE_SECONDS)
            sampled_at = now
            pause = _SAMPLE_SECONDS if self._limit is None else _ENFORCING_SAMPLE_SECONDS
            await asyncio.sleep(max(pause, min(_PAUSE_PER_SAMPLE_TIME * (time.monotonic() - now), _REPORT_SECONDS)))

    async def _enforce(self, limit: float, readings: list[process_usage.Reading]) -> None:
        """Stop the job if it is past its limit even without the files that it has mapped, which crowd out no one."""
        memory = await in_thread(process_usage.unreclaimable_mib, readings)
        if memory > limit:
            self._raise("peak_memory_mib", memory)
            self.exceeded = True
            self._on_excess(
                f"The job was stopped for using {math.ceil(memory):,} MiB of memory, more than its `memory` of "
                f"{limit:,.0f} MiB. Raise `memory`, or turn `enforce_memory` off."
            )

    def _read_processes(self) -> list[process_usage.Reading]:
        """Read the job's live processes, and bring its CPU time up to date."""
        self._pids = self._context.trees.members(self._trees)
        readings = list(filter(None, map(process_usage.read, sorted(self._pids))))
        if self._earlier_cpu_seconds is None:
            # A warm process's earlier work is not this job's. Such a process counts from this first sample on.
            began = time.clock_gettime(time.CLOCK_BOOTTIME) - (time.monotonic() - self._began)
            older = (each for each in readings if len(self._trees) > 1 and each.started_at < began)
            self._earlier_cpu_seconds = sum(each.cpu_seconds for each in older)
        live = sum(each.cpu_seconds for each in readings)
        self._raise("cpu_seconds", self._trees[0].exited_cpu_seconds + live - self._earlier_cpu_seconds)
        return readings

    async def _sample_gpus(self) -> None:
        sampled_at = self._began
        while True:
            readings = await self._gpu_monitor.read(since=self._began)
            gpus = [gpu for gpu in readings if any(map(gpu.is_named, self._gpus))]
            now = time.monotonic()
            if gpus:
                self._load["gpu_memory_mib"] = sum(gpu.memory_of(self._pids) for gpu in gpus)
                self._raise("peak_gpu_memory_mib", self._load["gpu_memory_mib"])
            if busy := [gpu.busy for gpu in gpus if gpu.busy is not None]:
                self._load["gpus"] = sum(busy)
                for name, rate in (("gpu_seconds", len(busy)), ("gpu_busy_seconds", sum(busy))):
                    self._usage[name] = self._usage.get(name, 0) + rate * (now - sampled_at)
            sampled_at = now
            await asyncio.sleep(_SAMPLE_SECONDS)


def _rounded(figures: dict[str, float]) -> Message:
    return {name: round(value, 1 if name.endswith("_mib") else 4) for name, value in figures.items()}
