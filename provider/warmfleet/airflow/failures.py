"""Which errors are worth a retry of the task."""

import contextlib
from collections.abc import Iterator

from airflow.sdk.exceptions import AirflowFailException

from warmfleet.model import errors

_INCURABLE = (
    errors.ApiVersionError,
    errors.AuthenticationError,
    errors.ConflictError,
    errors.ForbiddenError,
    errors.InvalidInputError,
    errors.NotFoundError,
)


class JobFailedError(errors.WarmfleetError):
    """A job ended in any way but success."""

    code = "job_failed"


@contextlib.contextmanager
def without_useless_retries() -> Iterator[None]:
    try:
        yield
    except errors.LimitError:
        raise
    except _INCURABLE as error:
        raise AirflowFailException(str(error)) from None
