"""The loop that the executor's threads share."""

import logging
import threading

from warmfleet.airflow.executor.controller import ControllerLink
from warmfleet.backoff import Backoff
from warmfleet.model.errors import WarmfleetError

_BACKOFF = Backoff(first=0.1, longest=2)

logger = logging.getLogger(__name__)


class SteadyThread(threading.Thread):
    """Repeats `step` until it is stopped. A step that raises is tried again, so an outage only delays."""

    def __init__(self, name: str, link: ControllerLink) -> None:
        super().__init__(name=name, daemon=True)
        self._link = link
        self._woken = threading.Event()
        self._stopping = threading.Event()

    def step(self) -> float:
        """Do what is due, and return how long to sleep unless woken."""
        raise NotImplementedError

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Have the thread end after its current step."""
        self._stopping.set()
        self.wake()

    def run(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                pause = self.step()
            except Exception as error:
                failures += 1
                if self._link.problem != (problem := str(error)):
                    unforeseen = not isinstance(error, WarmfleetError)
                    logger.warning("The Warmfleet executor will try again: %s", problem, exc_info=unforeseen)
                self._link.problem = problem
                self._stopping.wait(_BACKOFF.pause(failures))
            else:
                if failures:
                    failures, self._link.problem = 0, None
                self._woken.wait(pause)
