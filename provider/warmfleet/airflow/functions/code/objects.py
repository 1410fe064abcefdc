"""Looks at a live object and says what kind it is, without calling any of its code."""

import collections
import dataclasses
import enum
import functools
import gc
import io
import logging
import re
import socket
import struct
import subprocess
import threading
import types
import typing
from collections.abc import Iterator
from typing import Any

from warmfleet.airflow.functions.code.bundle import ORCHESTRATORS

SCALARS = (type(None), bool, int, float, str)
CONTAINERS = (list, tuple, set, frozenset)
# A call that makes an equal object: the module and the name of the callable, then its arguments.
Recipe = tuple[str, str, tuple[Any, ...], dict[str, Any]]

_MOST_PARTS_SEARCHED = 5000
_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType, logging.Logger)
_SECRET_NAME = re.compile(
    r"(password|passwd|pwd|passphrase|(^|_)pass|secret|token|credentials?|authorization"
    r"|(api|access|private|secret)[-_]?key)$",
    re.IGNORECASE,
)
_PASSWORD_INSIDE = re.compile(r"://[^/:@\s]*:([^/\s]+)@|\b(?:password|pwd)=([^;&\s]+)", re.IGNORECASE)


def is_plain(value: object) -> bool:
    """Tell whether JSON gives the value back exactly."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    return type(value) in SCALARS or (type(value) is list and all(map(is_plain, value)))


def is_airflows(value: object) -> bool:
    """Tell whether the value is an instance of a class of Airflow's or of Warmfleet's, such as a DAG or a task."""
    return not isinstance(value, type) and any(_package(each) in ORCHESTRATORS for each in type(value).__mro__)


def is_mock(value: object) -> bool:
    """Tell whether the value is a mock, or the function that `autospec` has put around one."""
    inner = vars(value).get("mock") if type(value) is types.FunctionType else value
    return any(each.__module__ == "unittest.mock" for each in type(inner).__mro__)


def comes_from_airflow(value: object) -> bool:
    """Tell whether the value is such an instance, or one of their modules, classes or functions."""
    if isinstance(value, functools.partial):
        return comes_from_airflow(value.func)
    return is_airflows(value) or (isinstance(value, _SHARED) and _package(value) in ORCHESTRATORS)


def type_name(value: object) -> str:
    package = _package(type(value)).lstrip("_")
    name = type(value).__name__
    return name if package == "builtins" or package.startswith("unusual_prefix_") else f"{package}.{name}"


def recipe_for(value: Any) -> Recipe | None:
    """Return how to make a common object of the standard library again."""
    kind = type(value)
    if kind is re.Pattern:
        return "re", "compile", (value.pattern, value.flags), {}
    if isinstance(value, logging.Logger):
        return "logging", "getLogger", () if value is logging.root else (value.name,), {}
    if kind is functools.partial:
        return "functools", "partial", (value.func, *value.args), value.keywords
    if kind is collections.defaultdict:
        return "collections", "defaultdict", (value.default_factory, dict(value)), {}
    if kind in (collections.OrderedDict, collections.Counter):
        return "collections", kind.__name__, (dict(value),), {}
    if kind is collections.deque:
        return "collections", "deque", (list(value), value.maxlen), {}
    if kind is types.MappingProxyType:
        return "types", "MappingProxyType", (dict(value),), {}
    if kind is types.SimpleNamespace:
        return "types", "SimpleNamespace", (), vars(value)
    if kind is slice:
        return "builtins", "slice", (value.start, value.stop, value.step), {}
    if kind is struct.Struct:
        return "struct", "Struct", (value.format,), {}
    if kind is object:
        return "builtins", "object", (), {}
    if _package(kind) == "pydantic" and kind.__name__ in ("SecretStr", "SecretBytes"):
        return "pydantic", kind.__name__, (value.get_secret_value(),), {}
    if kind.__module__ == "string" and kind.__name__ == "Template":
        return "string", "Template", (value.template,), {}
    return None


def attributes_of(value: object) -> dict[str, Any] | None:
    """Return all that an instance holds, or None if a base class that is written in C may hold more."""
    slots = {
        name: member
        for cls in type(value).__mro__
        for name, member in vars(cls).items()
        if "__slots__" in vars(cls) and isinstance(member, types.MemberDescriptorType)
    }
    try:
        object.__new__(type(value))
    except TypeError:
        return None
    found = dict(getattr(value, "__dict__", {}))
    for name, member in slots.items():
        try:
            found[name] = member.__get__(value)
        except AttributeError:  # the slot is empty
            continue
    return found


def live_resource_in(value: object) -> str | None:
    """Describe a part of the value that belongs to this process, such as "a lock". Return None if it has none."""
    seen, waiting = {id(value)}, collections.deque([value])
    while waiting and len(seen) < _MOST_PARTS_SEARCHED:
        part = waiting.popleft()
        if kind := _resource_kind(part):
            return kind if part is value else f"an object of type {type_name(value)} that holds {kind}"
        for inner in gc.get_referents(part):
            if id(inner) not in seen and type(inner) not in SCALARS and not isinstance(inner, _SHARED):
                seen.add(id(inner))
                waiting.append(inner)
    return None


def record_classes_in(annotation: object) -> Iterator[type]:
    """Yield the enums, dataclasses, named tuples and pydantic models that an evaluated annotation mentions."""
    cls = typing.get_origin(annotation) or annotation
    if isinstance(cls, type) and (
        dataclasses.is_dataclass(cls)
        or issubclass(cls, enum.Enum)
        or any(name in vars(base) for base in cls.__mro__ for name in ("_fields", "__pydantic_fields__"))
    ):
        yield cls
    for argument in typing.get_args(annotation):
        yield from record_classes_in(argument)


def secrets_in(name: object, value: object) -> Iterator[str]:
    """Yield the text in a constant that looks secret by its name, or by its place in an address."""
    if type(value).__name__ == "SecretStr":
        yield value.get_secret_value()  # type: ignore[attr-defined]
    elif isinstance(value, bytes):
        yield from secrets_in(name, value.decode(errors="replace"))
    elif isinstance(value, str):
        if isinstance(name, str) and _SECRET_NAME.search(name):
            yield value
        yield from (match[1] or match[2] for match in _PASSWORD_INSIDE.finditer(value))
    elif type(value) is dict:
        for key, each in value.items():
            yield from secrets_in(key, each)
    elif type(value) in (list, tuple):
        for each in value:  # type: ignore[attr-defined]
            yield from secrets_in(name, each)


def _resource_kind(value: object) -> str | None:
    kind = type(value)
    if isinstance(value, socket.socket) or any(hasattr(kind, name) for name in ("commit", "fetchone")):
        return "an open connection"
    if isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO):
        return "an open file"
    if hasattr(kind, "acquire") and hasattr(kind, "release"):
        return "a lock"
    if isinstance(value, threading.Thread | subprocess.Popen):
        return "a thread or a process"
    if isinstance(value, types.GeneratorType | types.CoroutineType | types.AsyncGeneratorType):
        return "a generator"
    return None


def _package(definition: object) -> str:
    name = getattr(definition, "__name__" if isinstance(definition, types.ModuleType) else "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""
