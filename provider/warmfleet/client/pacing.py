"""How long to go on waiting, and how long to pause between tries."""

import math
import random
import time

from warmfleet.model.errors import InvalidInputError

DEFAULT_RETRY_SECONDS = 60.0
DEFAULT_REQUEST_TIMEOUT = 30.0
# Below the 30 or 60 seconds after which proxies drop a quiet request.
POLL_SECONDS = 25.0

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 3.0
# Not the module's own generator, which a task may have seeded and a fork would copy.
_random = random.SystemRandom()


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        if seconds is not None and math.isnan(seconds):
            raise InvalidInputError("A timeout is a number of seconds, or None for no limit.")
        self.seconds = seconds
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def remaining(self) -> float | None:
        """`left`, as a timeout."""
        return None if self._end == math.inf else self.left

    @property
    def passed(self) -> bool:
        return not self.left

    def poll(self, at_most: float | None = None) -> float:
        """How long the next long poll may take."""
        return min(self.left, POLL_SECONDS, at_most or POLL_SECONDS)


class Backoff:
    """Made at the first failure of a call, from which `seconds` count."""

    def __init__(self, seconds: float | None, deadline: Deadline | None = None) -> None:
        self._limits = [Deadline(seconds), *([deadline] if deadline else [])]
        self._ceiling = _FIRST_PAUSE_SECONDS

    def pause(self) -> float | None:
        """The seconds until the next try, or None to give up."""
        left = min(limit.left for limit in self._limits)
        if not left:
            return None
        pause = _random.uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(self._ceiling * 2, _LONGEST_PAUSE_SECONDS)
        return min(pause, left)
