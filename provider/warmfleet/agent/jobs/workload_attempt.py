"""The attempt of a job that is one of Airflow's workloads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.jobs.attempt import JobAttempt
from warmfleet.agent.jobs.usage import GpuMonitor
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.workloads.fork_server import worker_options
from warmfleet.agent.workloads.runner import WorkloadRunner

if TYPE_CHECKING:
    from warmfleet.agent.functions.cache import ResidentCache


class WorkloadAttempt(JobAttempt):
    """Runs its work in a fork of a server that it shares with other attempts, and is otherwise like any attempt."""

    def __init__(
        self,
        context: ReplicaContext,
        get_residents: Callable[[], ResidentCache],
        gpu_monitor: GpuMonitor,
        assignment: Message,
        workloads: WorkloadRunner,
    ) -> None:
        super().__init__(context, get_residents, gpu_monitor, assignment)
        self._workloads = workloads
        self._server = workloads.claim(assignment)
        self.task.add_done_callback(lambda _: workloads.release(self._server))

    async def _work(self) -> Message:
        envs = self._prepare_variables()
        self.place = envs | worker_options(self._context), self._context.mounts.workdir
        self._pipe = OutputPipe(self._log)
        reply = await self._workloads.run(self._server, self._assignment, envs, self._tree, self._pipe)
        return {"outcome": "failed" if "reason" in reply else "succeeded", **reply}
