"""What every operator and sensor shares: reaching the controller, and waiting first on the worker, then deferred."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar, NoReturn

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowTaskTimeout

from warmfleet.airflow import config
from warmfleet.airflow.failures import JobFailedError, without_useless_retries
from warmfleet.airflow.hook import WarmfleetHook
from warmfleet.airflow.job_log import JobLog, readable
from warmfleet.airflow.log_bookmark import Bookmark, remove_bookmark
from warmfleet.airflow.progress import KEEPALIVE_SECONDS, Progress
from warmfleet.airflow.triggers import FleetTrigger, JobTrigger, WarmfleetTrigger
from warmfleet.airflow.ui.links import JobLink
from warmfleet.airflow.waits import FleetWait, JobWait, Wait
from warmfleet.client import Client, FleetHandle, describe_wait
from warmfleet.client.pacing import Deadline
from warmfleet.model.errors import UnavailableError, WaitTimeoutError, WarmfleetError, error_from_code
from warmfleet.model.limits import KIB
from warmfleet.model.views import Job

# A trigger keeps its own deadline. Airflow's comes this much later, in case no triggerer runs.
_BACKSTOP_SECONDS = 60
_FIRST_POLL_SECONDS = 0.5
_LOG_POLL_SECONDS = 2.0
_BATCH_POLL_SECONDS = 1.0
_PAGE_BYTES = 256 * KIB
_TAIL_LINES = 10
_TAIL_CHARACTERS = 4000


class WarmfleetOperator(BaseOperator):
    """A subclass implements `start`. If that waits, the task's value comes from `fleet_reached` or `job_reached`.

    :param conn_id: the connection; by default that of the handle given, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the worker; by default `[warmfleet] deferrable`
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
        raise NotImplementedError

    def fleet_reached(self, context: Context, wait: FleetWait, fleet: FleetHandle | None) -> Any:
        """`fleet` is None if the goal was for it to be gone."""
        return None

    def job_reached(self, context: Context, job: Job) -> Any:
        return None

    def execute(self, context: Context) -> Any:
        with without_useless_retries():
            return self.start(context)

    def connect(self, target: object = None) -> Client:
        """Choose the controller, once the arguments are rendered. A handle knows its own."""
        handle = target if isinstance(target, Mapping) else {}
        self._hook = WarmfleetHook(self.conn_id or handle.get("conn_id"))
        return self._hook.client.pinned(handle.get("controller_id"))

    @property
    def hook(self) -> WarmfleetHook:
        if self._hook is None:
            self._hook = WarmfleetHook(self.conn_id)
        return self._hook

    def write(self, text: str) -> None:
        self.log.info("%s", text)

    def deadline(self, timeout: float | timedelta | None = None) -> float | None:
        """When a wait must end. Airflow does not enforce `execution_timeout` on a deferred task."""
        limits = [as_seconds(limit) for limit in (timeout, self.execution_timeout) if limit is not None]
        return time.time() + min(limits) if limits else None

    def wait_for_fleet(self, context: Context, wait: FleetWait) -> Any:
        try:
            fleet = self._follow_fleet(wait, self._time_on_worker(wait))
        except (WaitTimeoutError, UnavailableError):
            if not self._can_defer(wait):
                raise
            self._defer(FleetTrigger, wait, "resume_fleet")
        return self.fleet_reached(context, wait, fleet)

    def resume_fleet(self, context: Context, event: dict[str, Any]) -> Any:
        with without_useless_retries():
            wait = FleetWait.model_validate(event["wait"])
            self._hook = WarmfleetHook(wait.conn_id)
            _raise_error(event)
            return self.fleet_reached(context, wait, FleetHandle.of(event["fleet"]) if "fleet" in event else None)

    def wait_for_job(self, context: Context, job: Job, wait: JobWait) -> Any:
        log, limit = self._job_log(wait), self._time_on_worker(wait)
        if wait.goal == "ended" and not job.status.ended:
            job = self.hook.client.pinned(wait.controller_id).poll_job(job, wait=limit.poll(_FIRST_POLL_SECONDS))
        if not wait.reached(job):
            JobLink().show(context, wait.conn_id, job.id)
        job = self._follow_job(job, wait, log, limit)
        if not wait.reached(job):
            if not self._can_defer(wait):
                self.job_overdue(wait, wait.overdue(job))
            if log:
                Bookmark(context["ti"], job.id).place(log.position)
            self._defer(self.job_trigger_class, wait.model_copy(update={"log": log and log.position}), "resume_job")
        return self.job_reached(context, job)

    def resume_job(self, context: Context, event: dict[str, Any]) -> Any:
        with without_useless_retries():
            wait = JobWait.model_validate(event["wait"])
            self._hook = WarmfleetHook(wait.conn_id)
            if wait.log:
                remove_bookmark(context["ti"])
            if not (overdue := event.get("error") == WaitTimeoutError.code):
                _raise_error(event)
            self._copy_rest(wait, self._job_log(wait))
            if overdue:
                self.job_overdue(wait, event["message"])
            return self.job_reached(context, self.hook.client.pinned(wait.controller_id).job(wait.job_id))

    def job_overdue(self, wait: JobWait, message: str) -> NoReturn:
        raise WaitTimeoutError(message + self.log_tail(wait.job_id))

    def job_failure(self, job: Job) -> BaseException:
        message = describe_wait(job)
        if job.exit_code and str(job.exit_code) not in (job.reason or "") and not job.signal:
            message += f" Its exit code is {job.exit_code}."
        message += self.log_tail(job.id)
        return AirflowTaskTimeout(message) if job.timed_out and self.execution_timeout else JobFailedError(message)

    def log_tail(self, job_id: int) -> str:
        try:
            text = self.hook.client.log_page(job_id, tail=_TAIL_LINES).text
        except WarmfleetError:
            return ""
        text = "\n".join(readable(line) for line in text.rstrip().split("\n"))[-_TAIL_CHARACTERS:]
        return f"\nThe log ends with:\n{text}" if text else ""

    def _job_log(self, wait: JobWait) -> JobLog | None:
        return JobLog(wait.job_id, wait.log, config.number("max_task_log_mb"), self.write) if wait.log else None

    def _copy_rest(self, wait: JobWait, log: JobLog | None) -> None:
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

    def _follow_fleet(self, wait: FleetWait, limit: Deadline) -> FleetHandle | None:
        client, target = self.hook.client, wait.fleets[0]
        while isinstance(target, str):
            revision = client.changes().revision
            if found := client.find(target, kind=wait.kind):
                target = FleetHandle.of(found).to_json()
            elif limit.passed:
                raise wait.never_appeared()
            else:
                client.changes(revision, limit.poll())
                time.sleep(min(limit.left, _FIRST_POLL_SECONDS))  # on a busy controller, something always changes
        try:
            if wait.goal == "gone":
                for each in wait.fleets:
                    client.wait_gone(each, limit.remaining)
                return None
            if wait.goal == "registered":
                return FleetHandle.of(client.wait_registered(target, limit.remaining))
            progress = Progress(self.write)
            fleet = client.wait_ready(target, limit.remaining, on_change=progress, keepalive_seconds=KEEPALIVE_SECONDS)
        except WaitTimeoutError as error:
            raise wait.overdue(error) from None
        return FleetHandle.of(fleet)

    def _follow_job(self, job: Job, wait: JobWait, log: JobLog | None, limit: Deadline) -> Job:
        client = self.hook.client.pinned(wait.controller_id)
        progress, keepalive = self.job_trigger_class.progress_class(self.write), Deadline(KEEPALIVE_SECONDS)
        while not wait.reached(job):
            progress(job)
            if limit.passed:
                return job
            if keepalive.passed:
                client.keepalive(jobs=[job])
                keepalive = Deadline(KEEPALIVE_SECONDS)
            if job.batch:  # it changes with every item
                job = client.poll_job(job, wait=limit.poll(_BATCH_POLL_SECONDS))
                continue
            quiet = KEEPALIVE_SECONDS
            if log and not log.capped:
                page = client.log_page(
                    job, attempt=log.attempt, offset=log.offset, limit=_PAGE_BYTES, wait=limit.poll(_LOG_POLL_SECONDS)
                )
                quiet = 0 if log.feed(page) or not page.complete else quiet
            job = client.poll_job(job, after=job.revision, wait=min(quiet, limit.left))
        self._copy_rest(wait, log)
        return job


def as_seconds(limit: float | timedelta) -> float:
    return limit.total_seconds() if isinstance(limit, timedelta) else config.parse_number(limit, "A time limit")


def _refuse_resources(arguments: dict[str, Any]) -> None:
    if arguments.get("resources"):
        raise TypeError(
            "`resources` is Airflow's own argument, and Warmfleet never sees it. "
            "Use `job_resources` for a job, or `resources` in the spec."
        )


def _raise_error(event: dict[str, Any]) -> None:
    if "error" in event:
        raise error_from_code(event["error"], event["message"])
