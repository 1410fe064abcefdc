"""Notice the commands that fail in the middle of a `setup`, which goes on after them as it does under SkyPilot."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable

_MOST_WARNINGS = 5
_LONGEST_QUOTE = 200
_MOST_BYTES = 64 * 1024


def may_hide_failures(script: str) -> bool:
    """Return whether the script has more than one command in a row. Otherwise its exit code tells everything."""
    return "\n" in script.strip() or ";" in script


def trap(path: str) -> str:
    """Return bash code that appends a line number and an exit code to a file wherever `set -e` would have stopped."""
    # A file that the script reads with `source` has line numbers of its own. The braces keep this out of `set -x`.
    record = f'[ "${{BASH_SOURCE[0]:-$0}}" != "$0" ] || echo "$LINENO $_warmfleet_code" >> {shlex.quote(path)}'
    return "trap " + shlex.quote(f"{{ _warmfleet_code=$?; {record} || :; }} 2> /dev/null") + " ERR"


def take_warnings(path: str, script: str, exit_code: int, mask: Callable[[str], str]) -> list[str]:
    """Read and delete the file that `trap` wrote, and return a warning for each line that failed unnoticed."""
    failures: list[tuple[int, int]] = []
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        os.unlink(path)
        failures += [(int(number), int(code)) for number, code in map(bytes.split, file.readlines(_MOST_BYTES))]
    if failures and failures[-1][1] == exit_code:
        failures.pop()  # the setup has failed with it
    lines, warnings = script.split("\n"), []
    for number, code in dict(failures).items():
        first = last = min(max(number, 1), len(lines)) - 1
        while first and lines[first - 1].endswith("\\"):
            first -= 1
        while last + 1 < len(lines) and lines[last].endswith("\\"):
            last += 1
        if not _is_checked(lines[last:]):
            # Masked before it is cut, or a part of a secret could be left.
            command = " ".join(mask("\n".join(lines[first : last + 1])).replace("\\\n", " ").split())
            quote = command if len(command) <= _LONGEST_QUOTE else f"{command[:_LONGEST_QUOTE]}..."
            warnings.append(f"Line {first + 1} of setup failed with exit code {code}, and the setup went on: {quote}")
    return warnings[:_MOST_WARNINGS]


def _is_checked(lines: list[str]) -> bool:
    """Return whether the script looks at the exit code of the command on the first of these lines."""
    following = next((line for line in lines[1:] if line.strip() and not line.lstrip().startswith("#")), "")
    return "$?" in lines[0] + following
