"""How long to pause after a failure. The agent's bundle carries this module, but not tenacity."""

import random
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tenacity import RetryCallState

# Not the module's own generator, which a task may have seeded and a fork would copy.
_random = random.SystemRandom()
_MOST_DOUBLINGS = 32


class Backoff(NamedTuple):  # not a dataclass, whose import would add to the agent's memory
    """A pause of `first` seconds that doubles with each further failure, up to `longest`.

    A loop that retries one call passes this to tenacity as its `wait`. Code that stores a time to come back at, as
    the controller does, asks for `pause`.
    """

    first: float
    longest: float

    def pause(self, failures: int) -> float:
        """Return the seconds to wait after this many failures in a row."""
        if failures < 1:
            return 0
        return min(self.first * (1 << min(failures - 1, _MOST_DOUBLINGS)), self.longest)

    def jittered(self, failures: int) -> float:
        """Return between half of the pause and all of it, so that callers that failed together retry apart."""
        return self.pause(failures) * _random.uniform(0.5, 1)

    def __call__(self, state: "RetryCallState") -> float:
        return self.jittered(state.attempt_number)
