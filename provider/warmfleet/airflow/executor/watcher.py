"""The thread that follows jobs to their end, on the controller's change feed."""

import time

from warmfleet.airflow.executor.controller import ControllerLink
from warmfleet.airflow.executor.threads import SteadyThread
from warmfleet.airflow.executor.tickets import Outcome, Ticket, Tickets
from warmfleet.client import Client
from warmfleet.model.errors import NotFoundError, WrongControllerError
from warmfleet.model.views import Job

_POLL_SECONDS = 1
# On a busy controller something always changes, and reading every change would slow the scheduler down.
_PAUSE_SECONDS = 0.02
# The reason why a job waits changes without a word on the feed.
_REFRESH_SECONDS = 5
_IDLE_SECONDS = 60
_JOBS_PER_REQUEST = 1000


class Watcher(SteadyThread):
    def __init__(self, link: ControllerLink, tickets: Tickets) -> None:
        super().__init__("warmfleet-watcher", link)
        self._tickets = tickets
        self._revision: int | None = None
        self._read: set[Ticket] = set()  # those whose job has been read since `_revision`
        self._next_refresh = 0.0

    def step(self) -> float:
        if not (watched := self._watched()):
            return _IDLE_SECONDS
        client = self._link.client()
        changes = client.changes(self._revision, wait=_POLL_SECONDS if self._read.issuperset(watched) else 0)
        if changes.resync or time.monotonic() > self._next_refresh:
            self._read, self._next_refresh = set(), time.monotonic() + _REFRESH_SECONDS
        watched, changed = self._watched(), set(changes.jobs)
        stale = [ticket for ticket, job in watched.items() if job.id in changed or ticket not in self._read]
        for start in range(0, len(stale), _JOBS_PER_REQUEST):
            self._update(client, {ticket: watched[ticket] for ticket in stale[start : start + _JOBS_PER_REQUEST]})
        self._revision, self._read = changes.revision, set(watched)
        return _PAUSE_SECONDS

    def _watched(self) -> dict[Ticket, Job]:
        return {ticket: ticket.job for ticket in self._tickets.open() if ticket.job and not ticket.withdrawn}

    def _update(self, client: Client, jobs: dict[Ticket, Job]) -> None:
        try:
            if len({job.controller_id for job in jobs.values()}) > 1:
                raise WrongControllerError("The jobs are on several controllers.")
            current = {job.id: job for job in client.poll_jobs(list(jobs.values()), wait=0)}
        except (NotFoundError, WrongControllerError) as error:
            for ticket, job in jobs.items():
                if len(jobs) > 1:
                    self._update(client, {ticket: job})
                else:
                    self._tickets.close(ticket, Outcome(failure=f"The controller no longer has job {job.id}. {error}"))
            return
        for ticket, job in jobs.items():
            ticket.job = latest = current[job.id]
            if latest.status.ended:
                self._tickets.close(ticket, _outcome_of(latest))


def _outcome_of(job: Job) -> Outcome:
    if isinstance(job.result, dict) and "state" in job.result:
        return Outcome(state=str(job.result["state"]))
    return Outcome(failure=f"Job {job.id} on the pool {job.pool!r} ended as {job.status}. {job.reason or ''}".strip())
