"""Check the result of a command or a function, so that the controller can store it and any client can read it."""

from __future__ import annotations

import json
import math
import os
import stat

MAX_RESULT_BYTES = 1024**2
MAX_DEPTH = 100


class ResultError(Exception):
    """The result cannot be accepted. The message becomes the reason for the job's failure."""


def read(path: str) -> str | None:
    """Return the checked JSON text in the file, or None if there is no file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ResultError("$WARMFLEET_RESULT is not a plain file. Write JSON to that path.")
        _check_size(status.st_size)
        with open(path, "rb") as file:
            return check(file.read(MAX_RESULT_BYTES + 1))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ResultError(f"$WARMFLEET_RESULT cannot be read: {error.strerror}.") from None


def check(data: bytes) -> str:
    """Return the text of a result that is strict JSON, and neither too large nor too deeply nested."""
    _check_size(len(data))
    try:
        text = data.decode(json.detect_encoding(data))
        _check_size(len(text.encode()))  # it travels as UTF-8, which can be longer than UTF-16
        value = _parse_strictly(text)
        too_deep = _depth(value) > MAX_DEPTH
    except RecursionError:
        too_deep = True
    except ValueError as error:
        raise ResultError(
            f"The result is not valid JSON: {error}. Write one JSON value to $WARMFLEET_RESULT; text needs quotes."
        ) from None
    if too_deep:
        raise ResultError(f"The result is nested more than {MAX_DEPTH} deep. Write it to $WARMFLEET_OUTPUTS instead.")
    return text


def _check_size(size: int) -> None:
    if size > MAX_RESULT_BYTES:
        raise ResultError(
            f"The result has {size} bytes, and the limit is 1 MiB. Write large data to $WARMFLEET_OUTPUTS instead."
        )


def _parse_strictly(text: str) -> object:
    """Parse JSON, but refuse what Python accepts and other parsers do not: NaN, infinity and half a surrogate pair."""
    value = _decode(text)
    if "\\u" in text:
        json.dumps(value, ensure_ascii=False).encode()
    return value


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, (list, dict))]:
        depth += 1
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return depth


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode
