"""The methods of `Client` that deal with jobs."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from warmfleet.client.deadline import POLL_SECONDS, Deadline, Interval
from warmfleet.client.handles import FleetRef, JobRef, job_controller, job_id, pool_filter
from warmfleet.client.http import calls
from warmfleet.client.http.wire import Call, build
from warmfleet.client.sync.base import BaseClient
from warmfleet.client.waiting.log_cursor import LogCursor, Next
from warmfleet.client.waiting.waiters import JobWaiter
from warmfleet.model.errors import InvalidInputError, TooLargeError, WarmfleetError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.limits import MAX_JOBS_PER_REQUEST
from warmfleet.model.requests import Batch, Cache, FunctionCall, NewJob, SubmitJobs
from warmfleet.model.views import ItemResult, Job, JobDefinition, JobList, LogPage, ResultPage
from warmfleet.spec import Spec, SpecInput, load_spec

# Every ended job of a group comes back with its result, so a group is kept small.
_JOBS_PER_WAIT = 1000


class JobMethods(BaseClient):
    def submit(
        self,
        spec: SpecInput | None = None,
        pool: FleetRef | None = None,
        priority: int | None = None,
        key: str | None = None,
        *,
        name: str | None = None,
        envs: Mapping[str, Any] | None = None,
        secrets: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
        function: FunctionCall | None = None,
        batch: Batch | None = None,
        reserve: bool = False,
        reservation: JobRef | None = None,
        owner: Owner | None = None,
        work: Work | None = None,
        deadline_seconds: float | None = None,
        cache: Cache | None = None,
        masked_scripts: Mapping[str, str] | None = None,
    ) -> Job:
        """Upload the spec's files and queue one job. With no pool, it gets a worker of its own.

        `NewJob` and `SubmitJobs` describe the options. A function or a reservation needs no spec.
        """
        written = {} if spec is None else spec
        job = build(
            NewJob,
            spec=load_spec(written, kind="job", envs=envs, secrets=secrets, overrides=overrides, folder=folder),
            function=function,
            batch=batch,
            reserve=reserve,
            name=name,
            priority=priority,
            key=key,
            work=work,
            deadline_seconds=deadline_seconds,
            cache=cache,
            masked_scripts=masked_scripts,
        )
        return self._submit([job], pool, reservation, owner)[0]

    def submit_many(
        self,
        specs: Iterable[SpecInput | NewJob],
        pool: FleetRef | None = None,
        priority: int | None = None,
        *,
        name: str | None = None,
        envs: Mapping[str, Any] | None = None,
        secrets: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
        reservation: JobRef | None = None,
        owner: Owner | None = None,
        ranked: bool = False,
    ) -> list[Job]:
        """Queue any number of jobs, and return them in order. All are read and uploaded before the first is sent.

        :param specs: a `NewJob` among them keeps its own name, priority and variables.
        :param ranked: tell each job its place among them, in `WARMFLEET_JOB_RANK` and `WARMFLEET_NUM_JOBS`.
        """
        if isinstance(specs, str | os.PathLike | Mapping | Spec):
            raise InvalidInputError("`submit_many` takes a list of specs. For one spec, use `submit`.")
        given = list(specs)
        loaded: dict[int, Spec] = {}
        jobs = []
        for rank, spec in enumerate(given):
            ranks = {"rank": rank, "num_jobs": len(given)} if ranked else {}
            if isinstance(spec, NewJob):
                jobs.append(spec.model_copy(update=ranks))
                continue
            if id(spec) not in loaded:
                loaded[id(spec)] = load_spec(
                    spec, kind="job", envs=envs, secrets=secrets, overrides=overrides, folder=folder
                )
            jobs.append(build(NewJob, spec=loaded[id(spec)], name=name, priority=priority, **ranks))
        return self._submit(jobs, pool, reservation, owner)

    def job(self, job: JobRef) -> Job:
        """Return the job as it is now."""
        return self._send(calls.job(job))

    def job_definition(self, job: JobRef) -> JobDefinition:
        """Return what the job runs, with its secrets masked."""
        return self._send(calls.job_definition(job))

    def poll_job(self, job: JobRef, *, after: int | None = None, wait: float = POLL_SECONDS) -> Job:
        """Return the job once it has ended or its revision is above `after`, or as it is after `wait` seconds."""
        return self._send(calls.job(job, after, wait))

    def poll_jobs(self, jobs: Sequence[JobRef], *, wait: float = POLL_SECONDS, only_ended: bool = False) -> list[Job]:
        """Return up to 10,000 jobs once all have ended, or as they are after at most `wait` seconds."""
        controller_id = job_controller(jobs[0]) if jobs else None
        return list(self._send(calls.wait_jobs([job_id(job) for job in jobs], wait, only_ended, controller_id)).jobs)

    def jobs(self, pool: FleetRef | None = None, **filters: Any) -> JobList:
        """Return a page of jobs, newest first and without results. The filters are the fields of `SearchJobs`."""
        named, controller_id = pool_filter(pool)
        return self._send(calls.search_jobs(controller_id, **named, **filters))

    def wait(
        self,
        job: JobRef,
        timeout: float | None = None,
        *,
        on_change: Callable[[Job], object] | None = None,
        keepalive_seconds: float | None = None,
    ) -> Job:
        """Return the job once it has ended, in whatever way. A `WaitTimeoutError` leaves it running.

        :param on_change: called with the job at first and whenever it has changed.
        :param keepalive_seconds: how often to push its pool's default lifetime back meanwhile.
        """
        waiter = JobWaiter(job, "ended", Deadline(timeout), on_change=on_change)
        return self._reach(waiter, keepalive_seconds=keepalive_seconds)

    def wait_all(self, jobs: Iterable[JobRef], timeout: float | None = None) -> list[Job]:
        """Return any number of jobs, in the order given, once all have ended."""
        deadline, given = Deadline(timeout), list(jobs)
        ids = [job_id(job) for job in given]
        distinct = list(dict.fromkeys(ids))
        controller_id = job_controller(given[0]) if given else None
        ended: dict[int, Job] = {}
        for start in range(0, len(distinct), _JOBS_PER_WAIT):
            waiting = distinct[start : start + _JOBS_PER_WAIT]
            while waiting:
                answer = self._send(calls.wait_jobs(waiting, deadline.poll(), True, controller_id), deadline)
                ended.update((job.id, job) for job in answer.jobs if job.status.ended)
                waiting = [each for each in waiting if each not in ended]
                if waiting and deadline.passed:
                    late = self.job(waiting[0])
                    headline = f"Not all of {len(distinct)} jobs ended after {timeout or 0:g} s."
                    raise self._timeout_error(JobWaiter(late, "ended", deadline, headline=headline), late)
        return [ended[each] for each in ids]

    def watch_job(self, job: JobRef, work: Work | None = None) -> Job:
        """Become the job's watcher. From then on, a cancel with an earlier `epoch` than the answer's is refused."""
        return self._send(calls.watch_job(job, work))

    def cancel(
        self, job: JobRef, reason: str | None = None, *, epoch: int | None = None, work: Work | None = None
    ) -> Job:
        """Cancel a job or release a reservation. The answer may still be `CANCELLING`; `wait` sees it end."""
        return self._send(calls.cancel(job, reason, epoch, work))

    def cancel_jobs(
        self,
        ids: Iterable[JobRef] | None = None,
        *,
        name: str | None = None,
        pool: FleetRef | None = None,
        reason: str | None = None,
    ) -> list[int]:
        """Cancel the unfinished jobs that match every filter given, and return their ids."""
        named, controller_id = pool_filter(pool)
        groups: Sequence[list[int] | None] = [None]
        if ids is not None:
            given = list(ids)
            controller_id = controller_id or (job_controller(given[0]) if given else None)
            starts = range(0, len(given), MAX_JOBS_PER_REQUEST)
            groups = [[job_id(job) for job in given[start : start + MAX_JOBS_PER_REQUEST]] for start in starts]
        cancelled: list[int] = []
        for group in groups:
            cancelled += self._send(calls.cancel_jobs(controller_id, ids=group, name=name, reason=reason, **named)).ids
        return cancelled

    def log_page(
        self,
        job: JobRef,
        *,
        attempt: int | None = None,
        rank: int | None = None,
        offset: int | None = None,
        tail: int | None = None,
        limit: int | None = None,
        wait: float = 0,
    ) -> LogPage:
        """Return part of the log of one attempt, by default the latest."""
        return self._send(calls.log_page(job, wait, attempt=attempt, rank=rank, offset=offset, tail=tail, limit=limit))

    def logs(self, job: JobRef, *, attempt: int | None = None, rank: int | None = None) -> str:
        """Return what the job has printed so far, in all of its attempts or in one."""
        pages = self.follow_logs(job, attempt=attempt or 1, rank=rank, follow=False, one_attempt=attempt is not None)
        return "".join(page.text for page in pages)

    def follow_logs(
        self,
        job: JobRef,
        *,
        attempt: int = 1,
        offset: int = 0,
        rank: int | None = None,
        follow: bool = True,
        one_attempt: bool = False,
        timeout: float | None = None,
        keepalive_seconds: float | None = None,
    ) -> Iterator[LogPage]:
        """Yield pages with text, attempt after attempt, until the job has ended. Without `follow`, never wait.

        To resume, pass the last page's `attempt` and `next_offset`. After `timeout` seconds it just stops.
        """
        cursor, deadline, keepalive = LogCursor(attempt, offset), Deadline(timeout), Interval(keepalive_seconds)
        step = Next.READ
        while True:
            if keepalive.due():
                self.keepalive(jobs=[job])
            wait = deadline.poll(keepalive_seconds) if step is Next.AWAIT_TEXT else 0
            page = self.log_page(job, attempt=cursor.attempt, rank=rank, offset=cursor.offset, wait=wait)
            step = cursor.advance(page)
            if page.text:
                yield page
            if step is Next.STOP or deadline.passed or (one_attempt and page.complete):
                return
            if step is not Next.READ and not follow:
                return
            if step is Next.AWAIT_ATTEMPT:
                current = self.job(job)
                if not current.status.ended and current.attempts <= cursor.attempt:
                    self.poll_job(current, after=current.revision, wait=deadline.poll(keepalive_seconds))

    def result_page(
        self, batch: JobRef, offset: int = 0, limit: int | None = None, *, failed: bool = False
    ) -> ResultPage:
        """Return a page of the results of a batch's items, in order. With `failed`, it has only failed items."""
        return self._send(calls.result_page(batch, offset, limit, failed))

    def results(self, batch: JobRef, *, failed: bool = False) -> Iterator[ItemResult]:
        """Yield the result of every item of a batch, or of every failed item, in order, fetching a page at a time."""
        offset: int | None = 0
        while offset is not None:
            page = self.result_page(batch, offset, failed=failed)
            yield from page.items
            offset = page.next

    def _submit(
        self, jobs: list[NewJob], pool: FleetRef | None, reservation: JobRef | None, owner: Owner | None
    ) -> list[Job]:
        """Upload the jobs' files, and send the jobs in as many requests as the controller's limits call for."""
        fields, controller_id = pool_filter(pool)
        if reservation is not None:
            fields["reservation"] = job_id(reservation)
            controller_id = controller_id or job_controller(reservation)
        uploader = self._uploader()
        jobs = [uploader.prepare_job(job) for job in jobs]

        def calls_for(group: list[NewJob]) -> list[Call[JobList]]:
            try:
                request = build(SubmitJobs, jobs=group, request_id=calls.new_request_id(), owner=owner, **fields)
                return [calls.submit(request, controller_id)]
            except TooLargeError:
                if len(group) == 1:
                    raise
                return calls_for(group[: len(group) // 2]) + calls_for(group[len(group) // 2 :])

        starts = range(0, len(jobs), MAX_JOBS_PER_REQUEST)
        accepted: list[Job] = []
        for call in [call for start in starts for call in calls_for(jobs[start : start + MAX_JOBS_PER_REQUEST])]:
            try:
                accepted += self._send(call).jobs
            except WarmfleetError as error:
                if not accepted:
                    raise
                span = f"from job {accepted[0].id} to job {accepted[-1].id}"
                raise type(error)(f"{error} The first {len(accepted)} jobs were accepted, {span}.") from None
        return accepted
