"""The agent's own output, which the backend keeps apart from the replica's log."""

import contextlib
import sys


def note(text: str) -> None:
    """Write a line about the agent itself. An output that is closed or full is no reason to fail."""
    with contextlib.suppress(OSError):
        print(f"[warmfleet agent] {text}", file=sys.stderr, flush=True)
