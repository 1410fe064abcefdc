"""Gives a process of ours a name of its own, so that a script's `pkill python` or `pkill -f python` spares it."""

from __future__ import annotations

import contextlib

AGENT_NAME = "warmfleet.agent"

# Fields of /proc/PID/stat, counted from the one after the name.
_ARGUMENTS_START, _ARGUMENTS_END = 45, 46


def set_process_name(name: str) -> None:
    """Replace the name and the command line that `ps` shows. This does nothing where there is no /proc, as on macOS.

    The kernel keeps 15 bytes of the name. Python has its own copy of the arguments, so `sys.argv` is unaffected.
    """
    with contextlib.suppress(OSError, IndexError):
        with open("/proc/self/comm", "wb") as file:
            file.write(name.encode())
        with open("/proc/self/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        start, end = int(fields[_ARGUMENTS_START]), int(fields[_ARGUMENTS_END])
        if end - start > len(name):
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                memory.seek(start)
                memory.write(name.encode().ljust(end - start, b"\0"))
