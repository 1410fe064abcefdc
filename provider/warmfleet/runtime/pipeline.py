"""Lets a resident process go from one short call to the next without waiting for the agent.

A request may list `followers`: the jobs that the worker holds behind the call. The agent puts one byte for each into a
pipe, and a follower starts only if this process gets such a ticket. The agent reads from the same pipe to take the rest
back, so it learns at once, and exactly, how many have started.

The process goes on only after a quiet call, which is one that leaves the agent nothing to do but report its success.
Its reply goes into a second pipe, which wakes no one. Every other call is the last of its request, and ends as usual.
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
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Pipeline:
    """Use `begin` for a request that lists followers, and then `is_quiet` and `advance` after each call."""

    def __init__(self) -> None:
        self._tickets, self._replies = os.dup(_TICKETS), os.dup(_REPLIES)  # the copies are not inherited
        os.close(_TICKETS)
        os.close(_REPLIES)

    def begin(self, request: dict[str, Any]) -> None:
        call = request["call"]
        self._arguments = _encode({name: call[name] for name in ("args", "kwargs") if call.get(name)})
        self._folder_mode = _mode(request["envs"]["WARMFLEET_OUTPUTS"])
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
                # A child that has exited may have left an orphan, which only the agent can find.
                and resource.getrusage(resource.RUSAGE_CHILDREN) == self._reaped
                # The agent takes the tickets back before it reads any output.
                and fcntl.ioctl(1, termios.FIONREAD, _NO_BYTES) == _NO_BYTES
                and fcntl.ioctl(2, termios.FIONREAD, _NO_BYTES) == _NO_BYTES
                and _mode(outputs) == self._folder_mode
                and not os.listdir(outputs)
                and not os.access(request["envs"]["WARMFLEET_RESULT"], os.F_OK, follow_symlinks=False)
            )
        except OSError:
            return False

    def advance(self, request: dict[str, Any], reply: dict[str, Any], follower: dict[str, Any]) -> bool:
        """Hand in a quiet call's reply, and make `request` that of the follower. Return False if that may not start."""
        began, self._began = self._began, time.monotonic()
        line = _encode([reply.get("result"), reply["usage"], round(self._began - began, 6)]).encode() + b"\n"
        try:
            # A line within that size is written whole or not at all. It goes first, as the follower may crash.
            if len(line) > select.PIPE_BUF or not (os.write(self._replies, line) and os.read(self._tickets, 1)):
                return False
        except OSError:
            return False
        with contextlib.suppress(OSError):
            os.rename(request["envs"]["WARMFLEET_OUTPUTS"], follower["envs"]["WARMFLEET_OUTPUTS"])
        request.update(item=follower["item"], envs={**request["envs"], **follower["envs"]})
        if self._arguments != "{}":
            request["call"].update(json.loads(self._arguments))  # the last call may have changed its own
        return True


def _mode(path: str) -> int | None:
    try:
        return os.lstat(path).st_mode
    except OSError:
        return None
