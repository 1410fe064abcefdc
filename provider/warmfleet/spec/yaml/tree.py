"""The tree that a spec is before it has any meaning: dicts, lists and scalars, within the limits on size.

`parsing` makes a tree from YAML, and `tree_from_python` makes one from a caller's data.
"""

import datetime
import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Set
from enum import Enum
from typing import Any, NoReturn

from warmfleet.model.errors import SpecError
from warmfleet.spec.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_LARGE

Tree = dict[str, Any]
Step = str | int  # a map's key or a list's index, on the path to a value

_FORBIDDEN_CHARACTER = re.compile("[\0\ud800-\udfff]")
# A key like `TOKEN=abc` or `TOKEN:abc` is a typo that may hold a secret, so a message shows only its start.
_KEY_START = re.compile(r"\s*[^\s:=]{0,60}[\s:=]?")


class Scalar(str):
    """Text as it was typed, with its position. Its field decides its type, so `NO`, `010` and `1.10` lose nothing."""

    __slots__ = ("line", "plain", "span", "unfilled")
    line: int | None
    plain: bool  # not quoted, so that YAML may see a number or a boolean in it
    span: tuple[int, int] | None  # its start and end in the file's text
    unfilled: str | None  # what it said before variables were filled in

    def __new__(
        cls,
        text: str,
        line: int | None = None,
        plain: bool = False,
        span: tuple[int, int] | None = None,
        unfilled: str | None = None,
    ) -> "Scalar":
        self = super().__new__(cls, text)
        self.line, self.plain, self.span, self.unfilled = line, plain, span, unfilled
        return self


def as_written(text: str) -> str:
    """Return the text as it was before variables, which may be secret, were filled in."""
    return str(getattr(text, "unfilled", None) or text)


def spec_error(source: str, line: int | None, path: Iterable[Step], problem: str) -> SpecError:
    """Build the error `FILE, line N: path.to.field: problem`, leaving out the parts that are not known."""
    where = f"{source}, line {line}" if line else source
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{_shown_key(step)}" for step in path)[1:]
    return SpecError(f"{where}: {field}: {problem}" if field else f"{where}: {problem}")


def _shown_key(key: str) -> str:
    key = as_written(key)
    start = _KEY_START.match(key)
    shown = key if start is None or start.end() == len(key) else start.group()[:80] + "..."
    return shown if shown.isprintable() else ascii(shown)[1:-1]


def character_problem(text: str) -> str | None:
    """Return why no script, path or variable can hold `text`, or `None` if they can."""
    found = _FORBIDDEN_CHARACTER.search(text)
    if found is None:
        return None
    if found.group() == "\0":
        return "holds a NUL character, which no script, path or variable can carry. Remove it."
    return "holds text that is not valid Unicode (a lone surrogate). Decode it as UTF-8 first."


def tree_from_python(value: object, source: str, *path: Step) -> Any:
    """Copy a caller's data into a tree. A set becomes a map without values, as in YAML."""
    return _TreeCopier(source).copy(value, path)


class _TreeCopier:
    """Copies Python data into a tree, and refuses it as soon as it passes a limit."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.values = self.characters = 0

    def refuse(self, path: tuple[Step, ...], problem: str) -> NoReturn:
        raise spec_error(self.source, None, path, problem)

    def copy(self, value: object, path: tuple[Step, ...]) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            self.refuse(path[:1], TOO_LARGE)
        if type(value) is str:
            return self.text(value, path)
        if isinstance(value, dict | list | tuple | Mapping | Set):
            if len(path) >= MAX_DEPTH:
                self.refuse(path[:2], TOO_DEEP)
            if isinstance(value, list | tuple):
                return [self.copy(item, (*path, index)) for index, item in enumerate(value)]
            if isinstance(value, dict | Mapping):
                return self.map(value.items(), path)
            return dict(sorted(self.map(((item, None) for item in value), path).items()))
        return self.scalar(value, path)

    def map(self, items: Iterable[tuple[object, object]], path: tuple[Step, ...]) -> Tree:
        copied: Tree = {}
        for given, item in items:
            key = self.copy(given, path)
            if not isinstance(key, str | int | float):
                self.refuse(path, "has a key that is not text. Use a string.")
            key = str(key)
            if key in copied:
                self.refuse((*path, key), "duplicate key. Keep one of the two.")
            copied[key] = self.copy(item, (*path, key))
        return copied

    def text(self, value: str, path: tuple[Step, ...]) -> str:
        self.characters += len(value)
        if self.characters > MAX_CHARACTERS:
            self.refuse(path, TOO_LARGE)
        if problem := character_problem(value):
            self.refuse(path, problem)
        return value

    def scalar(self, value: object, path: tuple[Step, ...]) -> object:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Enum):
            return self.copy(value.value, path)
        if isinstance(value, str):
            return self.text(str.__str__(value), path)
        if isinstance(value, os.PathLike):
            return self.text(os.fsdecode(value), path)
        if isinstance(value, datetime.date):  # what another YAML reader makes of 2026-01-02
            return value.isoformat()
        if isinstance(value, numbers.Integral):
            if int(value).bit_length() > 128:
                self.refuse(path, "is too large a number. Pass it as a string.")
            return int(value)
        if isinstance(value, float):
            if not math.isfinite(value):
                self.refuse(path, "is not a finite number. Give one, or leave the field out.")
            return float(value)
        problem = f"is of type {type(value).__name__}, which a spec cannot hold. Use a string, number, list or dict."
        raise spec_error(self.source, None, path, problem)
