"""The thread that makes the controller's jobs match the tickets: it submits, finds and cancels them."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from warmfleet.airflow.cleanup.states import no_longer_queued
from warmfleet.airflow.executor.controller import ControllerLink
from warmfleet.airflow.executor.jobs import JobBuilder
from warmfleet.airflow.executor.pools import QueuePools, spec_files
from warmfleet.airflow.executor.task_logs import add_to_task_log, jobs_of
from warmfleet.airflow.executor.threads import SteadyThread
from warmfleet.airflow.executor.tickets import Outcome, Ticket, Tickets
from warmfleet.client import Client
from warmfleet.model.errors import (
    ConflictError,
    InvalidInputError,
    LimitError,
    NotFoundError,
    SpecError,
    WarmfleetError,
    WrongControllerError,
)
from warmfleet.model.views import Job

_CHECK_SECONDS = 2
# A request that fails in one of these ways would fail again. Any other error is waited out.
_REFUSALS = (InvalidInputError, NotFoundError, ConflictError)

logger = logging.getLogger(__name__)


class _Target(NamedTuple):
    """One controller, with what the sender remembers of it."""

    client: Client
    builder: JobBuilder
    pools: QueuePools


class Sender(SteadyThread):
    """`on_job` is called when a ticket has got its job."""

    def __init__(self, link: ControllerLink, tickets: Tickets, on_job: Callable[[], None]) -> None:
        super().__init__("warmfleet-sender", link)
        self._tickets = tickets
        self._on_job = on_job
        self._target: _Target | None = None
        self._next_check = 0.0

    def note_pool_failure(self, queue: str) -> None:
        if self._target is not None:
            self._target.pools.note_failure(queue)

    def step(self) -> float:
        for ticket in self._tickets.open():
            if ticket.note and ticket.task:
                add_to_task_log(ticket.task, ticket.note)
                ticket.note = None
        # Cancelling comes first, so that a requeued task's old job is gone before its new job exists.
        for ticket in self._tickets.open():
            if ticket.withdrawn and not ticket.note:
                self._cancel(ticket)
        check_is_due = time.monotonic() >= self._next_check
        if check_is_due:
            self._cancel_cleared()
        tickets = self._tickets.open()
        unsent = [ticket for ticket in tickets if ticket.job is None and not ticket.withdrawn]
        if unsent or (check_is_due and spec_files()):
            # While jobs are under way on one controller, a change of the connection must not lead to another.
            self._send(unsent, refresh=len(unsent) == len(tickets), apply_specs=check_is_due)
        if check_is_due:
            self._next_check = time.monotonic() + _CHECK_SECONDS
        return max(0, self._next_check - time.monotonic())

    def _send(self, unsent: list[Ticket], *, refresh: bool, apply_specs: bool) -> None:
        known = self._target
        try:
            target = self._connect(refresh)
        except InvalidInputError as error:  # such as a connection that does not exist
            self._fail([ticket for ticket in unsent if ticket.workload], error)
            raise
        if apply_specs or target is not known:
            target.pools.apply_changed()
        for ticket in unsent:
            if ticket.workload is None:
                self._find(target.client, ticket)
        new = (ticket for ticket in unsent if ticket.workload is not None)
        for _, group in itertools.groupby(new, lambda ticket: (ticket.queue, target.builder.owner_of(ticket))):
            self._submit_or_fail(target, list(group))

    def _connect(self, refresh: bool) -> _Target:
        client = self._link.client(refresh=refresh)
        if self._target is None or self._target.client is not client:
            info = client.info()
            pools = QueuePools(client, runs_locally=info.embedded or info.default_backend == "local")
            self._target = _Target(client, JobBuilder(client, info.embedded), pools)
        return self._target

    def _cancel(self, ticket: Ticket) -> None:
        if ticket.job is not None:
            with contextlib.suppress(NotFoundError, WrongControllerError):
                self._link.client().cancel(ticket.job, ticket.withdrawn)
        self._tickets.close(ticket, Outcome())

    def _cancel_cleared(self) -> None:
        """Cancel the waiting jobs of tasks that were cleared or marked. A running task's supervisor sees to itself."""
        tickets = self._tickets.open()
        waiting = {each.task: each for each in tickets if each.task and each.job and each.job.started_at is None}
        for task in no_longer_queued(waiting):
            ticket, client = waiting[task], self._link.client()
            # The job itself may have moved the task on, before the watcher has heard of its start.
            with contextlib.suppress(NotFoundError, WrongControllerError):
                if ticket.job and client.job(ticket.job).started_at is None:
                    client.cancel(ticket.job, "Its Airflow task was cleared or marked.")
                    self._tickets.close(ticket, Outcome())

    def _find(self, client: Client, ticket: Ticket) -> None:
        """Look for the job of an adopted task."""
        assert ticket.task is not None
        if jobs := jobs_of(client, ticket.task):
            ticket.job = client.job(jobs[-1])
            self._on_job()
        else:
            lost = "The task was running under a scheduler that has stopped, and the controller has no job for it."
            self._fail([ticket], NotFoundError(lost))

    def _submit_or_fail(self, target: _Target, tickets: list[Ticket]) -> None:
        """Submit the tickets of one queue and one DAG run. A ticket that is refused fails, and the others go on."""
        try:
            self._submit(target, tickets)
        except Exception as error:
            if isinstance(error, LimitError) or (
                isinstance(error, WarmfleetError) and not isinstance(error, _REFUSALS)
            ):
                raise
            if len(tickets) == 1:
                self._fail(tickets, error)
            else:
                for ticket in tickets:
                    self._submit_or_fail(target, [ticket])

    def _submit(self, target: _Target, tickets: list[Ticket]) -> None:
        client, builder, pools = target
        queue, owner = tickets[0].queue, builder.owner_of(tickets[0])

        def submit() -> list[Job]:
            return client.submit_many([builder.build(ticket) for ticket in tickets], queue, owner=owner)

        pools.revive(queue)
        try:
            accepted = submit()
        except NotFoundError:
            pools.create(queue)
            accepted = submit()
        except SpecError:
            # The controller may have removed an upload, or a file may have changed while it was being packed.
            builder.uploads.forget()
            accepted = submit()
        for ticket, job in zip(tickets, accepted, strict=True):
            ticket.job = job
        self._on_job()

    def _fail(self, tickets: list[Ticket], error: Exception) -> None:
        failure = str(error)
        if not isinstance(error, WarmfleetError):
            logger.error("The Warmfleet executor could not make a job", exc_info=error)
            failure = f"The executor could not make its job: {type(error).__name__}: {error}"
        for ticket in tickets:
            if ticket.task is not None:
                add_to_task_log(ticket.task, failure)
            self._tickets.close(ticket, Outcome(failure=failure))
