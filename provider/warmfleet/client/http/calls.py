"""One function for each route of the controller's API. Each returns a `Call`, which either client can send."""

import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import IO, Any, Literal
from urllib.parse import quote

from pydantic import BaseModel

from warmfleet.client.handles import FleetHandle, JobRef, job_controller, job_id
from warmfleet.client.http.wire import Call, Model, build, encode, with_query
from warmfleet.model import requests, sessions, views, worker_time
from warmfleet.model.base import FleetKind
from warmfleet.model.identity import Owner, Work
from warmfleet.model.limits import MAX_WAIT_SECONDS

LogSource = Literal["replica", "controller", "balancer"]

# For calls whose answer waits on a backend, on traffic or on a large file.
_SLOW_ANSWER_SECONDS = 120
_TAIL_LINES = 20


def new_request_id() -> str:
    """Return the id by which the controller recognises the repeat of a request."""
    return os.urandom(16).hex()


def info() -> Call[views.ControllerInfo]:
    return Call("GET", "/v1/controller", views.ControllerInfo.model_validate_json)


def metrics() -> Call[str]:
    return Call("GET", "/metrics", bytes.decode)


def changes(after: int | None, wait: float) -> Call[views.Changes]:
    return _long_poll("/v1/changes", views.Changes, None, wait, after=after)


def keepalive(fleet_ids: Sequence[str], job_ids: Sequence[int]) -> Call[None]:
    return Call("POST", "/v1/keepalive", _ignore_body, _body(requests.KeepAlive, fleet_ids=fleet_ids, job_ids=job_ids))


def owners(deployment: str | None) -> Call[list[Owner]]:
    return Call("GET", with_query("/v1/owners", deployment=deployment), _list_of(Owner))


def end_owner(owner: Owner, reason: str | None) -> Call[None]:
    return Call("POST", "/v1/owners/end", _ignore_body, _body(requests.EndOwner, owner=owner, reason=reason))


def usage(**query: Any) -> Call[worker_time.UsageReport]:
    body = _body(worker_time.UsageQuery, **query)
    return Call(
        "POST", "/v1/usage/search", worker_time.UsageReport.model_validate_json, body, wait=_SLOW_ANSWER_SECONDS
    )


def refresh_requirements() -> Call[views.Refreshed]:
    return Call("POST", "/v1/requirements/refresh", views.Refreshed.model_validate_json)


def has_file(digest: str) -> Call[None]:
    return Call("HEAD", _file_path(digest), _ignore_body, wait=_SLOW_ANSWER_SECONDS)


def put_file(digest: str, source: IO[bytes]) -> Call[None]:
    return Call("PUT", _file_path(digest), _ignore_body, wait=_SLOW_ANSWER_SECONDS, upload=source)


def get_file(digest: str, sink: IO[bytes]) -> Call[None]:
    return Call("GET", _file_path(digest), _ignore_body, download=sink)


def apply(request: requests.ApplyFleet, controller_id: str | None) -> Call[views.Applied]:
    parse = views.Applied.model_validate_json
    return Call("POST", "/v1/fleets", parse, encode(request), controller_id, _SLOW_ANSWER_SECONDS)


def fleets(name: str | None, pattern: str | None, kind: FleetKind | None) -> Call[list[views.Fleet]]:
    return Call("GET", with_query("/v1/fleets", name=name, pattern=pattern, kind=kind), _list_of(views.Fleet))


def fleet(handle: FleetHandle, after: int | None = None, wait: float = 0) -> Call[views.Fleet]:
    return _long_poll(_fleet_path(handle), views.Fleet, handle.controller_id, wait, after=after)


def last_known_fleet(handle: FleetHandle) -> Call[views.Fleet]:
    return _long_poll(_fleet_path(handle), views.Fleet, handle.controller_id, 0, removed=True)


def removed_fleets(**filters: Any) -> Call[list[views.Fleet]]:
    query = build(requests.RemovedFleetQuery, **filters).model_dump(exclude_defaults=True)
    return Call("GET", with_query("/v1/removed-fleets", **query), _list_of(views.Fleet))


def change_fleet(handle: FleetHandle, verb: str, request: BaseModel | None, answer: type[Model]) -> Call[Model]:
    """Return the call for an action on a fleet, such as `resize` or `down`."""
    path, body = f"{_fleet_path(handle)}/{verb}", encode(request) if request else None
    return Call("POST", path, answer.model_validate_json, body, handle.controller_id, _SLOW_ANSWER_SECONDS)


def fleet_records(handle: FleetHandle, noun: str, record: type[Model], **query: Any) -> Call[list[Model]]:
    """Return the call for one of a fleet's lists, such as `versions` or `events`."""
    path = with_query(f"{_fleet_path(handle)}/{noun}", **query)
    return Call("GET", path, _list_of(record), None, handle.controller_id)


def fleet_log_page(handle: FleetHandle, wait: float, **query: Any) -> Call[views.LogPage]:
    return _long_poll(f"{_fleet_path(handle)}/logs", views.LogPage, handle.controller_id, wait, **query)


def fleet_log_tail(fleet: views.Fleet, replica: int | None) -> Call[views.LogPage]:
    """Return the call for the last lines of a replica's log or, with None, of the controller's log for the fleet."""
    source = "controller" if replica is None else "replica"
    return fleet_log_page(FleetHandle.of(fleet), 0, source=source, replica=replica, tail=_TAIL_LINES)


def submit(request: requests.SubmitJobs, controller_id: str | None) -> Call[views.JobList]:
    has_sources = any(job.spec.workdir or job.spec.file_mounts or job.batch for job in request.jobs)
    return Call(
        "POST",
        "/v1/jobs",
        views.JobList.model_validate_json,
        encode(request),
        controller_id,
        _SLOW_ANSWER_SECONDS if has_sources else 0,
        lambda: submit(request.model_copy(update={"repeat": True}), controller_id),
    )


def search_jobs(controller_id: str | None, **filters: Any) -> Call[views.JobList]:
    """Return the call for a page of jobs. It is a POST only if the filters cannot go into a query string."""
    search = build(requests.SearchJobs, **filters)
    parse = views.JobList.model_validate_json
    if search.dag_ids is None and search.unowned:
        path = with_query("/v1/jobs", **search.model_dump(exclude_defaults=True))
        return Call("GET", path, parse, None, controller_id)
    return Call("POST", "/v1/jobs/search", parse, encode(search), controller_id)


def wait_jobs(ids: Sequence[int], wait: float, only_ended: bool, controller_id: str | None) -> Call[views.JobList]:
    wait = min(wait, MAX_WAIT_SECONDS)
    body = _body(requests.WaitJobs, ids=ids, wait=wait, only_ended=only_ended)
    again = functools.partial(wait_jobs, ids, 0, only_ended, controller_id)
    return Call("POST", "/v1/jobs/wait", views.JobList.model_validate_json, body, controller_id, wait, again)


def cancel_jobs(controller_id: str | None, **filters: Any) -> Call[views.Cancelled]:
    body = _body(requests.CancelJobs, **filters)
    return Call("POST", "/v1/jobs/cancel", views.Cancelled.model_validate_json, body, controller_id)


def job(job: JobRef, after: int | None = None, wait: float = 0) -> Call[views.Job]:
    """Return the call for a job. It waits for a revision above `after` or, without `after`, for the job's end."""
    return _long_poll(_job_path(job), views.Job, job_controller(job), wait, after=after)


def job_definition(job: JobRef) -> Call[views.JobDefinition]:
    path = f"{_job_path(job)}/definition"
    return Call("GET", path, views.JobDefinition.model_validate_json, None, job_controller(job))


def watch_job(job: JobRef, work: Work | None) -> Call[views.Job]:
    body = _body(requests.WatchJob, work=work)
    return Call("POST", f"{_job_path(job)}/watch", views.Job.model_validate_json, body, job_controller(job))


def cancel(job: JobRef, reason: str | None, epoch: int | None, work: Work | None) -> Call[views.Job]:
    body = _body(requests.CancelJob, reason=reason, epoch=epoch, work=work)
    return Call("POST", f"{_job_path(job)}/cancel", views.Job.model_validate_json, body, job_controller(job))


def log_page(job: JobRef, wait: float, **query: Any) -> Call[views.LogPage]:
    return _long_poll(f"{_job_path(job)}/logs", views.LogPage, job_controller(job), wait, **query)


def job_log_tail(job: JobRef) -> Call[views.LogPage]:
    return log_page(job, 0, tail=_TAIL_LINES)


def outputs(job: JobRef, sink: IO[bytes], path: str = "") -> Call[None]:
    """Return the call for a tar archive of a job's outputs, or of only one path in them."""
    address = with_query(f"{_job_path(job)}/outputs", path=path or None)
    return Call("GET", address, _ignore_body, None, job_controller(job), _SLOW_ANSWER_SECONDS, download=sink)


def result_page(job: JobRef, offset: int, limit: int | None, failed: bool = False) -> Call[views.ResultPage]:
    path = with_query(f"{_job_path(job)}/results", offset=offset, limit=limit, failed="true" if failed else None)
    return Call("GET", path, views.ResultPage.model_validate_json, None, job_controller(job))


def open_session(request: sessions.OpenSession, controller_id: str | None) -> Call[sessions.Session]:
    return Call("POST", "/v1/sessions", sessions.Session.model_validate_json, encode(request), controller_id)


def exchange_session(
    session: sessions.Session, state: sessions.CallerState | None, after: int, wait: float
) -> Call[sessions.CommandState]:
    path = f"/v1/sessions/{quote(session.id, safe='')}/exchange"
    body = _body(sessions.ExchangeSession, state=state, after=after, wait=wait)
    return Call("POST", path, sessions.CommandState.model_validate_json, body, session.controller_id, wait)


def close_session(session: sessions.Session) -> Call[None]:
    return Call("POST", f"/v1/sessions/{quote(session.id, safe='')}/close", _ignore_body, None, session.controller_id)


def _long_poll(path: str, answer: type[Model], controller_id: str | None, wait: float, **query: Any) -> Call[Model]:
    """Return a GET that the controller holds for up to `wait` seconds while it has nothing new."""
    wait = round(min(wait, MAX_WAIT_SECONDS), 3)
    # A repeat does not wait all over again, which would overrun the caller's timeout.
    again = functools.partial(_long_poll, path, answer, controller_id, 0, **query)
    address = with_query(path, wait=wait or None, **query)
    return Call("GET", address, answer.model_validate_json, None, controller_id, wait, again)


def _fleet_path(handle: FleetHandle) -> str:
    return f"/v1/fleets/{quote(handle.id, safe='')}"


def _job_path(job: JobRef) -> str:
    return f"/v1/jobs/{job_id(job)}"


def _file_path(digest: str) -> str:
    return f"/v1/files/{quote(digest, safe='')}"


def _body(request: type[BaseModel], **fields: Any) -> bytes:
    return encode(build(request, **fields))


def _list_of(record: type[Model]) -> Callable[[bytes], list[Model]]:
    return lambda body: [record.model_validate(item) for item in json.loads(body)]


def _ignore_body(body: bytes) -> None:
    return None
