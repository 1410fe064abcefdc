"""Copies a job's log into a task's log, page by page, from a position that can be handed to another process."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from warmfleet.client.waiting.log_cursor import LogCursor, Next
from warmfleet.model.limits import KIB, MIB
from warmfleet.model.views import SETUP_BEGINS, SETUP_ENDS, LogPage

# Airflow spends far more on a record than on a line, so a flood is written in blocks.
_MAX_SINGLE_RECORDS = 30
_BLOCK_LINES = 500
_MAX_LINE_CHARACTERS = 16 * KIB
_MARKERS = {SETUP_BEGINS: "::group::Setup", SETUP_ENDS: "::endgroup::"}
# Colours are kept, since Airflow's UI shows them. Cursor movements and other control characters are not.
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-La-ln-zM-Z]|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]")


@dataclass(frozen=True, order=True)
class LogPosition:
    """The place in a job's log up to which everything has been copied. It is stored with a deferred task."""

    attempt: int = 1
    offset: int = 0
    copied: int = 0  # bytes, over all attempts
    in_setup: bool = False  # whether the log group around the output of `setup` is open
    capped: bool = False  # whether copying has stopped at [warmfleet] max_task_log_mb


def readable(line: str) -> str:
    """Return what a terminal would be left showing of a line, such as only the last state of a progress bar."""
    return _CONTROLS.sub("", line.rstrip("\r").rpartition("\r")[2])


def readable_tail(text: str, characters: int) -> str:
    """Return the end of a log as a terminal would show it."""
    return "\n".join(readable(line) for line in text.rstrip().split("\n"))[-characters:]


def in_records(lines: list[str]) -> list[str]:
    """Return the records of a task's log that hold these lines."""
    size = _lines_per_record(lines)
    return ["\n".join(lines[start : start + size]) for start in range(0, len(lines), size)]


def _lines_per_record(lines: list[str]) -> int:
    return 1 if len(lines) <= _MAX_SINGLE_RECORDS else _BLOCK_LINES


class JobLog:
    """Turns the pages of a job's log into records of a task's log, on the worker and in the trigger alike.

    It does no I/O except to call `write`. The caller fetches the page at `attempt` and `offset`, and passes it to
    `feed`.
    """

    def __init__(self, job_id: int, position: LogPosition, limit_mb: float, write: Callable[[str], object]) -> None:
        self.position = position
        # Where the next page starts. It is ahead of `position` by the line that has not ended yet.
        self._cursor = LogCursor(position.attempt, position.offset)
        self._job_id = job_id
        self._limit = limit_mb * MIB
        self._write = write
        self._unfinished = ""

    @property
    def attempt(self) -> int:
        return self.position.attempt

    @property
    def offset(self) -> int:
        return self._cursor.offset

    @property
    def capped(self) -> bool:
        return self.position.capped

    def feed(self, page: LogPage) -> bool:
        """Copy a page, and return whether more can be read at once."""
        if page.offset > self.offset:
            self._copy("", page.offset, flush=True)
            self._write(f"[warmfleet] {page.offset - self.offset} bytes were rotated away before they could be read")
        self._copy(page.text, page.next_offset, flush=page.complete)
        step = self._cursor.advance(page)
        if self.position.copied >= self._limit and not (page.complete and page.job_ended):
            self._cap()
            return False
        if self._cursor.attempt > self.attempt:
            self._leave_setup()
            self.position = replace(self.position, attempt=self._cursor.attempt, offset=0)
            self._write(f"[warmfleet] attempt {self.attempt} of job {self._job_id}")
        return step is Next.READ

    def close(self) -> None:
        """Write the last line of a job that has ended, even if it lacks a line break."""
        self._copy("", self.offset, flush=True)
        self._leave_setup()

    def _copy(self, text: str, end: int, flush: bool) -> None:
        """Write the whole lines of a text that ends at the byte `end`. With `flush`, write an unfinished line too."""
        *lines, rest = (self._unfinished + text).split("\n")
        if rest and (flush or len(rest) > _MAX_LINE_CHARACTERS):
            lines, rest = [*lines, rest], ""
        self._unfinished = rest
        self._write_lines([readable(line) for line in lines])
        # Invalid bytes have become longer characters, so this may fall short of the line's start, but never beyond.
        offset = max(self.position.offset, end - len(rest.encode(errors="replace")))
        copied = self.position.copied + sum(len(line) + 1 for line in lines)
        self.position = replace(self.position, offset=offset, copied=copied)

    def _write_lines(self, lines: list[str]) -> None:
        size = _lines_per_record(lines)
        block: list[str] = []
        for line in lines:
            marker = _MARKERS.get(line)
            if block and (marker or len(block) >= size):
                self._write("\n".join(block))
                block = []
            if marker:
                self._write(marker)
                self.position = replace(self.position, in_setup=line == SETUP_BEGINS)
            else:
                block.append(line)
        if block:
            self._write("\n".join(block))

    def _leave_setup(self) -> None:
        if self.position.in_setup:
            self._write_lines([SETUP_ENDS])

    def _cap(self) -> None:
        self._unfinished = ""
        self._leave_setup()
        self.position = replace(self.position, capped=True)
        self._write(
            f"[warmfleet] The output has passed [warmfleet] max_task_log_mb. "
            f"For the rest, run: warmfleet jobs logs {self._job_id}"
        )
