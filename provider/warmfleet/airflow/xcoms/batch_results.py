"""The return value of a batch task, and the reference to the items' results in it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from warmfleet.model.base import Report
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.views import Job


class ResultsReference(Report):
    """Says where a batch's results are. They stay on the controller, and only this reference goes through XCom."""

    batch_id: int
    controller_id: str
    conn_id: str | None = None
    failed_items: bool = False  # it stands for the items that have not succeeded

    @classmethod
    def of(cls, value: object) -> "ResultsReference":
        """Read a reference from a batch task's `results`, or from its whole return value."""
        try:
            return cls.model_validate(value.get("results", value) if isinstance(value, Mapping) else value)
        except ValidationError:
            raise InvalidInputError(
                f"This {type(value).__name__} is no reference to a batch's results. "
                "Pass the `.results` of a PoolBatchOperator that has succeeded."
            ) from None


def batch_summary(job: Job, conn_id: str | None, *, cache: bool = False) -> dict[str, Any]:
    """Return the value of a batch task: the counts, and the reference to the results.

    :param cache: count the reused items even if the cache could not be used
    """
    assert job.batch is not None
    summary = {"succeeded": job.batch.succeeded, "failed": job.batch.failed, "results": _reference(job, conn_id)}
    return {**summary, "cached": job.batch.cached} if cache or job.batch.uses_cache else summary


def failed_items_of(job: Job, conn_id: str | None) -> dict[str, Any]:
    """Return the reference to the items of a batch that have not succeeded."""
    return {**_reference(job, conn_id), "failed_items": True}


def _reference(job: Job, conn_id: str | None) -> dict[str, Any]:
    return {"batch_id": job.id, "controller_id": job.controller_id, "conn_id": conn_id}
