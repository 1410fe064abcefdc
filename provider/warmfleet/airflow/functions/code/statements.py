"""Prepares a `class` or a decorated `def` to run again on a worker, with the result that it had in Airflow.

Such a statement computes things, perhaps from Airflow's environment. Each expression whose value is still known is
therefore replaced by that value.
"""

import ast
import enum
import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from warmfleet.airflow.functions.code import objects
from warmfleet.airflow.functions.code.modules import Modules
from warmfleet.airflow.functions.code.source_files import Def, Excerpt, first_line_of
from warmfleet.airflow.functions.code.uses import chain_of, names_of
from warmfleet.airflow.functions.code.variables import UNBOUND, Site

# The source to run, and the values of names in it that take the place of variables.
Prepared = tuple[list[Excerpt], dict[str, Any]]
_Computed = tuple[ast.expr, object]


def prepare_class(cls: type, definition: ast.ClassDef, site: Site) -> Prepared:
    computed: list[_Computed] = []
    fields = _fields_of(cls)
    for name, written in _assignments(definition).items():
        if isinstance(written, ast.Call) and chain_of(written)[-1:] in (("field",), ("Field",)):
            defaults = [*written.args[:1], *(each.value for each in written.keywords if each.arg == "default")]
            written = defaults[0] if defaults else ast.Constant(None)
        if issubclass(cls, enum.Enum):
            # Only text, since `auto()`, a tuple or a `__new__` of its own makes another value of the expression.
            value = cls[name].value if name in cls.__members__ and "__new_member__" not in vars(cls) else None
            computed += [(written, value)] if type(value) is str and chain_of(written)[-1:] != ("auto",) else []
        else:
            value = getattr(fields[name], "default", UNBOUND) if name in fields else vars(cls).get(name, UNBOUND)
            computed.append((written, value))
    for method in definition.body:
        if isinstance(method, Def):
            computed += _defaults(method, inspect.unwrap(vars(cls).get(method.name)))  # type: ignore[arg-type]
    return _replacing(computed, definition, site, None)


def later_attributes(cls: type, definition: ast.ClassDef, site: Site) -> dict[str, Any]:
    """Return the attributes that may have changed since the class was defined, such as a registry of subclasses."""
    if issubclass(cls, enum.Enum):
        return {}
    found = {}
    for name, written in _assignments(definition).items():
        value = vars(cls).get(name, UNBOUND)
        is_changed = isinstance(written, ast.Constant) and type(value) in objects.SCALARS and value != written.value
        if (is_changed or type(value) in (list, dict, set)) and name not in _fields_of(cls):
            found[name] = value
    own = site.variable(definition.name)
    for statement in own.changes if own.value is cls else ():
        for target in getattr(statement, "targets", None) or [getattr(statement, "target", statement)]:
            found |= {name: vars(cls)[name] for name in chain_of(target)[1:2] if name in vars(cls)}
    return found


def prepare_decorated(wrapper: Any, modules: Modules, *, is_task: bool) -> tuple[str, Site, Prepared] | None:
    """Return the name, place and source of the `def` whose decorators made a library's wrapper, if there is one."""
    function, layers = inspect.unwrap(wrapper), [wrapper]
    while layers[-1].__wrapped__ is not function:
        layers.append(layers[-1].__wrapped__)
    if not isinstance(function, FunctionType) or not modules.has_source(function):
        return None
    definition, site = modules.locate(function)
    if not isinstance(definition, Def):
        return None
    decorators = list(definition.decorator_list)
    while any(site.involves_airflow(each.func if isinstance(each, ast.Call) else each) for each in decorators):
        del decorators[0]
    # The user's own decorators above these have wrapped `wrapper` in turn, or only registered it.
    while len(decorators) > len(layers) and modules.is_users(site.look_up(chain_of(decorators[0]))):
        del decorators[0]
    own = site.variable(definition.name)
    wrapped_afterwards = any(own.value is each for each in (*layers[1:], function))
    if not decorators or wrapped_afterwards or any(isinstance(each, ast.Assign) for each in own.bindings):
        return None
    excerpts, given = _replacing(list(_defaults(definition, function)), definition, site, len(decorators))
    if is_task and len(site.scopes) == 1:
        # In a loop, the variables that the decorators used have moved on since.
        then = site.frames.get((site.file.filename, 1, "<module>"), {})
        used = [name for name in names_of(excerpts[0].uses().now) if name in then]
        given |= {name: then[name] for name in used if then[name] is not site.namespace.get(name)}
    # What is registered with it, as with `singledispatch`. A statement such as `helper.cache_clear()` is left out.
    changes = [each for each in own.changes if isinstance(each, Def) or "register" in ast.dump(each)]
    excerpts += map(site.file.excerpt, (own.value is wrapper and own.making_statements(changes)) or ())
    return definition.name, site, (excerpts, given)


def _replacing(computed: list[_Computed], node: ast.stmt, site: Site, decorators: int | None) -> Prepared:
    # A framework may have put something else in a value's place, but hardly plain data.
    known = [(written, value) for written, value in computed if not _is_literal(written) and _is_data(value)]
    known.sort(key=lambda each: (each[0].lineno, each[0].col_offset))
    given = {f"_captured_{number}": value for number, (_, value) in enumerate(known)}
    names = [(written, name) for (written, _), name in zip(known, given, strict=True)]
    return [site.file.excerpt(node, decorators=decorators, names=names)], given


def _assignments(definition: ast.ClassDef) -> dict[str, ast.expr]:
    """Return the expression of each attribute that a class assigns once, except for the settings of frameworks."""
    found: dict[str, ast.expr | None] = {}
    for statement in definition.body:
        match statement:
            case ast.Assign([ast.Name(name)], written) | ast.AnnAssign(ast.Name(name), _, ast.expr() as written):
                found[name] = None if name in found or name.startswith("__") or name == "model_config" else written
            case _:
                pass
    return {name: written for name, written in found.items() if written is not None}


def _fields_of(cls: type) -> dict[str, Any]:
    fields = {**getattr(cls, "__dataclass_fields__", {}), **vars(cls).get("__pydantic_fields__", {})}
    return {name: each for name, each in fields.items() if "ClassVar" not in str(getattr(each, "type", ""))}


def _defaults(definition: Def, function: object) -> Iterator[_Computed]:
    if isinstance(function, FunctionType) and function.__code__.co_firstlineno == first_line_of(definition):
        given = definition.args
        yield from zip(reversed(given.defaults), reversed(function.__defaults__ or ()), strict=False)
        for parameter, written in zip(given.kwonlyargs, given.kw_defaults, strict=True):
            if written is not None:
                yield written, (function.__kwdefaults__ or {}).get(parameter.arg, UNBOUND)


def _is_literal(written: ast.expr) -> bool:
    return not any(isinstance(each, ast.Name) for each in ast.walk(written))


def _is_data(value: object) -> bool:
    if type(value) in objects.CONTAINERS:
        return all(map(_is_data, value))  # type: ignore[call-overload]
    return objects.is_plain(value) or type(value).__module__.partition(".")[0] in ("datetime", "pathlib", "pendulum")
