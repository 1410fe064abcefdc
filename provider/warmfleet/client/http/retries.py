"""When both clients try a call again.

Every call is safe to repeat: a request that creates something carries an id, and `Call.tries` marks each repeat.
"""

from typing import Any

from tenacity import RetryCallState, retry_if_exception

from warmfleet.backoff import Backoff
from warmfleet.client.deadline import Deadline
from warmfleet.model.errors import UnavailableError, WarmfleetError

DEFAULT_RETRY_SECONDS = 60.0
DEFAULT_REQUEST_TIMEOUT = 30.0
BACKOFF = Backoff(first=0.05, longest=3.0)


class TryFailedError(Exception):
    """One try of a call failed. `error` still lacks the context that only the caller's own `Locator` can add.

    :param stale: the likely cause is a connection, address or token that was kept from an earlier call.
    """

    def __init__(self, error: WarmfleetError, stale: bool = False) -> None:
        self.error = error
        self.stale = stale


class RetryPolicy:
    """The retries of one call.

    An outage is retried with back-off for `seconds` from the first failure, but not past the caller's `deadline`. The
    first stale failure is no outage, and is retried at once even if no time is left.
    """

    def __init__(self, seconds: float, deadline: Deadline | None) -> None:
        self._seconds = seconds
        self._deadline = deadline or Deadline(None)
        self._outage: Deadline | None = None
        self._may_refresh = True
        self._refreshing = False

    def for_tenacity(self) -> dict[str, Any]:
        """Return the arguments for `Retrying` or `AsyncRetrying`, which then raise the last `TryFailedError`."""
        return {"retry": retry_if_exception(self._should_retry), "wait": self._pause, "reraise": True}

    def _should_retry(self, failure: BaseException) -> bool:
        if not isinstance(failure, TryFailedError):
            return False
        self._refreshing = failure.stale and self._may_refresh
        if self._refreshing:
            self._may_refresh = False
            return True
        return isinstance(failure.error, UnavailableError) and self._seconds_left() > 0

    def _pause(self, state: RetryCallState) -> float:
        return 0 if self._refreshing else min(BACKOFF(state), self._seconds_left())

    def _seconds_left(self) -> float:
        self._outage = self._outage or Deadline(self._seconds)
        return min(self._outage.left, self._deadline.left)
