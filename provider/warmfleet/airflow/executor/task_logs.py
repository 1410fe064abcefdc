"""Reads a task's log from its jobs, for Airflow's log view in the API server."""

import json
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import select

from warmfleet.airflow.cleanup.states import TaskTry
from warmfleet.airflow.compat import Log, create_session
from warmfleet.airflow.deployment.database import deployment_name
from warmfleet.airflow.executor.controller import executor_hook
from warmfleet.client import Client
from warmfleet.home import Home
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.views import Job

# The event in Airflow's audit log under which the executor says what no job can, such as why there is no job.
_AUDIT_EVENT = "warmfleet executor"

_JOBS_PER_PAGE = 1000


def jobs_of(client: Client, task: TaskTry) -> list[Job]:
    """Return the workloads of one try, oldest first. A try has another each time that it resumes or is requeued."""
    filters = {**task._asdict(), "deployment": deployment_name(), "limit": _JOBS_PER_PAGE}
    del filters["try_number"]
    page = client.jobs(**filters)
    jobs = list(page.jobs)
    while page.next is not None:
        page = client.jobs(**filters, before=page.next)
        jobs += page.jobs
    return [job for job in reversed(jobs) if job.workload and job.work and job.work.try_number == task.try_number]


def add_to_task_log(task: TaskTry, message: str) -> None:
    """Store a message in Airflow's audit log, from where `read_task_log` shows it too."""
    # Not through the executor's `log_task_event`, whose records Airflow 3.3 fails to save.
    with create_session(scoped=False) as session:
        session.add(Log(event=_AUDIT_EVENT, extra=message, **task._asdict()))


def read_task_log(ti: Any, try_number: int) -> tuple[list[str], list[str]]:
    """Return the sources of a try's log and the text of each, as Airflow wants them from an executor."""
    task = TaskTry.of(ti)._replace(try_number=try_number)
    sources, texts = [], _audit_records(task)
    try:
        # An embedded controller that has run on this machine is started again, as after a reboot.
        with executor_hook(start_embedded=Home.locate().token.exists()).client as client:
            for job in jobs_of(client, task):
                sources.append(f"Warmfleet job {job.id} on the pool {job.pool!r}")
                texts.append(_text_of(client, job))
    except WarmfleetError as error:
        sources.append(f"Could not read the log from Warmfleet: {error}")
    return sources or ["Warmfleet has no job for this try, or no longer keeps it."], texts


def _text_of(client: Client, job: Job) -> str:
    text = client.logs(job) if job.attempts else ""
    if not job.status.ended:
        text = text[: text.rfind("\n") + 1]  # half a record would be shown as plain text
    elif text and not text.endswith("\n"):
        text += "\n"
    if job.reason and not job.attempts and not job.status.ended:
        return _record(job.submitted_at, "info", f"Job {job.id} has not started. {job.reason}")
    if job.ended_at and job.usage:
        text += _record(job.ended_at, "info", f"Job {job.id} used {job.usage}.")
    if job.ended_at and job.reason and job.reason not in text:
        text += _record(job.ended_at, "error", f"Job {job.id} ended as {job.status}. {job.reason}")
    return text


def _audit_records(task: TaskTry) -> list[str]:
    with create_session(scoped=False) as session:
        rows = session.execute(select(Log.dttm, Log.extra).filter_by(event=_AUDIT_EVENT, **task._asdict()))
        return [_record(at.timestamp(), "error", message) for at, message in rows if at and message]


def _record(at: float, level: str, message: str) -> str:
    timestamp = datetime.fromtimestamp(at, timezone.utc).isoformat()
    return json.dumps({"timestamp": timestamp, "level": level, "event": message, "logger": "warmfleet"}) + "\n"
