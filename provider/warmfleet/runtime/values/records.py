"""Instances of the user's own classes: dataclasses, pydantic models, named tuples and enums.

An instance is rebuilt from its fields, as `copy` would do it. No constructor or validator runs, so data cannot have one
called, and a value that a validator has converted once is not converted again.
"""

from __future__ import annotations

import dataclasses
import enum
import re
import sys
from typing import Any

from .errors import DecodingError
from .scalars import is_instance

# Airflow names a DAG file's module after a hash of its path, which differs between machines and versions of a bundle.
_DAG_PREFIX = re.compile(r"^unusual_prefix_[0-9a-f]+_")


def module_name(name: str) -> str:
    """Return the name of a module as encoded data gives it."""
    return _DAG_PREFIX.sub("unusual_prefix_", name)


def name_of(cls: type) -> str:
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


def loaded_class(module: str, qualname: str) -> type | None:
    """Return a class of a module that has been imported already. Nothing is imported, not even lazily."""
    names = [module] if module in sys.modules else [name for name in list(sys.modules) if module_name(name) == module]
    for name in reversed(names):
        found: Any = sys.modules[name]
        for step in qualname.split("."):
            found = getattr(found, "__dict__", {}).get(step)
        if isinstance(found, type):
            return found
    return None


def take_apart(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the kind of a record and its state, or None if the value is no record."""
    if isinstance(value, enum.Flag):
        return "enum", {"flags": value.value}
    if isinstance(value, enum.Enum):
        return "enum", {"name": value.name}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "named tuple", dict(zip(value._fields, value))
    if is_instance(value, "pydantic.main", "BaseModel") and hasattr(value, "__pydantic_fields_set__"):
        state = {name: each for name, each in vars(value).items() if name in type(value).model_fields}
        hidden = {name: getattr(value, name, None) for name in ("__pydantic_extra__", "__pydantic_private__")}
        state.update((name, each) for name, each in hidden.items() if each is not None)
        return "model", {**state, "__pydantic_fields_set__": sorted(value.__pydantic_fields_set__)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # With what `__post_init__` has added, since that will not run again.
        names = [*(field.name for field in dataclasses.fields(value)), *getattr(value, "__dict__", ())]
        return "dataclass", {n: getattr(value, n) for n in names if hasattr(value, n) and not n.startswith("__")}
    return None


def put_together(kind: str, cls: Any, state: dict[str, Any]) -> Any:
    """Return the instance of `cls` that has this state."""
    if kind == "enum" and issubclass(cls, enum.Enum):
        if "flags" in state and issubclass(cls, enum.Flag):
            return cls(state["flags"])
        _require(cls, [state["name"]], cls.__members__, "has no member")
        return cls.__members__[state["name"]]
    if kind == "named tuple" and issubclass(cls, tuple) and hasattr(cls, "_fields"):
        _require(cls, cls._fields, state)
        return tuple.__new__(cls, [state[name] for name in cls._fields])
    if kind == "model" and issubclass(cls, getattr(sys.modules.get("pydantic.main"), "BaseModel", ())):
        return _model(cls, state)
    if kind == "dataclass" and dataclasses.is_dataclass(cls):
        return _dataclass(cls, state)
    raise DecodingError(f"A value was a {kind} of the class {name_of(cls)}, but here that class is no {kind}.")


def _model(cls: Any, state: dict[str, Any]) -> Any:
    _require(cls, cls.model_fields, state)
    instance = object.__new__(cls)
    vars(instance).update((name, state[name]) for name in cls.model_fields)
    object.__setattr__(instance, "__pydantic_fields_set__", set(state["__pydantic_fields_set__"]))
    if not cls.__pydantic_root_model__:
        for name in ("__pydantic_extra__", "__pydantic_private__"):
            object.__setattr__(instance, name, state.get(name))
    return instance


def _dataclass(cls: Any, state: dict[str, Any]) -> Any:
    fields = dataclasses.fields(cls)
    _require(cls, [field.name for field in fields if field.init], state)
    instance = object.__new__(cls)
    for field in fields:
        if field.name in state:
            object.__setattr__(instance, field.name, state.pop(field.name))
    getattr(instance, "__dict__", {}).update(state)
    return instance


def _require(cls: type, names: Any, present: Any, problem: str = "has gained the field") -> None:
    for name in names:
        if name not in present:
            raise DecodingError(
                f"The class {cls.__qualname__} {problem} {name!r}: it has changed since the value was made. "
                "Run the task that made the value again."
            )
