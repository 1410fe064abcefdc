"""Carries a function's result through XCom without changing it.

Airflow's own serializer refuses bytes, times and enums, rounds a `Decimal`, and reads back only the classes that a
setting lists. So each part of a result that is not plain JSON is pushed as a `TypedValue`. Airflow calls its
`deserialize` in the task that pulls it, and that returns the real object.
"""

import contextlib
import dataclasses
import functools
import inspect
import json
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from warmfleet.airflow.compat import allow_class, render_non_finite_numbers_as_text
from warmfleet.runtime.values import Decoder, DecodingError, Encoded, references_in
from warmfleet.runtime.values.nodes import TAG, Node
from warmfleet.runtime.values.records import loaded_class, name_of

if TYPE_CHECKING:
    from warmfleet.model.views import Job

_LOAD_IT = "Call `WarmfleetHook().load(value)` to get the value itself."


class TypedValue(Encoded):
    """A part of a result, as XCom holds it.

    A task meets one only if it lacks the value's class or library. It can still pass the value on to a pool function.
    """

    __version__ = 1

    def serialize(self) -> str:
        # As text, which no database reorders and in which Airflow reserves no key.
        return json.dumps(self.node, separators=(",", ":"))

    @staticmethod
    def deserialize(data: str, version: int) -> Any:
        if 'nan"' in data or 'inf"' in data:
            render_non_finite_numbers_as_text()
        return from_result(json.loads(data))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TypedValue) and self.node == other.node

    def __hash__(self) -> int:
        return hash(json.dumps(self.node, sort_keys=True))

    def __repr__(self) -> str:
        return f"<{self.node.get('class', self.node[TAG])}, which this task cannot rebuild>"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> NoReturn:
        raise TypeError(f"{self!r} has no length. {_LOAD_IT}")

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError(f"{self!r} has no elements. {_LOAD_IT}")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name == "node" else f"{self!r} has no attribute {name!r}. {_LOAD_IT}")


class StoredValue(TypedValue):
    """A reference to a value in the controller's file store. As text it is `job://ID/PATH`, as `file_mounts` takes."""

    def __str__(self) -> str:
        return f"job://{self.node['job']}/{self.node['path']}" if "job" in self.node else repr(self)

    def __repr__(self) -> str:
        part = f"element {self.node['at']} of " if "at" in self.node else ""
        origin = f" from job {self.node['job']}" if "job" in self.node else ""
        return f"<{part}a stored {self.node['format']} of {self.node['bytes']:,} bytes{origin}>"


class _ReferenceDecoder(Decoder):
    def stored(self, reference: Node) -> StoredValue:
        return StoredValue(reference)


def register() -> None:
    """Put this module's classes on Airflow's allow-list. The plugin does so for DAGs that import nothing of ours."""
    allow_class(TypedValue)
    allow_class(StoredValue)


def note_origin(data: Any, controller_id: str, conn_id: str | None) -> Any:
    """Add to each reference in a result the controller that has the value, and the connection that leads there."""
    for reference in references_in(data):
        reference.update(controller_id=controller_id, conn_id=conn_id)
    return data


def result_of(job: "Job", conn_id: str | None) -> Any:
    """Return a job's result as a task returns it."""
    return to_xcom(note_origin(job.result, job.controller_id, conn_id)) if job.encoded else job.result


def to_xcom(data: Any) -> Any:
    """Return an encoded result as a task returns it. Dicts and lists stay what they are, for Airflow to map."""
    return _convert(data, lambda node: (StoredValue if node[TAG] == "stored" else TypedValue)(node))


def from_result(data: Any) -> Any:
    """Return the value of an encoded result, with a `StoredValue` for each part that is in a file."""

    def rebuild(node: Node) -> Any:
        try:
            return _ReferenceDecoder(find_class).decode(node)
        except DecodingError:
            # The next function may well have the class. `WarmfleetHook.load` raises the error.
            return TypedValue(node)

    return _convert(data, rebuild)


def find_class(module: str, qualname: str) -> type | None:
    """Return a class that this process has defined, even inside a function such as a `@dag`. Nothing is imported."""
    found = loaded_class(module, qualname) if module in sys.modules else None
    return found or _search_class(module, qualname, len(sys.modules))


@functools.lru_cache(maxsize=256)
def _search_class(module: str, qualname: str, module_count: int) -> type | None:
    """Search all modules and classes. That takes milliseconds, and Airflow reads each element of a list on its own.

    The answer is kept until a module is imported or a DAG file is read, since either may define the class anew.
    """
    if found := loaded_class(module, qualname):
        return found
    name, pending, seen = f"{module}:{qualname}", [object], set[int]()
    while pending:
        cls = pending.pop()
        if cls.__qualname__ == qualname and name_of(cls) == name:
            return cls
        pending += [each for each in type.__subclasses__(cls) if id(each) not in seen]
        seen.update(map(id, type.__subclasses__(cls)))
    return None


def allow_own_classes(function: Callable[..., Any]) -> None:
    """Let Airflow read the dataclasses and models that an ordinary task may pass to this function.

    Those are the classes in its annotations, and those of its own file and folder that it can see.
    """
    _search_class.cache_clear()
    function = inspect.unwrap(function)
    scope = getattr(function, "__globals__", {})
    folder = Path(scope.get("__file__") or "/nowhere/file").parent
    classes = [each for each in list(scope.values()) if _is_record(each) and _is_in(each, folder)]
    with contextlib.suppress(Exception):  # an annotation may name what only a type checker or the worker has
        pending = list(typing.get_type_hints(function).values())
        for annotation in pending:
            pending += typing.get_args(annotation)
        classes += filter(_is_record, pending)
    for cls in classes:
        with contextlib.suppress(ValueError):  # Airflow cannot read one that is defined inside a function
            allow_class(cls)


def _is_record(cls: object) -> bool:
    return isinstance(cls, type) and (dataclasses.is_dataclass(cls) or "__pydantic_fields__" in vars(cls))


def _is_in(cls: type, folder: Path) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return file is not None and Path(file).is_relative_to(folder) and "site-packages" not in Path(file).parts


def _convert(data: Any, convert_node: Callable[[Node], Any]) -> Any:
    if isinstance(data, list):
        return [_convert(each, convert_node) for each in data]
    if not isinstance(data, dict):
        return data
    if TAG not in data:
        return {key: _convert(each, convert_node) for key, each in data.items()}
    if data[TAG] == "dict" and all(isinstance(key, str) for key, _ in data["value"]):
        return {key: _convert(each, convert_node) for key, each in data["value"]}
    return convert_node(data)


register()
