"""Read the packages out of a lock, which is text in the format of `requirements.txt`."""

from __future__ import annotations

import functools
import re

_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s@]+@")  # `git` is the user of every SSH URL


@functools.lru_cache(maxsize=256)
def packages_in(lock: str) -> tuple[str, ...]:
    """Return each package with its version or its URL, as in `pandas==2.3.1`, without hashes or credentials."""
    lines = (line.rstrip(" \\") for line in lock.splitlines() if line[:1] not in ("", " ", "#", "-"))
    return tuple(map(without_credentials, lines))


def without_credentials(text: str) -> str:
    """Remove the user and the password from each URL in the text."""
    return _CREDENTIALS.sub("", text)
