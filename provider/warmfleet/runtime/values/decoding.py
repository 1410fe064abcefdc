"""Turns encoded data back into the value that it stands for."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable
from typing import Any, Optional

from . import formats, records
from .encoding import COLLECTIONS, FACTORIES, MAPPINGS
from .errors import DecodingError, MissingCodeError, library
from .nodes import TAG, Node
from .scalars import decode_scalar

FindClass = Callable[[str, str], Optional[type]]


class Decoder:
    """Decodes values, and reads the files of those that are stored.

    :param find_class: returns the class for a module's name and a qualified name, or None. It must import nothing.
    :param locate: returns the path of the local copy of a stored value. The copy is only read.
    :param scratch: returns a new, empty folder, in which a stored `Path` is given a copy of its own
    """

    def __init__(
        self,
        find_class: FindClass = records.loaded_class,
        locate: Callable[[Node], str] | None = None,
        scratch: Callable[[], str] | None = None,
    ) -> None:
        self._find_class = find_class
        self._locate = locate
        self._scratch = scratch
        self._classes: dict[str, type] = {}

    def decode(self, data: Any) -> Any:
        try:
            return self._decode(data)
        except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise DecodingError(f"A value is damaged, and cannot be rebuilt: {type(error).__name__}.") from error

    def stored(self, reference: Node) -> Any:
        """Return the value that a reference stands for."""
        if self._locate is None or self._scratch is None:
            raise DecodingError("A stored value cannot be read here. Pass it as an argument.")
        path = self._locate(reference)
        if reference["format"] == "path":
            return formats.copy_path(path, os.path.join(self._scratch(), formats.path_name(reference)))
        if reference["format"] not in ("json", "jsonl"):
            return formats.read(reference["format"], path, self._decode)
        inner = Decoder(self._find_class, functools.partial(formats.path_in, path), self._scratch)
        return inner.decode(formats.read_json(path, reference))

    def _decode(self, data: Any) -> Any:
        if isinstance(data, (list, tuple)):
            return [self._decode(each) for each in data]
        if not isinstance(data, dict):
            return data
        if TAG not in data:
            return {key: self._decode(each) for key, each in data.items()}
        kind = data[TAG]
        if kind == "stored":
            return self.stored(data)
        if kind in COLLECTIONS:
            return COLLECTIONS[kind](self._decode(data["value"]))
        if kind in MAPPINGS:
            return MAPPINGS[kind](dict(self._decode(data["value"])))
        if kind == "default dict":
            return collections.defaultdict(FACTORIES[data["factory"]], self._decode(data["value"]))
        if kind == "deque":
            return collections.deque(self._decode(data["value"]), data["maxlen"])
        if kind == "object array":
            return self._object_array(data)
        if "class" in data:
            return records.put_together(kind, self._class(data["class"]), dict(self._decode(data["value"])))
        return decode_scalar(data)

    def _object_array(self, data: Node) -> Any:
        cells = self._decode(data["value"])
        array = library("numpy", "A NumPy array").fromiter(cells, object, len(cells)).reshape(data["shape"])
        return array.astype("T") if data["strings"] else array

    def _class(self, name: str) -> type:
        if name not in self._classes:
            module, _, qualname = name.partition(":")
            found = self._find_class(module, qualname)
            if found is None:
                raise MissingCodeError(
                    f"A value is of the class {qualname} from {module.removeprefix('unusual_prefix_')}, which is not "
                    "loaded here. Define or import the class at the top of the DAG file. On a worker, also name it in "
                    "the function, as in an annotation."
                )
            self._classes[name] = found
        return self._classes[name]


def decode(data: Any, find_class: FindClass = records.loaded_class) -> Any:
    """Return the value of encoded data that refers to no file."""
    return Decoder(find_class).decode(data)
