"""A position in a job's log that moves on from attempt to attempt. No I/O."""

from dataclasses import dataclass
from enum import Enum, auto

from warmfleet.model.views import LogPage


class Next(Enum):
    READ = auto()  # more is there already
    AWAIT_TEXT = auto()
    AWAIT_ATTEMPT = auto()  # this attempt is over, and the job is not
    STOP = auto()


@dataclass
class LogCursor:
    attempt: int = 1
    offset: int = 0

    def advance(self, page: LogPage) -> Next:
        self.attempt, self.offset = page.attempt or self.attempt, page.next_offset
        if page.text and page.next_offset < page.size:
            return Next.READ
        if not page.complete:
            return Next.AWAIT_TEXT
        if (page.attempts or 0) > self.attempt:
            self.attempt, self.offset = self.attempt + 1, 0
            return Next.READ
        return Next.STOP if page.job_ended else Next.AWAIT_ATTEMPT
