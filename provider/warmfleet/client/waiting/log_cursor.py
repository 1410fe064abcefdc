"""Follow a job's log from attempt to attempt, without I/O."""

from dataclasses import dataclass
from enum import Enum, auto

from warmfleet.model.views import LogPage


class Next(Enum):
    """What the reader of a log does after a page."""

    READ = auto()  # more is there already
    AWAIT_TEXT = auto()
    AWAIT_ATTEMPT = auto()  # this attempt is over, and the job is not
    STOP = auto()


@dataclass
class LogCursor:
    """The position of the next page to read."""

    attempt: int = 1
    offset: int = 0

    def advance(self, page: LogPage) -> Next:
        """Move past a page, and return what the reader does next."""
        self.attempt, self.offset = page.attempt or self.attempt, page.next_offset
        if page.text and page.next_offset < page.size:
            return Next.READ
        if not page.complete:
            return Next.AWAIT_TEXT
        if (page.attempts or 0) > self.attempt:
            self.attempt, self.offset = self.attempt + 1, 0
            return Next.READ
        return Next.STOP if page.job_ended else Next.AWAIT_ATTEMPT
