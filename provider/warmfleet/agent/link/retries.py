"""How long the agent waits before it asks the controller again."""

from warmfleet.backoff import Backoff

_AT_FIRST = Backoff(first=0.05, longest=0.5)
_IN_A_LONG_OUTAGE = Backoff(first=0.05, longest=2)
_FAILURES_IN_A_MINUTE = 150


def retry_delay(earlier_failures: int) -> float:
    """Return the seconds to wait. The first retry is immediate, as a kept-alive connection may just have expired."""
    backoff = _AT_FIRST if earlier_failures < _FAILURES_IN_A_MINUTE else _IN_A_LONG_OUTAGE
    return backoff.jittered(earlier_failures)
