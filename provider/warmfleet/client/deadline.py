"""Deadlines and intervals on the monotonic clock."""

import math
import time

from warmfleet.model.errors import InvalidInputError

# The longest long poll. It is below the 30 or 60 seconds after which proxies drop a quiet request.
POLL_SECONDS = 25.0


class Deadline:
    """The moment at which a wait ends, `seconds` from now. With None, it never comes."""

    def __init__(self, seconds: float | None) -> None:
        if seconds is not None and math.isnan(seconds):
            raise InvalidInputError("A timeout is a number of seconds, or None for no limit.")
        self.seconds = seconds
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float:
        """The seconds until the deadline: 0 once it has passed, and infinity if there is none."""
        return max(0.0, self._end - time.monotonic())

    @property
    def remaining(self) -> float | None:
        """The seconds until the deadline as a `timeout` argument, which is None if there is no deadline."""
        return None if self._end == math.inf else self.left

    @property
    def passed(self) -> bool:
        return not self.left

    def poll(self, at_most: float | None = None) -> float:
        """Return how many seconds the next long poll may take."""
        return min(self.left, POLL_SECONDS, at_most or POLL_SECONDS)


class Interval:
    """A timer for something that a loop does every `seconds`. With None or 0, it is never due."""

    def __init__(self, seconds: float | None, *, at_once: bool = True) -> None:
        self._seconds = seconds or None
        self._next = Deadline(0 if seconds and at_once else self._seconds)

    def due(self) -> bool:
        """Return whether the time has come, and if so start the next interval."""
        if not self._next.passed:
            return False
        self._next = Deadline(self._seconds)
        return True
