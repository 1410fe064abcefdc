"""The class that Airflow's scheduler calls."""

import uuid
from collections.abc import Sequence
from typing import Any

from airflow.sdk import conf
from airflow.utils.state import TaskInstanceState

from warmfleet.airflow.cleanup.states import TaskTry
from warmfleet.airflow.compat import BaseExecutor, ExecuteCallback, ExecuteTask, WorkloadsMixin, wake_scheduler_on
from warmfleet.airflow.executor.controller import ControllerLink
from warmfleet.airflow.executor.pools import default_queue
from warmfleet.airflow.executor.sender import Sender
from warmfleet.airflow.executor.task_logs import read_task_log
from warmfleet.airflow.executor.tickets import Outcome, Ticket, Tickets
from warmfleet.airflow.executor.watcher import Watcher

# After these the task goes on, and Airflow knows it. The scheduler would take a late word of the job's end for a state
# mismatch, or let it hide a failure of the next try.
_UNFINISHED_STATES = ("deferred", "up_for_reschedule", "awaiting_input", "up_for_retry", "duplicate")


class WarmfleetExecutor(WorkloadsMixin, BaseExecutor):
    """Runs each task as a job on the pool that its `queue` names.

    The scheduler's loop only writes and reads tickets. Two threads do all the talking to the controller.
    """

    supports_callbacks = True
    supports_connection_test = True
    pre_assigns_external_executor_id = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._link = ControllerLink()
        self._open = Tickets()
        self._watcher = Watcher(self._link, self._open)
        self._sender = Sender(self._link, self._open, on_job=self._watcher.wake)
        self._tickets: dict[Any, Ticket] = {}  # the current ticket of each key in `running`
        self._announced: set[Ticket] = set()  # the callbacks that have been reported as running

    def start(self) -> None:
        wake_scheduler_on(self._open.closed)

    # The scheduler counts free slots before it calls `heartbeat`. If a job that ended while it slept held its slot
    # until then, every new task would wait for one more round of the loop.
    @property
    def slots_available(self) -> int:
        return int(super().slots_available) + len(self._ended())

    @property
    def slots_occupied(self) -> int:
        return int(super().slots_occupied) - len(self._ended())

    def heartbeat(self) -> None:
        self._report_ended()  # Airflow hands over only as many tasks as `running` has room for
        super().heartbeat()

    def take_workloads(self, workloads: Sequence[Any]) -> None:
        for workload in workloads:
            for queued in (self.queued_tasks, self.queued_callbacks, self.queued_connection_tests):
                queued.pop(workload.key, None)
            self._track(_ticket_for(workload))
        self._sender.wake()

    def sync(self) -> None:
        # Not in `start`: the local executor forks its workers in its own `start`, which threads could trip up.
        if self._sender.ident is None:
            self._sender.start()
            self._watcher.start()
        self._report_ended()
        for key, ticket in list(self._tickets.items()):
            if key not in self.running:
                self._withdraw(ticket, "Airflow has given up on it, as it sent no heartbeat or answer in time.")
            elif (
                isinstance(ticket.workload, ExecuteCallback) and _has_started(ticket) and ticket not in self._announced
            ):
                self._announced.add(ticket)
                self.running_state(key)

    def revoke_task(self, *, ti: Any) -> None:
        """Take back a task that has been queued for too long, and say what it was waiting for."""
        self.queued_tasks.pop(ti.key, None)
        if (ticket := self._tickets.get(ti.key)) is None:
            return
        cause = self._link.problem or (ticket.job and ticket.job.reason) or "Its worker had not started it yet."
        limit = conf.getfloat("scheduler", "task_queued_timeout")
        ticket.note = (
            f"The task did not start on the pool {ticket.queue!r} within [scheduler] task_queued_timeout, {limit:g} s. "
            f"{cause} If the pool needs longer to wake or to work off its queue, raise that option."
        )
        self.log.warning("%s: %s", ticket.key, ticket.note)
        self._withdraw(ticket, "Airflow took the task back, as it had been queued for too long.")

    def try_adopt_task_instances(self, tis: Sequence[Any]) -> Sequence[Any]:
        """Take over the tasks of a scheduler that has stopped, and return those that must start afresh."""
        unadopted = []
        for ti in tis:
            # A task that has no id was queued by another executor, unless it names this one by its bare class name.
            is_ours = ti.external_executor_id or ti.executor == type(self).__name__
            if is_ours and ti.state != TaskInstanceState.QUEUED:
                self._track(Ticket(ti.key, TaskTry.of(ti), ti.queue))
            elif ti.external_executor_id and ti.dag_version_id:
                # The job may or may not have been submitted. If it has, its key makes this submission find it.
                self._track(_ticket_for(ExecuteTask.make(ti, generator=self.jwt_generator)))
            else:
                unadopted.append(ti)
        self._sender.wake()
        return unadopted

    def get_task_log(self, ti: Any, try_number: int) -> tuple[list[str], list[str]]:
        return read_task_log(ti, try_number)

    def end(self) -> None:
        """Stop the threads. The jobs go on, and the next scheduler adopts them."""
        self._watcher.stop()
        self._sender.stop()

    def terminate(self) -> None:
        self.end()

    def _track(self, ticket: Ticket) -> None:
        """Make a ticket the current one of its key. A deferred task may resume before its last job has ended."""
        if earlier := self._tickets.get(ticket.key):
            self._open.close(earlier, Outcome())
        self._tickets[ticket.key] = ticket
        self.running.add(ticket.key)
        self._open.add(ticket)

    def _forget(self, ticket: Ticket) -> None:
        del self._tickets[ticket.key]
        self.running.discard(ticket.key)
        self._announced.discard(ticket)

    def _withdraw(self, ticket: Ticket, reason: str) -> None:
        self._forget(ticket)
        ticket.withdrawn = reason
        self._sender.wake()

    def _ended(self) -> list[Ticket]:
        """Return the tickets that are still in `running` although their workload has ended."""
        return [ticket for key, ticket in self._tickets.items() if ticket.outcome is not None and key in self.running]

    def _report_ended(self) -> None:
        self._open.closed.clear()
        for ticket in list(self._tickets.values()):
            if (outcome := ticket.outcome) is None:
                continue
            self._forget(ticket)
            if outcome.failure is not None:
                if ticket.job and not _has_started(ticket):
                    self._sender.note_pool_failure(ticket.queue)
                self.fail(ticket.key, outcome.failure)
            elif outcome.state not in (None, *_UNFINISHED_STATES):
                self.success(ticket.key)


def _ticket_for(workload: Any) -> Ticket:
    if not isinstance(workload, ExecuteTask):
        return Ticket(workload.key, None, getattr(workload, "queue", None) or default_queue(), workload, _random_key())
    ti = workload.ti
    # Beside other executors, Airflow gives no id to a task that names this one by its bare class name.
    job_key = f"{ti.id}/{ti.external_executor_id or _random_key()}"
    return Ticket(workload.key, TaskTry.of(ti), ti.queue or default_queue(), workload, job_key)


def _random_key() -> str:
    return str(uuid.uuid4())


def _has_started(ticket: Ticket) -> bool:
    return ticket.job is not None and ticket.job.started_at is not None
