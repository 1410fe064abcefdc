"""How many jobs a worker may hold, judged by how long their like have taken."""

# The work that a lane holds. It must outlast the agent's pause between reports, and the exchange that brings more.
RUN_SECONDS = 0.25
# A held job that has not started after this long is given back, which bounds the cost of a wrong guess.
HOLD_SECONDS = 0.4
MAX_RUN = 1000
_SMOOTHING = 8


class Pace:
    """The recent length of the jobs that share one definition."""

    __slots__ = ("_measured", "_seconds")

    def __init__(self) -> None:
        self._seconds = 0.0
        self._measured = 0

    def note(self, seconds: float) -> None:
        self._measured += 1
        # The mean covers a whole run, since among very short jobs the few that wait for a CPU take most of the time.
        self._seconds += (seconds - self._seconds) / min(self._measured, max(self.run_length(), _SMOOTHING))

    def run_length(self, rivals: int = 0) -> int:
        """Return how many jobs a lane may have, with the one that runs. `rivals` are DAG runs that wait for a turn.

        It is never more than have been measured, so a few quick jobs at the start prove little.
        """
        fitting = RUN_SECONDS / max(rivals, 1) / max(self._seconds, RUN_SECONDS / MAX_RUN)
        return max(1, min(int(fitting), self._measured))
