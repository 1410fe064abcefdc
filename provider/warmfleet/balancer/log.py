"""The balancer's log, kept until the controller has acknowledged it."""

import time
import traceback
from collections import deque
from collections.abc import Callable

_MAX_LINES = 1000
_MAX_LINE_LENGTH = 2000
_WARNINGS_PER_SECOND = 10


class BalancerLog:
    """Holds the newest lines, numbered from the balancer's start, for the next report."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=_MAX_LINES)
        self.on_write: Callable[[], None] = lambda: None
        self._written = 0
        self._second = 0
        self._warnings = 0

    @property
    def start(self) -> int:
        """The number of the first of `lines`."""
        return self._written - len(self.lines)

    def acknowledge(self, end: int) -> None:
        while self.lines and self.start < end:
            self.lines.popleft()

    def write(self, text: str) -> None:
        # Escaped, so that a path can neither forge a line nor steer a terminal.
        line = text[:_MAX_LINE_LENGTH].encode("unicode_escape").decode()[:_MAX_LINE_LENGTH]
        self.lines.append(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {line}")
        self._written += 1
        self.on_write()

    def warn(self, text: str) -> None:
        """Write a line about one request. Under heavy traffic, only the first few of each second are kept."""
        second = int(time.monotonic())
        if second != self._second:
            self._second, self._warnings = second, 0
        self._warnings += 1
        if self._warnings <= _WARNINGS_PER_SECOND:
            self.write(text)
        elif self._warnings == _WARNINGS_PER_SECOND + 1:
            self.write("Further warnings of this second are left out.")

    def warn_of_error(self, what: str, error: BaseException | None) -> None:
        """Warn with an exception's type and place, but not its message, which may quote a header."""
        if error is None:
            self.warn(what)
            return
        frames = traceback.extract_tb(error.__traceback__)
        place = f" in {frames[-1].name}, line {frames[-1].lineno}" if frames else ""
        self.warn(f"{what}: {type(error).__name__}{place}")
