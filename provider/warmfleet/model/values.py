"""What the controller and its clients know of stored values. `warmfleet.runtime.values.nodes` describes the format."""

from typing import Any

from pydantic import ValidationError

from warmfleet.model.base import Count, Digest, Report
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.requests import FunctionCall
from warmfleet.runtime.values.nodes import references_in


class ValueReference(Report):
    """Says where in the file store a value is."""

    digest: Digest
    path: str
    bytes: Count
    job: Count | None = None  # the job whose outputs hold it; None for an argument that was uploaded


def stored_values(data: Any) -> list[ValueReference]:
    """Return the references in encoded data."""
    try:
        return [ValueReference.model_validate(each) for each in references_in(data)]
    except ValidationError:
        raise InvalidInputError("A reference to a stored value is damaged. Pass it on as you received it.") from None


def argument_values(call: FunctionCall) -> list[ValueReference]:
    """Return the references among the arguments of a call."""
    return stored_values([*call.args, *call.kwargs.values()]) if call.encoded else []


def expired(job_id: int) -> str:
    """Return the message for a value whose job is gone."""
    return (
        f"The value from job {job_id} has expired: a stored value lasts as long as its job, which the controller keeps "
        "for `retention_days`. Clear the task that made the value, so that it runs again."
    )
