"""Decides which errors are worth a retry of the task."""

import contextlib
from collections.abc import Iterator

from airflow.sdk.exceptions import AirflowFailException

from warmfleet.model import errors

_PERMANENT = (
    errors.ApiVersionError,
    errors.AuthenticationError,
    errors.ConflictError,
    errors.ForbiddenError,
    errors.InvalidInputError,
    errors.NotFoundError,
    errors.RequirementsError,
)


class JobFailedError(errors.WarmfleetError):
    """A job has ended without succeeding."""

    code = "job_failed"


@contextlib.contextmanager
def without_useless_retries() -> Iterator[None]:
    """Fail the task for good on an error that a retry would only meet again. A limit that was reached may clear."""
    try:
        yield
    except errors.LimitError:
        raise
    except _PERMANENT as error:
        raise AirflowFailException(str(error)) from None
