"""The check that a value for a worker is strict JSON."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from warmfleet.model.errors import InvalidInputError

_MAX_DEPTH = 100


def as_json(value: object, name: str, read_sequence: Callable[[Sequence[Any]], Iterable[Any]] = iter) -> Any:
    """Return a copy of a value in plain dicts and lists, or raise an error that names the part that is not JSON.

    The error shows keys and types but no values, since those may be secret.

    :param name: what the error calls the whole value.
    :param read_sequence: returns the elements of a sequence, for a caller whose sequences are slow to iterate over.
    """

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
            return [convert(each, (*path, index)) for index, each in enumerate(read_sequence(part))]
        raise refuse(path, f"is of type {type(part).__name__}")

    return convert(value, ())


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
