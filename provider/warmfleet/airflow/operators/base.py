"""The base of every operator and sensor: how it reaches the controller, and how it waits.

A wait starts on the worker, so that a short one never defers. After `[warmfleet] worker_wait_seconds` the task defers
to a trigger, which goes on with the same wait. The task then resumes in a new process, with only the trigger's event.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar, NoReturn

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowTaskTimeout

from warmfleet.airflow import config
from warmfleet.airflow.failures import JobFailedError, without_useless_retries
from warmfleet.airflow.hook import WarmfleetHook
from warmfleet.airflow.logs.checkpoint import LogCheckpoint
from warmfleet.airflow.logs.job_log import JobLog, readable_tail
from warmfleet.airflow.triggers import FleetTrigger, JobTrigger, WarmfleetTrigger
from warmfleet.airflow.ui.links import JobLink
from warmfleet.airflow.waits import KEEPALIVE_SECONDS, FleetWait, JobWait, Wait
from warmfleet.client import Client, FleetHandle, describe_wait
from warmfleet.client.deadline import Deadline, Interval
from warmfleet.client.waiting.readiness import log_section
from warmfleet.client.waiting.waiters import JobWaiter, WaitState
from warmfleet.model.errors import FleetFailedError, UnavailableError, WaitTimeoutError, WarmfleetError, error_from_code
from warmfleet.model.limits import KIB
from warmfleet.model.views import Fleet, Job

# A trigger keeps its own deadline. Airflow's timeout of the deferral comes this much later, in case no triggerer runs.
_BACKSTOP_SECONDS = 60
_FIRST_POLL_SECONDS = 0.5
_LOG_POLL_SECONDS = 2.0
_BATCH_POLL_SECONDS = 1.0
_PAGE_BYTES = 256 * KIB
_TAIL_LINES = 10
_TAIL_CHARACTERS = 4000


class WarmfleetOperator(BaseOperator):
    """The base of the operators and sensors.

    A subclass implements `start`. If that ends in `wait_for_fleet` or `wait_for_job`, the task's value comes from
    `fleet_reached` or `job_reached`, whether or not the task has deferred.

    :param conn_id: the connection; by default that of the handle given, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """

    template_fields: Sequence[str] = ("conn_id",)
    ui_color = "#ffe3c2"
    job_trigger_class: ClassVar[type[JobTrigger]] = JobTrigger

    def __init__(self, *, conn_id: str | None = None, deferrable: bool | None = None, **kwargs: Any) -> None:
        _refuse_resources(kwargs)
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.deferrable = config.flag("deferrable") if deferrable is None else deferrable
        self._hook: WarmfleetHook | None = None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        _refuse_resources(kwargs)
        return super().partial(**kwargs)

    def start(self, context: Context) -> Any:
        """Do the task's work, and return its value."""
        raise NotImplementedError

    def fleet_reached(self, context: Context, wait: FleetWait, fleet: FleetHandle | None) -> Any:
        """Return the task's value once a wait for a fleet is over. `fleet` is None if it was to be gone."""
        return None

    def fleet_missed(self, wait: FleetWait) -> None:
        """Explain in the task's log why a fleet has failed or has run out of time. The task then fails."""

    def job_reached(self, context: Context, job: Job) -> Any:
        """Return the task's value once a wait for a job is over. The job may have failed."""
        return None

    def execute(self, context: Context) -> Any:
        with without_useless_retries():
            return self.start(context)

    def connect(self, target: object = None) -> Client:
        """Choose the connection, and return a client. If `target` is a handle, the client insists on its controller.

        Call this only once the arguments have been rendered.
        """
        handle = target if isinstance(target, Mapping) else {}
        self._hook = WarmfleetHook(self.conn_id or handle.get("conn_id"))
        return self._hook.client.pinned(handle.get("controller_id"))

    @property
    def hook(self) -> WarmfleetHook:
        if self._hook is None:
            self._hook = WarmfleetHook(self.conn_id)
        return self._hook

    def write(self, text: str) -> None:
        """Write a record to the task's log."""
        self.log.info("%s", text)

    def deadline(self, timeout: float | timedelta | None = None) -> float | None:
        """Return when a wait must end, in seconds since the epoch, or None if it has no limit.

        The limit includes `execution_timeout`, which Airflow does not enforce on a deferred task.
        """
        limits = [as_seconds(limit) for limit in (timeout, self.execution_timeout) if limit is not None]
        return time.time() + min(limits) if limits else None

    def wait_for_fleet(self, context: Context, wait: FleetWait) -> Any:
        """Wait for a fleet, first on the worker and then deferred, and return the task's value."""
        with self._explaining_misses(wait):
            try:
                fleet = self._follow_fleets(wait, self._time_on_worker(wait))
            except (WaitTimeoutError, UnavailableError):
                if not self._can_defer(wait):
                    raise
                self._defer(FleetTrigger, wait, "resume_fleet")
        return self.fleet_reached(context, wait, None if fleet is None else FleetHandle.of(fleet))

    def resume_fleet(self, context: Context, event: dict[str, Any]) -> Any:
        """Finish the task after a `FleetTrigger` has fired. Airflow stores this method's name."""
        with without_useless_retries():
            wait = FleetWait.model_validate(event["wait"])
            self._hook = WarmfleetHook(wait.conn_id)
            with self._explaining_misses(wait):
                _raise_error(event)
            return self.fleet_reached(context, wait, FleetHandle.of(event["fleet"]) if "fleet" in event else None)

    def wait_for_job(self, context: Context, job: Job, wait: JobWait) -> Any:
        """Wait for a job and copy its log, first on the worker and then deferred, and return the task's value."""
        log, waiter = self._job_log(wait), wait.waiter(self._time_on_worker(wait))
        if wait.goal == "ended" and not job.status.ended:
            # A short job ends within this one poll, and so needs no link before the task ends.
            client = self.hook.client.pinned(wait.controller_id)
            job = client.poll_job(job, wait=waiter.deadline.poll(_FIRST_POLL_SECONDS))
        if not waiter.reached(job):
            JobLink().show(context, wait.conn_id, job.id)
        job = self._follow_job(job, waiter, log)
        if not waiter.reached(job):
            if not self._can_defer(wait):
                self.job_overdue(wait, str(waiter.timeout_error(job)))
            if log:
                LogCheckpoint(context["ti"], job.id).create(log.position)
            self._defer(self.job_trigger_class, wait.model_copy(update={"log": log and log.position}), "resume_job")
        self._copy_rest(wait, log)
        return self.job_reached(context, job)

    def resume_job(self, context: Context, event: dict[str, Any]) -> Any:
        """Finish the task after a `JobTrigger` has fired. Airflow stores this method's name."""
        with without_useless_retries():
            wait = JobWait.model_validate(event["wait"])
            self._hook = WarmfleetHook(wait.conn_id)
            if wait.log:
                LogCheckpoint(context["ti"], wait.job_id).remove()
            if not (overdue := event.get("error") == WaitTimeoutError.code):
                _raise_error(event)
            self._copy_rest(wait, self._job_log(wait))
            if overdue:
                self.job_overdue(wait, event["message"])
            return self.job_reached(context, self.hook.client.pinned(wait.controller_id).job(wait.job_id))

    def job_overdue(self, wait: JobWait, message: str) -> NoReturn:
        """Fail the task because its time limit has passed before the job reached its goal."""
        raise WaitTimeoutError(message + self.log_tail(wait.job_id))

    def job_failure(self, job: Job) -> BaseException:
        """Return the error to raise for a job that has ended without succeeding."""
        message = describe_wait(job)
        if job.exit_code and str(job.exit_code) not in (job.reason or "") and not job.signal:
            message += f" Its exit code is {job.exit_code}."
        message += self.log_tail(job.id)
        return AirflowTaskTimeout(message) if job.timed_out and self.execution_timeout else JobFailedError(message)

    def log_tail(self, job_id: int) -> str:
        """Return the end of a job's log as a paragraph for an error message, or nothing if it cannot be read."""
        try:
            text = self.hook.client.log_page(job_id, tail=_TAIL_LINES).text
        except WarmfleetError:
            return ""
        return log_section(readable_tail(text, _TAIL_CHARACTERS))

    @contextlib.contextmanager
    def _explaining_misses(self, wait: FleetWait) -> Iterator[None]:
        try:
            yield
        except (FleetFailedError, WaitTimeoutError):
            self.fleet_missed(wait)
            raise

    def _job_log(self, wait: JobWait) -> JobLog | None:
        return JobLog(wait.job_id, wait.log, config.number("max_task_log_mb"), self.write) if wait.log else None

    def _copy_rest(self, wait: JobWait, log: JobLog | None) -> None:
        """Copy whatever the job's log holds beyond what has been copied."""
        if log is None:
            return
        client, more = self.hook.client.pinned(wait.controller_id), not log.capped
        while more:
            more = log.feed(client.log_page(wait.job_id, attempt=log.attempt, offset=log.offset, limit=_PAGE_BYTES))
        log.close()

    def _can_defer(self, wait: Wait) -> bool:
        return self.deferrable and wait.seconds_left != 0

    def _time_on_worker(self, wait: Wait) -> Deadline:
        limits = [config.number("worker_wait_seconds") if self.deferrable else None, wait.seconds_left]
        return Deadline(min((limit for limit in limits if limit is not None), default=None))

    def _defer(self, trigger_class: type[WarmfleetTrigger[Any]], wait: Wait, method_name: str) -> NoReturn:
        timeout = None if wait.seconds_left is None else timedelta(seconds=wait.seconds_left + _BACKSTOP_SECONDS)
        self.defer(trigger=trigger_class(wait.model_dump(mode="json")), method_name=method_name, timeout=timeout)

    def _follow_fleets(self, wait: FleetWait, limit: Deadline) -> Fleet | None:
        """Wait on the worker until `limit`. Return the fleet that reached its goal, or None if the fleets are gone."""
        client, fleet = self.hook.client, None
        for each in wait.fleets:
            target = (
                wait.require_found(client.wait_found(each, limit.remaining, kind=wait.kind))
                if isinstance(each, str)
                else each
            )
            # This first read rides out an outage whatever the limit, and a fleet that it misses is not worth a retry.
            current = client.find(target) if wait.goal == "gone" else client.status(target)
            waiter = wait.waiter(target, limit, self.write)
            fleet = current and client.wait_for(waiter, current=current, keepalive_seconds=wait.keepalive_seconds)
        return fleet

    def _follow_job(self, job: Job, waiter: JobWaiter, log: JobLog | None) -> Job:
        """Drive the waiter on the worker, copying the log in between, and return the job as it was last read."""
        client, limit = self.hook.client.pinned(job.controller_id), waiter.deadline
        progress = self.job_trigger_class.progress_class(self.write)
        keepalive = Interval(KEEPALIVE_SECONDS, at_once=False)
        while (state := waiter.observe(job)) is not WaitState.REACHED:
            progress(job)  # also without a new revision, for a place in the queue changes without one
            if state is WaitState.OVERDUE:
                break
            if keepalive.due():
                client.keepalive(jobs=[job])
            if job.batch:  # its revision changes with every item, so it is polled at intervals instead
                job = client.poll_job(job, wait=limit.poll(_BATCH_POLL_SECONDS))
                continue
            # The long poll goes to the log while more of that can come, and otherwise to the job.
            poll_seconds = KEEPALIVE_SECONDS
            if log and not log.capped:
                page = client.log_page(
                    job, attempt=log.attempt, offset=log.offset, limit=_PAGE_BYTES, wait=limit.poll(_LOG_POLL_SECONDS)
                )
                if log.feed(page) or not page.complete:
                    poll_seconds = 0
            job = client.poll_job(job, after=job.revision, wait=min(poll_seconds, limit.left))
        return job


def as_seconds(limit: float | timedelta) -> float:
    """Return a time limit in seconds. It may be a timedelta, a number, or the digits that a template rendered."""
    return limit.total_seconds() if isinstance(limit, timedelta) else config.require_number(limit, "A time limit")


def _refuse_resources(arguments: dict[str, Any]) -> None:
    if arguments.get("resources"):
        raise TypeError(
            "`resources` is Airflow's own argument, and Warmfleet never sees it. "
            "Use `job_resources` for a job, or `resources` in the spec."
        )


def _raise_error(event: dict[str, Any]) -> None:
    """Raise the error that a trigger's event reports, if it reports one."""
    if "error" in event:
        raise error_from_code(event["error"], event["message"])
