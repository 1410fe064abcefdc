"""Explain how a process ended. A negative exit code stands for a signal, as in `subprocess`."""

from __future__ import annotations

import signal
from typing import Any


def exit_fields(code: int) -> dict[str, Any]:
    """Return the fields of a job's ending that hold the exit code, as bash would report it, and the signal."""
    return {"exit_code": code} if code >= 0 else {"exit_code": 128 - code, "signal": _signal_name(-code)}


def describe_exit(code: int) -> str:
    """Return the end of a sentence whose subject is the process, such as "failed with exit code 3"."""
    hint = "; it may have run out of memory" if code in (-signal.SIGKILL, 128 + signal.SIGKILL) else ""
    if code < 0:
        return f"was killed by {_signal_name(-code)} (exit code {128 - code}){hint}"
    if 128 < code < 160:
        name = _signal_name(code - 128)
        return f"failed with exit code {code}, which is how bash reports a command killed by {name}{hint}"
    return f"failed with exit code {code}" if code else "ended with exit code 0"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
