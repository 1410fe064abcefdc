"""Turns a value into JSON, and writes the parts that belong in files."""

from __future__ import annotations

import collections
import copy
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import formats, records
from .errors import EncodingError, MissingCodeError
from .nodes import FOLDER, NO_DIGEST, TAG, Encoded, Node, classes_in, dumps, node, references_in
from .scalars import encode_scalar, is_instance

MAX_DEPTH = 100
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
MAPPINGS: dict[str, Any] = {"dict": dict, "ordered dict": collections.OrderedDict, "counter": collections.Counter}
FACTORIES: dict[str, Any] = {each.__name__: each for each in (list, set, dict, int, float, str)}
_KINDS = {cls: kind for kind, cls in {**COLLECTIONS, **MAPPINGS}.items()}


class _TooDeepError(Exception):
    """Unlike an `EncodingError`, this gathers no steps on its way up, which would be a hundred."""


class Encoder:
    """Encodes the values of one call.

    Unless it is `exact`, an encoder gives what JSON can express as JSON has it: a tuple becomes a list, and a subclass
    of `str`, `int` or `float` its plain value. Inside any other value, such as a set or a dataclass, it is exact.

    :param folder: the folder that will become an archive. Without it, a value that needs a file is refused.
    :param result: encode a function's result. A `Path` then stands for its content, and numbers as keys become strings.
    :param job_id: the job whose outputs `folder` is
    :param read_sequence: returns the elements of a sequence, for a caller whose sequences are slow to iterate over
    """

    def __init__(
        self,
        *,
        exact: bool = False,
        folder: str | None = None,
        result: bool = False,
        job_id: int | None = None,
        read_sequence: Callable[[Sequence[Any]], Iterable[Any]] = iter,
    ) -> None:
        self.classes: set[type] = set()  # of the records met so far
        self.typed = False  # whether any value so far was more than plain JSON
        self.escaped = False  # whether any dict so far looked like a node
        self.files = 0  # how many files and folders it has begun
        self._exact = exact
        self._folder = folder
        self._result = result
        self._job = {} if job_id is None else {"job": job_id}
        self._read_sequence = read_sequence

    def encode(self, value: Any, name: str = "The value") -> Any:
        """Return the JSON form of a value. `name` is what an error calls it."""
        try:
            return self._encode(value, self._exact, 0)
        except EncodingError as error:
            raise error.within(name) from None
        except _TooDeepError:
            raise EncodingError(f"contains itself, or is nested more than {MAX_DEPTH} deep.").within(name) from None

    def store(self, data: Any) -> Node:
        """Move what `encode` has returned into a file, and return the reference. A list gets a line an element.

        The data must refer to no stored value but those that this encoder wrote.
        """
        assert self._folder is not None
        path = self._new_path("")
        folder = os.path.join(self._folder, path)
        os.mkdir(folder)
        self._gather(data, path)
        is_list = isinstance(data, list)
        format_ = "jsonl" if is_list else "json"
        with open(os.path.join(folder, f"value.{format_}"), "w", encoding="utf-8") as file:
            file.writelines(f"{dumps(each)}\n" for each in (data if is_list else [data]))
        reference = self._reference(format_, path)
        if is_list:
            reference["length"] = len(data)
        if classes := classes_in(data):
            reference["classes"] = [":".join(name) for name in classes]
        return reference

    def _encode(self, value: Any, exact: bool, depth: int) -> Any:
        cls = type(value)
        if value is None or cls is int or cls is bool:
            return value
        if cls is str or (not exact and isinstance(value, str)):
            return _unicode(value)
        if cls is float or (not exact and isinstance(value, float)):
            return float(value) if math.isfinite(value) else self._typed(node("float", repr(float(value))))
        if not exact and isinstance(value, int):
            return int.__index__(value)
        if depth >= MAX_DEPTH:
            raise _TooDeepError
        if cls is dict or (not exact and isinstance(value, dict if self._result else Mapping)):
            return self._dict(value, exact, depth + 1)
        if cls is list or (not exact and self._counts_as_list(value)):
            return self._list(self._read_sequence(value), exact, depth + 1)
        return self._typed(self._node(value, depth + 1))

    def _counts_as_list(self, value: Any) -> bool:
        if self._result:
            return isinstance(value, (list, tuple))
        return isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray, memoryview))

    def _typed(self, found: Node) -> Node:
        self.typed = True
        return found

    def _list(self, values: Iterable[Any], exact: bool, depth: int) -> list[Any]:
        encoded = []
        for each in values:
            try:
                encoded.append(self._encode(each, exact, depth))
            except EncodingError as error:
                raise error.within(f"[{len(encoded)}]") from None
        return encoded

    def _dict(self, value: Mapping[Any, Any], exact: bool, depth: int) -> Node:
        if all(type(key) is str if exact else isinstance(key, str) for key in value):
            keys = [_unicode(key) for key in value]
        elif self._result and not exact and all(key is None or isinstance(key, (str, int, float)) for key in value):
            keys = [_unicode(key) if isinstance(key, str) else json.dumps(key) for key in value]
        else:
            return self._typed(node("dict", self._pairs(value, exact, depth)))
        encoded = dict(zip(keys, self._values(value, exact, depth)))
        if TAG not in encoded:
            return encoded
        self.escaped = True
        return node("dict", [list(pair) for pair in encoded.items()])

    def _values(self, value: Mapping[Any, Any], exact: bool, depth: int, step: str = "[{!r}]") -> list[Any]:
        encoded = []
        for key, each in value.items():
            try:
                encoded.append(self._encode(each, exact, depth))
            except EncodingError as error:
                raise error.within(step.format(key)) from None
        return encoded

    def _pairs(self, value: Mapping[Any, Any], exact: bool, depth: int) -> list[list[Any]]:
        try:
            keys = [self._encode(key, True, depth) for key in value]
        except EncodingError as error:
            raise EncodingError(f"has a key that {error.problem}") from None
        return [list(pair) for pair in zip(keys, self._values(value, exact, depth))]

    def _node(self, value: Any, depth: int) -> Node:
        cls = type(value)
        if isinstance(value, Encoded):
            return copy.deepcopy(value.node)
        if record := records.take_apart(value):
            self.classes.add(cls)
            kind, state = record
            fields = self._values(state, True, depth, ".{}")
            return node(kind, [list(pair) for pair in zip(state, fields)], **{"class": records.name_of(cls)})
        if cls in MAPPINGS.values():
            return node(_KINDS[cls], self._pairs(value, True, depth))
        if cls is collections.defaultdict and value.default_factory in FACTORIES.values():
            return node("default dict", self._pairs(value, True, depth), factory=value.default_factory.__name__)
        if cls is collections.deque:
            return node("deque", self._list(value, True, depth), maxlen=value.maxlen)
        if cls in COLLECTIONS.values():
            elements = self._list(value, True, depth)
            # A set's order differs from one process to the next, and a retry must send the same call.
            return node(_KINDS[cls], elements if cls is tuple else sorted(elements, key=dumps))
        if isinstance(value, Path) and self._result and self._folder is not None:
            found_at = formats.place_among(value, self._folder)
            return self._reference("path", found_at or formats.write_path(value, self._folder, self._new_path("")))
        if is_instance(value, "numpy", "ndarray") and value.dtype.kind in "OT":
            cells = self._list(value.ravel().tolist(), True, depth)
            return node("object array", cells, shape=list(value.shape), strings=value.dtype.kind == "T")
        if format_ := formats.format_of(value):
            return self._file(value, format_)
        if found := encode_scalar(value):
            return found
        raise EncodingError(f"is of type {cls.__qualname__}, which cannot travel. {_fix(value)}")

    def _file(self, value: Any, format_: formats.Format) -> Node:
        if self._folder is None:
            raise EncodingError(f"is {format_.noun}, which can travel only as an argument or a result of its own.")
        path = self._new_path(format_.suffix)
        cells = Encoder(exact=True)  # for the parts of a frame that Arrow cannot hold as they are
        try:
            format_.write(value, os.path.join(self._folder, path), lambda part: cells.encode(part, ""))
        except MissingCodeError as error:
            raise EncodingError(f"cannot be stored. {error}") from None
        self.classes |= cells.classes
        reference = self._reference(format_.name, path)
        return {**reference, "classes": sorted(map(records.name_of, cells.classes))} if cells.classes else reference

    def _gather(self, data: Any, place: str) -> None:
        """Move the files that encoded data refers to into the folder `place`, so that one fetch brings them all.

        Their references then have paths that are relative to that folder.
        """
        assert self._folder is not None
        for reference in references_in(data):
            path = reference["path"]
            if not path.startswith(f"{FOLDER}/"):  # one of the job's own outputs, which must stay where it is
                path = formats.write_path(Path(self._folder, path), self._folder, self._new_path(""))
            reference["path"] = path.removeprefix(f"{FOLDER}/")
            top = reference["path"].partition("/")[0]
            os.rename(os.path.join(self._folder, FOLDER, top), os.path.join(self._folder, place, top))

    def _new_path(self, suffix: str) -> str:
        assert self._folder is not None
        os.makedirs(os.path.join(self._folder, FOLDER), exist_ok=True)
        self.files += 1
        return f"{FOLDER}/{self.files}{suffix}"

    def _reference(self, format_: str, path: str) -> Node:
        assert self._folder is not None
        size = formats.size_of(os.path.join(self._folder, path))
        place = {**self._job, "digest": NO_DIGEST, "path": path}
        return self._typed({TAG: "stored", "format": format_, **place, "bytes": size})


def encode(value: Any, name: str = "The value", *, exact: bool = False) -> Any:
    """Return the JSON form of a value that needs no file. `Encoder` describes `exact`."""
    return Encoder(exact=exact).encode(value, name)


def _unicode(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise EncodingError("is not valid Unicode. Pass it as bytes.") from None
    return str.__str__(text)


def _fix(value: Any) -> str:
    if is_instance(value, "polars", "LazyFrame"):
        return "Call its `.collect()`."
    if isinstance(value, Mapping):
        return "Wrap it in dict()."
    if isinstance(value, Iterable) and not hasattr(value, "read") and not hasattr(value, "shape"):
        return "Wrap it in list()."
    return "Pass the data in it instead: as plain values, a dataclass, a frame, an array or a file."
