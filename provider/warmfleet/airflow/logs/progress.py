"""The progress lines of a waiting task, which are the same on its worker and in a trigger."""

import time
from collections.abc import Callable

from warmfleet.client import describe_wait
from warmfleet.model.views import Fleet, Job

# Within one status, lines are at least this far apart, since a place in a long queue changes all the time.
_QUIET_SECONDS = 30.0


class ProgressLog:
    """Takes each new view of a job or fleet, and writes a line if the view tells something new."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self.write = write
        self._stage: object = None
        self._line = ""
        self._written_at = 0.0
        self._platforms: set[str] = set()

    def __call__(self, subject: Job | Fleet) -> None:
        if isinstance(subject, Fleet):
            self._write_packages(subject)
        line = describe_wait(subject)
        stage = (subject.id, subject.status, subject.attempts) if isinstance(subject, Job) else line
        if stage != self._stage or (line != self._line and time.monotonic() - self._written_at > _QUIET_SECONDS):
            self.write(line)
            self._stage, self._line, self._written_at = stage, line, time.monotonic()

    def _write_packages(self, fleet: Fleet) -> None:
        for platform, packages in fleet.packages.items():
            if platform not in self._platforms:
                self._platforms.add(platform)
                self.write(f"Requirements for {platform}: {', '.join(packages) or 'none'}")
