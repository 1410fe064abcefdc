"""The errors of encoding and decoding. They show keys and types but no values, since those may be secret."""

from __future__ import annotations

import importlib
from typing import Any


class EncodingError(Exception):
    """A part of a value cannot travel. The message names the part, as in `rows[3].owner`, and the fix."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.place = ""

    def within(self, step: str) -> EncodingError:
        """Put one more step in front of the place."""
        self.place = step + self.place
        return self

    def __str__(self) -> str:
        return f"{self.place} {self.problem}"


class DecodingError(Exception):
    """A value cannot be rebuilt."""


class MissingCodeError(DecodingError):
    """A value needs a library or a class that this process does not have."""


def library(name: str, needed_for: str) -> Any:
    """Import one of the libraries that the encoding uses. `name` never comes from the data."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise MissingCodeError(
            f"{needed_for} needs {package}, which this Python cannot import ({error}). "
            f'On a worker, add "{package}" to the pool\'s `requirements`. Elsewhere, run `pip install {package}`.'
        ) from None
