"""The JSON form of a value.

What JSON can express stands for itself. Anything else is a node, such as `{"__warmfleet__": "date", "value":
"2030-01-31"}`. A user's dict that has this key is written as a "dict" node, so every dict with the key is a node.

A "stored" node is a reference to a file or folder:

| Field | Meaning |
| --- | --- |
| `format` | how to read it; see `formats` |
| `digest`, `path` | the archive in the controller's file store, and the place in that archive |
| `job` | the job whose outputs the archive holds; absent for an argument that was uploaded |
| `bytes` | its size |
| `classes` | the user's classes that are named inside, if any |
| `length` | for the format "jsonl", which holds a list: the number of elements |
| `at` | for the format "jsonl": the reference stands for this one element |
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

TAG = "__warmfleet__"
# Where the files of stored values go, in a job's outputs.
FOLDER = ".warmfleet-values"
# Stands for a digest until the archive is made. It has a digest's length, so that filling it in changes no size.
NO_DIGEST = "0" * 64

Node = dict[str, Any]
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


class Encoded:
    """A value that is still in its JSON form. An encoder passes it on as it is."""

    def __init__(self, node: Node) -> None:
        self.node = node


def node(kind: str, value: Any, **fields: Any) -> Node:
    return {TAG: kind, **fields, "value": value}


def dumps(data: Any) -> str:
    return _JSON.encode(data)


def size_of(data: Any) -> int:
    """Return how many bytes encoded data takes as text."""
    text = dumps(data)
    return len(text) if text.isascii() else len(text.encode())


def nodes_in(data: Any) -> Iterator[Node]:
    """Yield every node in encoded data, those inside other nodes included."""
    pending = [data]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            if TAG in part:
                yield part
            pending += part.values()
        elif isinstance(part, (list, tuple)):
            pending += part


def references_in(data: Any) -> list[Node]:
    """Return the references to stored values in encoded data."""
    return [each for each in nodes_in(data) if each[TAG] == "stored"]


def key_of(reference: Node) -> str:
    """Return what tells one stored file or folder from any other."""
    return f"{reference['digest']}/{reference['path']}"


def fill_in_digest(data: Any, digest: str) -> None:
    """Complete the references to an encoder's files, once its folder has been stored under this digest."""
    for reference in references_in(data):
        if reference["digest"] == NO_DIGEST:
            reference["digest"] = digest


def classes_in(data: Any) -> list[tuple[str, str]]:
    """Return the module and the qualified name of each class that encoded data names."""
    names = {name for each in nodes_in(data) for name in (each.get("class"), *each.get("classes", ())) if name}
    return [(module, qualname) for module, _, qualname in (name.partition(":") for name in sorted(names))]


def elements_of(reference: Node) -> list[Node]:
    """Return a reference for each element of a stored list."""
    whole = {key: value for key, value in reference.items() if key != "length"}
    return [{**whole, "at": index} for index in range(reference["length"])]


def escape(data: Any) -> Any:
    """Return plain JSON as encoded data, which differs only where a dict looks like a node."""
    if isinstance(data, (list, tuple)):
        return [escape(each) for each in data]
    if not isinstance(data, dict):
        return data
    if TAG in data:
        return node("dict", [[key, escape(each)] for key, each in data.items()])
    return {key: escape(each) for key, each in data.items()}
