"""Durations, counts and lists, as they appear in messages and tables."""

from collections.abc import Sequence

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def duration(start: float | None, end: float) -> str | None:
    """Return the time from `start` to `end` in its two largest units, such as `3h 20m`."""
    if start is None:
        return None
    left, parts = max(0, int(end - start)), list[str]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 job` or `2 jobs`."""
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(values: Sequence[object], most: int = 10) -> str:
    """Return the first values separated by commas, and the number of those left out."""
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(str, values[:most])) + more
