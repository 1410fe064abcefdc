"""Lets a resident process go from one short call to the next without waiting for the agent.

A request may list `followers`: the jobs that the worker holds behind the call. The agent puts one byte for each into a
pipe, and a follower starts only if this process gets such a ticket. The agent reads from the same pipe to take the rest
back, so it learns at once, and exactly, how many have started.

The process goes on only after a quiet call, which is one that leaves the agent nothing to do but report its success.
Its reply goes into a second pipe, which wakes no one, as a line with its seconds, CPU seconds, peak MiB and result.
Every other call is the last of its request, and ends as usual.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import select
import termios
import time
from typing import Any

_TICKETS, _REPLIES = 4, 5
_NO_BYTES = bytes(4)


class Pipeline:
    """Use `begin` for a request that lists followers, and then `is_quiet` and `advance` after each call."""

    def __init__(self) -> None:
        self._tickets, self._replies = os.dup(_TICKETS), os.dup(_REPLIES)  # the copies are not inherited
        os.close(_TICKETS)
        os.close(_REPLIES)

    def begin(self, request: dict[str, Any]) -> None:
        arguments = {name: request["call"][name] for name in ("args", "kwargs") if request["call"].get(name)}
        self._arguments = json.dumps(arguments) if arguments and request["followers"] else None
        self._folder_mode = None
        with contextlib.suppress(OSError):
            self._folder_mode = os.lstat(request["envs"]["WARMFLEET_OUTPUTS"]).st_mode
        self._reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._began = time.monotonic()

    def is_quiet(self, request: dict[str, Any], reply: dict[str, Any]) -> bool:
        """Return whether a call has succeeded with a small plain result, and has left no text, file or process."""
        if "reason" in reply or "spoiled" in reply or "encoded" in reply or reply.get("children", True):
            return False
        outputs = request["envs"]["WARMFLEET_OUTPUTS"]
        try:
            return (
                len(reply.get("result", "")) < select.PIPE_BUF
                and os.lstat(outputs).st_mode == self._folder_mode
                and not os.listdir(outputs)
                and not os.access(request["envs"]["WARMFLEET_RESULT"], os.F_OK, follow_symlinks=False)
                # A child that has exited may have left an orphan, which only the agent can find.
                and resource.getrusage(resource.RUSAGE_CHILDREN) == self._reaped
                # The agent takes the tickets back before it reads any output.
                and fcntl.ioctl(1, termios.FIONREAD, _NO_BYTES) == _NO_BYTES
                and fcntl.ioctl(2, termios.FIONREAD, _NO_BYTES) == _NO_BYTES
            )
        except OSError:
            return False

    def advance(self, request: dict[str, Any], reply: dict[str, Any], follower: dict[str, Any]) -> bool:
        """Hand in a quiet call's reply, and give `request` the follower's arguments, unless that may not start."""
        began, self._began, usage = self._began, time.monotonic(), reply["usage"]
        figures = self._began - began, usage["cpu_seconds"], usage["peak_memory_mib"]
        line = b"%.6f %.4f %.1f %b\n" % (*figures, reply.get("result", "").encode())
        try:
            # A line within that size is written whole or not at all. It goes first, as the follower may crash.
            if len(line) > select.PIPE_BUF or not (os.write(self._replies, line) and os.read(self._tickets, 1)):
                return False
        except OSError:
            return False
        with contextlib.suppress(OSError):
            os.rename(request["envs"]["WARMFLEET_OUTPUTS"], follower["envs"]["WARMFLEET_OUTPUTS"])
        request["item"] = follower["item"]
        if self._arguments is not None:
            request["call"].update(json.loads(self._arguments))  # the last call may have changed its own
        return True
