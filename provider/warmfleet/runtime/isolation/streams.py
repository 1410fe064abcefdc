"""Restores descriptors 0 to 2, and the stream objects on them."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from .ownership import SpoiledError


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except Exception:
            continue  # the call may have closed it, or put anything in its place


class StandardStreams:
    """Keeps a copy of the standard descriptors that the process was started with."""

    def __init__(self) -> None:
        self._copies = [os.dup(descriptor) for descriptor in range(3)]
        self._streams: list[Any] = [sys.stdin, sys.stdout, sys.stderr]
        self.accept()

    def accept(self) -> None:
        """Make the present `sys.stdin`, `sys.stdout` and `sys.stderr`, and their options, the ones to go back to."""
        self._current = [sys.stdin, sys.stdout, sys.stderr]
        self._options = [_options(stream) for stream in self._streams]

    def write_error(self, text: str) -> None:
        """Write to the call's log, wherever the call has pointed its own output."""
        flush()
        with open(self._copies[2], "wb", closefd=False) as log:
            log.write(text.encode(errors="backslashreplace"))

    def restore(self) -> None:
        """Repair the descriptors and streams. `sys.stdout` and the others must have been put back already."""
        for descriptor, copy in enumerate(self._copies):
            os.dup2(copy, descriptor)
        os.set_blocking(1, True)
        for descriptor, stream in enumerate(self._streams):
            options = self._options[descriptor]
            if options is not None and _options(stream) != options:
                # In place, since log handlers and libraries hold on to the object.
                raw = io.FileIO(descriptor, "w" if descriptor else "r", closefd=False)
                encoding, errors, line_buffering, write_through = options
                buffer = raw if descriptor else io.BufferedReader(raw)
                stream.__init__(buffer, encoding, errors, "\n", line_buffering, write_through)
        if any(getattr(stream, "closed", False) for stream in (sys.stdout, sys.stderr)):
            raise SpoiledError("closed a standard stream that a loader or an import had installed")

    @property
    def replaced(self) -> bool:
        """Whether `sys` now holds other streams than it did at `accept`."""
        return self._current != [sys.stdin, sys.stdout, sys.stderr]


def _options(stream: io.TextIOWrapper) -> tuple[Any, ...] | None:
    """Return what `reconfigure` can change, or None if the stream is closed or detached."""
    try:
        return None if stream.closed else (stream.encoding, stream.errors, stream.line_buffering, stream.write_through)
    except ValueError:
        return None
