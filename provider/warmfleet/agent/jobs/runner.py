"""Start and stop jobs as the controller orders."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.jobs.attempt import JobAttempt
from warmfleet.agent.jobs.lanes import Lanes
from warmfleet.agent.jobs.usage import GpuMonitor
from warmfleet.agent.link.exchange import Message

if TYPE_CHECKING:
    from warmfleet.agent.functions.cache import ResidentCache
    from warmfleet.agent.workloads.runner import WorkloadRunner


class JobRunner:
    """Applies the part of the orders that concerns jobs. `on_done` is called with the task of each attempt."""

    def __init__(self, context: ReplicaContext, on_done: Callable[[asyncio.Future[None]], None]) -> None:
        self._context = context
        self._on_done = on_done
        self._running: dict[str, JobAttempt] = context.exchange.running
        self._residents: ResidentCache | None = None
        self._workloads: WorkloadRunner | None = None
        self._gpu_monitor = GpuMonitor()
        self._lanes = Lanes(context.exchange, self._start)

    def apply(self, orders: Message) -> None:
        for assignment in orders.get("start", ()):
            if not self._context.exchange.knows_job(assignment["key"]):
                self._start(assignment)
        if orders.get("stop") or orders.get("overdue"):
            self._lanes.settle()
        self._lanes.drop([*orders.get("stop", ()), *orders.get("recall", ())])
        for run in orders.get("runs", ()):
            self._lanes.add(run)
        for key in orders.get("stop", ()):
            if key in self._running:
                self._running[key].stop()
        for key in orders.get("overdue", ()):
            if key in self._running:
                self._running[key].time_out()

    def abandon_all(self) -> None:
        self._lanes.settle()
        self._lanes.drop(list(self._context.exchange.held))
        for attempt in self._running.values():
            attempt.abandon()

    def _start(self, assignment: Message) -> JobAttempt:
        attempt = self._running[assignment["key"]] = self._begin(assignment)
        attempt.task.add_done_callback(self._on_done)
        return attempt

    def _begin(self, assignment: Message) -> JobAttempt:
        arguments = self._context, self._get_residents, self._gpu_monitor, assignment
        if assignment["kind"] != "workload":
            return JobAttempt(*arguments)
        # Imported only here, to spare a replica that runs no workload the time and the memory.
        from warmfleet.agent.jobs.workload_attempt import WorkloadAttempt
        from warmfleet.agent.workloads.runner import WorkloadRunner

        self._workloads = self._workloads or WorkloadRunner(self._context)
        return WorkloadAttempt(*arguments, self._workloads)

    def _get_residents(self) -> ResidentCache:
        if self._residents is None:
            # Imported only here, to spare a replica that runs no function the time and the memory.
            from warmfleet.agent.functions.cache import ResidentCache

            self._residents = ResidentCache(self._context)
        return self._residents
