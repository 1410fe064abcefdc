"""The bodies of the answers that carry results.

A result is checked once, when its job ends, and is then copied into answers as text. Parsed, a megabyte of JSON can
take thirty in memory, and hold the event loop for a quarter of a second.
"""

from collections.abc import Iterable

from fastapi import Response
from pydantic import BaseModel

from warmfleet.controller.jobs.results import StoredPage
from warmfleet.controller.workflows.views import Views
from warmfleet.model.records import JobRecord

_RESULT = {"result"}
_ITEM_AND_RESULT = {"item", "result"}


def to_json(model: BaseModel) -> bytes:
    return model.__pydantic_serializer__.to_json(model)


def json_response(body: bytes) -> Response:
    return Response(body, media_type="application/json")


def job_body(views: Views, job: JobRecord) -> bytes:
    """Return the JSON of a `Job`, with its result once it has ended."""
    return _with_result(views.job(job), job.result if job.status.ended else None)


def job_list_body(views: Views, jobs: Iterable[JobRecord]) -> bytes:
    """Return the JSON of a `JobList`, with the results."""
    return b'{"jobs":[%b],"next":null}' % b",".join(job_body(views, job) for job in jobs)


def result_page_body(page: StoredPage, lines: Iterable[bytes]) -> bytes:
    """Return the JSON of a `ResultPage`, given the JSON of each of its items."""
    items = b",".join(
        b'%b,"item":%b,"result":%b}'
        % (view.__pydantic_serializer__.to_json(view, exclude=_ITEM_AND_RESULT)[:-1], line, result.encode())
        for (view, result), line in zip(page.items, lines, strict=True)
    )
    return b'{"items":[%b],"next":%b}' % (items, b"null" if page.next is None else b"%d" % page.next)


def _with_result(view: BaseModel, result: str | None) -> bytes:
    if not result:
        return to_json(view)
    fields = view.__pydantic_serializer__.to_json(view, exclude=_RESULT)
    return b'%b,"result":%b}' % (fields[:-1], result.encode())
