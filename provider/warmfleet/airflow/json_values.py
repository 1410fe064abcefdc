"""Check that an argument or an item is JSON, and name the part that is not."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from warmfleet.model.errors import InvalidInputError

_MAX_DEPTH = 100


def as_json(value: object, name: str) -> Any:
    """A copy in plain dicts and lists. An error shows types but no values, since those may be secret."""

    def refuse(path: tuple[object, ...], problem: str) -> InvalidInputError:
        place = name + "".join(f"[{step!r}]" for step in path)
        return InvalidInputError(
            f"{place} {problem}, so it cannot travel to the worker as JSON. "
            "Pass only dicts with string keys, lists, strings, numbers, booleans and None."
        )

    def convert(part: object, path: tuple[object, ...]) -> Any:
        if isinstance(part, str) and not _is_unicode(part):
            raise refuse(path, "is not valid Unicode")
        if isinstance(part, float) and not math.isfinite(part):
            raise refuse(path, f"is {part}")
        if part is None or isinstance(part, str | int | float):
            return part
        if len(path) >= _MAX_DEPTH:
            raise refuse((), f"contains itself, or is nested more than {_MAX_DEPTH} deep")
        if isinstance(part, Mapping):
            for key in part:
                if not isinstance(key, str):
                    raise refuse(path, f"has a key of type {type(key).__name__}")
            return {convert(key, path): convert(each, (*path, key)) for key, each in part.items()}
        if isinstance(part, Sequence) and not isinstance(part, bytes | bytearray | memoryview):
            # A mapped task's output costs one request as a slice, and otherwise one for each element.
            elements = part[:] if isinstance(part, LazyXComSequence) else part
            return [convert(each, (*path, index)) for index, each in enumerate(elements)]
        raise refuse(path, f"is of type {type(part).__name__}")

    return convert(value, ())


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
