"""The nodes that describe a function and what it uses. `warmfleet.runtime.building` gives their format."""

import contextlib
import hashlib
import json
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from warmfleet.airflow.functions.code import objects
from warmfleet.airflow.functions.code.source_files import Excerpt
from warmfleet.airflow.functions.code.uses import Import

Node = dict[str, Any]
# A JSON scalar, which stands for itself, or a list that holds the index of a node.
Reference = Any

# Airflow names a DAG's module after the path of its file, which says nothing about the code.
_DAG_MODULE = re.compile(r"unusual_prefix_[0-9a-f]{40}_")


class CannotTravelError(Exception):
    """A value cannot be described for the worker.

    :param what: completes "uses 'name', which is ..."
    :param final: running the statement that made the value again would not help
    """

    def __init__(self, what: str, fix: str, *, final: bool = False) -> None:
        super().__init__(what)
        self.what, self.fix, self.final = what, fix, final
        self.names: list[str] = []  # the way from the function to the value


def cannot_travel(value: object) -> CannotTravelError:
    """Return the error for a value of no known kind. It is final if the value belongs to this process."""
    if resource := objects.live_resource_in(value):
        fix = "Make it inside the function, or in a warm loader to keep it between calls."
        return CannotTravelError(resource, fix, final=True)
    return CannotTravelError(
        f"an object of type {objects.type_name(value)}",
        "Assign it to a name of its own at the top level of the file, or make it inside the function.",
    )


class Values(Protocol):
    """Adds values to a graph. Code leads to values and values to code, so the parts of `Capture` call back to it."""

    def value(self, value: Any) -> Reference: ...

    def named(self, values: Mapping[str, Any]) -> dict[str, Reference]: ...

    def imported(self, module: str, name: str, value: Any = None) -> Reference: ...


@dataclass
class Graph:
    """The nodes so far, and what else has to travel with them."""

    nodes: list[Node] = field(default_factory=list)
    modules: list[dict[str, Any]] = field(default_factory=list)
    imports: list[tuple[Import, str]] = field(default_factory=list)  # each with the package that it stands in
    classes: list[tuple[type, Reference]] = field(default_factory=list)
    constants: list[tuple[str, object]] = field(default_factory=list)  # by name, to be searched for secrets
    # What has a node already. The object is held, so that its id cannot come to mean another.
    known: dict[Hashable, tuple[Reference, object]] = field(default_factory=dict)

    def add(self, node: Node, key: Hashable = None, original: object = None) -> Reference:
        """Add a node. It may be filled in afterwards, so that its parts can refer back to it."""
        self.nodes.append(node)
        reference = [len(self.nodes) - 1]
        if key is not None:
            self.known[key] = reference, original
        return reference

    def note_class(self, value: object, reference: Reference) -> Reference:
        """If the value is a class, let the worker find it for an argument. Return the reference."""
        if isinstance(value, type):
            self.classes.append((value, reference))
        return reference

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back what the block added, if it finds that something cannot travel."""
        lists: list[list[Any]] = [self.nodes, self.imports, self.classes]
        sizes, known = [len(each) for each in lists], len(self.known)
        try:
            yield
        except CannotTravelError:
            for each, size in zip(lists, sizes, strict=True):
                del each[size:]
            while len(self.known) > known:
                self.known.popitem()
            raise

    def sources(self) -> Iterator[str]:
        return (excerpt.source for node in self.nodes for excerpt in node.get("excerpts", ()))

    def to_json(self, root: Reference, files: list[str]) -> str:
        classes = [[cls.__module__, cls.__qualname__, reference] for cls, reference in self.classes]
        code = {"root": root, "nodes": self.nodes, "modules": self.modules, "classes": classes, "files": files}
        return json.dumps(code, separators=(",", ":"), default=lambda each: [each.source, each.first_line])

    def fingerprint(self, files: dict[str, str]) -> str:
        """Return a digest of what the code says, whichever file and lines it stands in."""
        nodes = [{name: each for name, each in node.items() if name != "qualname"} for node in self.nodes]
        packages = [module["package"] for module in self.modules]
        return digest(_DAG_MODULE.sub("", json.dumps([nodes, packages, files], default=Excerpt.meaning)))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
