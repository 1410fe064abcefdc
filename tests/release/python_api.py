"""Describe what a Python program can import: names, arguments, members, fields and values."""

import ast
import dataclasses
import enum
import inspect
import pkgutil
from importlib import import_module
from typing import Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel

import warmfleet.model
from tests.release.snapshot import argument

MODULES = (
    "warmfleet",
    "warmfleet.airflow",
    "warmfleet.backends.base",
    "warmfleet.backends.kubernetes",
    "warmfleet.backends.local",
    "warmfleet.backends.skypilot",
    "warmfleet.client",
    "warmfleet.client.embedded",
    "warmfleet.home",
    *(module.name for module in pkgutil.iter_modules(warmfleet.model.__path__, "warmfleet.model.")),
    "warmfleet.settings",
    "warmfleet.spec",
    "warmfleet.spec.models",
)
# These are public although the rest of their modules is not.
SINGLE_NAMES = (
    "warmfleet.airflow.blocks.Block",
    "warmfleet.airflow.blocks.ReleaseBlock",
    "warmfleet.airflow.blocks.ServiceBlock",
    "warmfleet.airflow.decorators.task.PoolFunctionOperator",
    "warmfleet.airflow.decorators.task.warmfleet_task",
    "warmfleet.backends.local.environment.INHERITED",
    "warmfleet.cli.main",
)
_SPECIAL_METHODS = ("__aenter__", "__aexit__", "__call__", "__enter__", "__exit__", "__iter__")
_PYDANTIC_MEMBERS = ("model_config", "model_post_init")


def python_api(recording=False):
    """Describe every public name.

    A recording leaves out what a module merely imports, and describes a class or a method only under the first path
    that reaches it. A check leaves out nothing, so a definition may move as long as its recorded path still works.
    """
    surface, described = {}, set()

    def add(path, value):
        if inspect.isclass(value) or inspect.isfunction(value):
            if not _is_ours(value) or (recording and value in described):
                return
            described.add(value)
        surface.update(_describe(path, value))
        if inspect.isclass(value):
            for name in _members(value):
                member = inspect.getattr_static(value, name, None)
                if inspect.isfunction(method := getattr(member, "__func__", member)):
                    add(f"{path}.{name}", method)

    for module in map(import_module, MODULES):
        names = getattr(module, "__all__", None) or _public(_defined_in(module) if recording else dir(module))
        surface[f"{module.__name__} exports"] = sorted(names)
        for name in sorted(names):
            add(f"{module.__name__}.{name}", getattr(module, name))
    for path in SINGLE_NAMES:
        add(path, pkgutil.resolve_name(path))
    return surface


def _describe(path, value):
    if inspect.isfunction(value):
        function = inspect.unwrap(value)
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        return {f"{'async ' * is_async}{path}()": _arguments(_parameters(value))}
    if inspect.isclass(value):
        return {subject: items for subject, items in _describe_class(path, value) if items}
    choices = _literals(value)
    return {f"{path} values": choices} if choices else {}


def _describe_class(path, cls):
    if issubclass(cls, enum.Enum):
        yield f"{path} values", [each.name if each.name == each.value else f"{each.name}={each.value}" for each in cls]
    elif issubclass(cls, BaseException):
        yield f"{path} is", [base.__name__ for base in cls.__mro__[1:-2]]
        yield (
            f"{path} sends",
            [argument(name, getattr(cls, name)) for name in ("code", "http_status") if name in dir(cls)],
        )
        return
    elif issubclass(cls, BaseModel):
        cls.model_rebuild()
        yield f"{path}()", ["*", *(_field(name, field) for name, field in cls.model_fields.items())]
        for name, field in cls.model_fields.items():
            yield f"{path}.{name} values", _literals(field.annotation)
    else:
        yield f"{path}()", _arguments(_constructor_parameters(cls))
    yield f"{path} has", _members(cls)
    yield f"{path} templates", sorted(getattr(cls, "template_fields", ()))
    if inspect.isabstract(cls):
        # As arguments, because a new abstract method breaks a subclass as a new required argument breaks a call.
        yield f"{path} subclass()", ["*", *(n if n in cls.__abstractmethods__ else f"{n}=..." for n in _members(cls))]


def _members(cls):
    """Return the names of the methods, properties and attributes that `cls` has from classes of ours."""
    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    names -= {*fields, *getattr(cls, "__members__", ()), *_PYDANTIC_MEMBERS}
    return sorted({*_public(names), *names.intersection(_SPECIAL_METHODS)})


def _constructor_parameters(cls):
    """Follow `**kwargs` through our base classes, since an operator takes most of its arguments that way."""
    constructors = [base.__init__ for base in cls.__mro__ if _is_ours(base) and "__init__" in vars(base)]
    found, rest = {}, []
    for constructor in constructors:
        parameters = _parameters(constructor)
        rest = [each for each in parameters if each.kind is each.VAR_KEYWORD]
        inherited = bool(found)
        for each in parameters[: len(parameters) - len(rest)]:
            found.setdefault(each.name, each.replace(kind=each.KEYWORD_ONLY) if inherited else each)
        if not rest:
            break
    return [*found.values(), *rest]


def _parameters(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]


def _arguments(parameters):
    items = []
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not any(item.startswith("*") for item in items):
            items.append("*")
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            items.append("*args" if each.kind is each.VAR_POSITIONAL else "**kwargs")
        else:
            items.append(each.name if each.default is each.empty else _optional(each.name, each.default))
    return items


def _field(name, field):
    return name if field.is_required() else _optional(name, field.get_default(call_default_factory=True))


def _optional(name, default):
    if isinstance(default, BaseModel):
        # The model's own line holds the defaults of its fields, and it may gain more.
        return argument(name, default.model_dump(mode="json", exclude_defaults=True))
    if isinstance(default, enum.Enum):
        return argument(name, default.value)
    is_plain = isinstance(default, str | bytes | int | float | tuple | list | dict | None)
    return argument(name, default) if is_plain else f"{name}=..."


def _literals(annotation):
    if get_origin(annotation) is Literal:
        return [str(value) for value in get_args(annotation)]
    return [value for part in get_args(annotation) for value in _literals(part)]


def _defined_in(module):
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            assigned = (node.id for node in names if isinstance(node.ctx, ast.Store) and node.id in vars(module))
            yield from (name for name in assigned if not isinstance(vars(module)[name], TypeVar))


def _public(names):
    return [name for name in names if not name.startswith("_")]


def _is_ours(value):
    return value.__module__.partition(".")[0] == "warmfleet"
