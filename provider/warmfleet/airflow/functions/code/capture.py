"""Follows a function to everything that it uses, and describes each part so that a worker can make it again.

| What the function reaches | How it travels |
| --- | --- |
| a library, or a name imported from one | as an import |
| a module of the bundle, or a name imported from one | as an import, with the module's file |
| a function or class of the DAG file | as its source, with the variables that it uses |
| a constant, or an instance of the user's own class | as the value that it has now |
| any other object, such as a schema or a retrying wrapper | as the statements that made it |

A module of the bundle that imports Airflow is taken apart like the DAG file, since the worker must not import it.
"""

import ast
import builtins
import contextlib
import enum
import json
import sys
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from warmfleet.airflow import config
from warmfleet.airflow.functions.code import objects
from warmfleet.airflow.functions.code.bundle import ORCHESTRATORS, modules_named
from warmfleet.airflow.functions.code.graph import CannotTravelError, Graph, Node, Reference
from warmfleet.airflow.functions.code.modules import Modules
from warmfleet.airflow.functions.code.source_files import Excerpt
from warmfleet.airflow.functions.code.statements import later_attributes, prepare_class, prepare_decorated
from warmfleet.airflow.functions.code.uses import Chain, Import, Uses, chain_of, names_of
from warmfleet.airflow.functions.code.variables import UNBOUND, Passed, Site, Variable
from warmfleet.runtime.values import EncodingError
from warmfleet.runtime.values.scalars import encode_scalar

_MAKE_IT_THERE = "Make it inside the function, or in a warm loader to keep it between calls."
_FUNCTION_NAMES = ("__name__", "__doc__", "__module__")


class Capture:
    """Describes one function or loader.

    :param shared: a number for each class that the call's loaders use. The worker makes such a class only once, so that
        a warm value is an instance of the same class that the function knows.
    :param passed: the globals that are known to travel. With it the graph is incomplete, and serves only as a check.
    """

    def __init__(
        self, root: Any, modules: Modules, shared: dict[type, int], *, is_loader: bool, passed: Passed | None = None
    ) -> None:
        self.globals: list[Variable] = []  # that it has followed
        self._passed = passed
        self.graph = Graph(modules=modules.table)
        self._root = root
        self._modules = modules
        self._shared = shared
        self._is_loader = is_loader

    def value(self, value: Any) -> Reference:
        if type(value) in objects.SCALARS:
            return value
        if objects.is_mock(value) and config.flag("in_process"):
            return None  # the function itself will be called, and what is described here is only checked
        if id(value) in self.graph.known:
            return self.graph.known[id(value)][0]
        try:
            with self.graph.attempt():
                return self._describe(value)
        except CannotTravelError as error:
            variable = None if error.final else self._modules.variable_holding(value)
            if variable is None or (variable.identity, "looking") in self.graph.known:
                raise
            return self._variable(variable)

    def optional(self, values: Iterable[object]) -> None:
        """Add the values that can travel. The worker makes each of them only if an argument needs it."""
        for value in values:
            with contextlib.suppress(CannotTravelError):
                self.value(value)

    def annotated_classes(self, function: FunctionType) -> list[type]:
        """Return the classes of values that the function's annotations mention."""
        node, site = self._modules.locate(function)
        found = [site.look_up(chain) for chain in sorted(site.file.excerpt(node, decorators=0).uses().annotations)]
        with contextlib.suppress(NameError):  # Python 3.14 evaluates them only now
            found += function.__annotations__.values()
        classes = (cls for each in found for cls in objects.record_classes_in(each))
        return [cls for cls in classes if not objects.comes_from_airflow(cls)]

    def _describe(self, value: Any) -> Reference:
        if isinstance(value, ModuleType):
            return self._import(value.__name__, "", value)
        if objects.is_airflows(value):
            raise CannotTravelError(
                f"an object of Airflow's ({type(value).__name__})",
                "The DAG is never built on the worker. Pass what the function needs from it as an argument, and "
                "move code that two tasks share into a plain function.",
                final=True,
            )
        if found := self._by_name(value):
            return found
        if isinstance(value, FunctionType) and self._modules.has_source(value):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if "__wrapped__" in getattr(value, "__dict__", ()) and not self._modules.is_users(type(value)):
            return self._decorated(value)
        node: Node = {}
        reference = self.graph.add(node, id(value), value)
        node.update(self._content(value))
        return reference

    def _content(self, value: Any) -> Node:
        kind = type(value)
        if kind in (list, dict) and objects.is_plain(value):
            return {"kind": "json", "text": json.dumps(value)}
        if kind is dict:
            self.graph.constants += [(key, each) for key, each in value.items() if isinstance(key, str)]
            return {"kind": "dict", "items": [self.value(part) for pair in value.items() for part in pair]}
        if kind in objects.CONTAINERS:
            items = value if kind in (list, tuple) else sorted(value, key=repr)
            return {"kind": kind.__name__, "items": [self.value(each) for each in items]}
        if isinstance(value, enum.Enum):
            if value.name not in kind.__members__:  # a combination of flags
                return self._call(self.value(kind), [value.value], {})
            return {"kind": "attribute", "of": self.value(kind), "name": value.name}
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return self._call(self.value(kind._make), [tuple(value)], {})
        if isinstance(value, MethodType | BuiltinFunctionType | MethodDescriptorType):
            owner = value.__objclass__ if isinstance(value, MethodDescriptorType) else value.__self__
            if getattr(owner, value.__name__, None) == value:
                return {"kind": "attribute", "of": self.value(owner), "name": value.__name__}
        if recipe := objects.recipe_for(value):
            return self._call(self._import(*recipe[:2]), *recipe[2:])
        if not self._modules.is_users(kind):
            with contextlib.suppress(EncodingError):
                if scalar := encode_scalar(value):
                    return {"kind": "scalar", "value": scalar}
        elif (attributes := objects.attributes_of(value)) is not None:
            return {"kind": "instance", "of": self.value(kind), "attributes": self._named(attributes)}
        raise _unknown(value)

    def _call(self, function: Reference, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Node:
        return {"kind": "call", "of": function, "items": list(map(self.value, args)), "kwargs": self._named(kwargs)}

    def _named(self, values: Mapping[str, Any]) -> dict[str, Reference]:
        self.graph.constants += values.items()
        return {name: self.value(each) for name, each in values.items()}

    def _by_name(self, value: Any) -> Reference:
        """Describe a function or class that can be imported, or that is an attribute of a class."""
        module, qualname = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
        if not isinstance(module, str) or not isinstance(qualname, str) or isinstance(value, MethodType):
            return None
        if isinstance(value, FunctionType) and self._modules.is_taken_apart(value.__globals__):
            namespace = value.__globals__
        else:
            namespace = self._modules.namespace(module) or {}
        first, *others = qualname.split(".")
        owner, found = None, namespace.get(first)
        for name in others:
            owner, found = found, getattr(found, name, None)
        if found is not value:
            return None
        if owner is not None:
            node = {"kind": "attribute", "of": self.value(owner), "name": others[-1]}
            return self._note_class(value, self.graph.add(node, id(value), value))
        return None if self._modules.is_taken_apart(namespace) else self._import(module, first, value)

    def _import(self, module: str, name: str, value: Any = None) -> Reference:
        is_error = isinstance(value, type) and issubclass(value, BaseException) and objects.comes_from_airflow(value)
        if is_error:
            module, name = value.__module__, value.__name__
        if (module, name) in self.graph.known:
            return self.graph.known[module, name][0]
        self.graph.imports.append((Import(module, (name,) if name else ()), ""))
        node: Node = {"kind": "import", "module": module, "name": name}
        if is_error:  # a worker without Airflow makes a class of the same name, so that a function can raise it
            node["bases"] = [self.value(each) for each in value.__bases__]
        return self._note_class(value, self.graph.add(node, (module, name)))

    def _note_class(self, value: object, reference: Reference) -> Reference:
        if isinstance(value, type):
            self.graph.classes.append((value, reference))
        return reference

    def _function(self, function: FunctionType) -> Reference:
        """Describe a function by its bare `def`. What its decorators made of it is a value of its own."""
        definition, site = self._modules.locate(function)
        excerpt = site.file.excerpt(definition, decorators=0)
        node: Node = {"kind": "function", "excerpts": [excerpt], "qualname": function.__qualname__}
        reference = self.graph.add(node, id(function), function)
        node["module"] = self._modules.index(site)
        # Python renames `self.__name` after the class around the code.
        node["class"] = next(
            (each.name for each in site.file.ancestors(definition) if type(each) is ast.ClassDef), None
        )
        uses = excerpt.uses()
        # A class inside the function may look its annotations up, as a pydantic model does.
        optional = uses.annotations if "class " in excerpt.source else set()
        node |= self._bind(site, uses, set(), optional, set())
        node["cells"] |= {name: self._cell(site.variable(name)) for name in site.cells}
        given = definition.args
        named = {each.arg: default for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
        defaults = function.__defaults__ or ()
        written: list[ast.expr | None] = [*[None] * len(defaults), *given.defaults][len(given.defaults) :]
        node["defaults"] = [self._default(*pair, site) for pair in zip(defaults, written, strict=True)]
        node["keywords"] = {
            name: self._default(each, named.get(name), site) for name, each in (function.__kwdefaults__ or {}).items()
        }
        parameters = [each.arg for each in (*given.posonlyargs, *given.args)]
        self.graph.constants += zip(reversed(parameters), reversed(defaults), strict=False)
        self.graph.constants += (function.__kwdefaults__ or {}).items()
        node["attributes"] = self._attributes(vars(function))
        if "__wrapped__" in vars(function):  # `functools.wraps` has given it the names of another function
            node["attributes"] |= self._named({name: getattr(function, name) for name in _FUNCTION_NAMES})
        return reference

    def _default(self, value: object, written: ast.expr | None, site: Site) -> Reference:
        try:
            return self.value(value)
        except CannotTravelError as error:
            if error.final or written is None:
                error.names[:0] = chain_of(written)[:1] if written else ()
                raise
            excerpt = Excerpt(f"default = {ast.unparse(written)}\n", written.lineno)
            return self._statements([excerpt], "default", site, value)

    def _class(self, cls: type) -> Reference:
        definition, site = self._modules.locate_class(cls)
        self.graph.constants += vars(cls).items()
        excerpts, given = prepare_class(cls, definition, site)
        reference = self._statements(excerpts, definition.name, site, cls, given, shown=1)
        self.graph.nodes[reference[0]]["attributes"] = self._attributes(later_attributes(cls, definition, site))
        return reference

    def _attributes(self, values: Mapping[str, Any]) -> dict[str, Reference]:
        """Describe those attributes of a function or class that can travel."""
        found = {}
        for name, value in values.items():
            with contextlib.suppress(CannotTravelError):
                found[name] = self.value(value)
        return found

    def _decorated(self, wrapper: Any) -> Reference:
        """Describe what a library's decorator made, such as a retry or a cache, by applying that decorator again."""
        prepared = prepare_decorated(wrapper, self._modules, is_task=wrapper is self._root)
        if prepared is None:
            raise CannotTravelError(
                "a function that a library has wrapped", "Apply the decorator with `@`, above the function's `def`."
            )
        name, site, (excerpts, given) = prepared
        return self._statements(excerpts, name, site, wrapper, given, shown=1)

    def _statements(
        self,
        excerpts: list[Excerpt],
        name: str,
        site: Site,
        value: object,
        given: Mapping[str, Any] | None = None,
        shown: int = 0,
    ) -> Reference:
        """Describe the value that running some statements leaves in the variable `name`.

        :param given: values for names in the statements, which take the place of the variables
        :param shown: how many of the excerpts a traceback may quote. An assignment may have a password in it.
        """
        node: Node = {"kind": "statements", "excerpts": excerpts, "name": name, "shown": shown}
        reference = self.graph.add(node, None if value is UNBOUND else id(value), value)
        if isinstance(value, type):
            if self._is_loader:
                self._shared.setdefault(value, len(self._shared))
            node |= {"qualname": value.__qualname__, "shared": self._shared.get(value)}
            self._note_class(value, reference)
        node["module"] = self._modules.index(site)
        node["is_local"] = len(site.scopes) > 1
        node["evaluates_annotations"] = site.file.evaluates_annotations
        uses = Uses()
        for excerpt in excerpts:
            try:
                each = excerpt.uses(evaluates_annotations=site.file.evaluates_annotations)
            except SyntaxError:  # a block with a `return` in it
                raise _unknown(value) from None
            own = {*(given or ()), *([name] if excerpt is not excerpts[0] else [])}
            uses.now |= {chain for chain in each.now if chain[0] not in own}
            uses.later |= each.later
            uses.annotations |= each.annotations
            uses.imports += each.imports
        for needed in names_of(uses.now):
            variable = site.variable(needed)
            if needed == name or (variable.value is UNBOUND and not hasattr(builtins, needed)):
                raise CannotTravelError(
                    f"defined with {needed!r}, a variable that no longer has the value it had then",
                    "Move the definition to the top level of the file, or into the function.",
                )
        # A class may have a method that builds the DAG, beside those that the function calls.
        in_methods = uses.later if isinstance(value, type) else ()
        for_airflow = {each for each in in_methods if _is_imported_from_airflow(site.variable(each[0]))}
        uses.later -= for_airflow
        node |= self._bind(site, uses, uses.now, uses.annotations, for_airflow)
        node["needed"] = names_of(uses.now)
        node["given"] = self._named(given or {})
        return reference

    def _bind(self, site: Site, uses: Uses, now: set[Chain], annotations: set[Chain], optional: set[Chain]) -> Node:
        """Describe the variables that some code uses: as `cells` if they are local, and else as `globals`.

        :param optional: what the code can do without, as it can without its `annotations`
        """
        required = now | uses.later
        # Importing Airflow takes seconds, which no annotation is worth.
        optional = optional | {each for each in annotations if not _is_imported_from_airflow(site.variable(each[0]))}
        self.graph.imports += [(each, site.package) for each in uses.imports]
        found: Node = {"cells": {}, "globals": [], "submodules": []}
        found["optional"] = [name for name in names_of(optional) if name not in names_of(required)]
        is_imported = not self._modules.is_taken_apart(site.namespace)
        if is_imported:
            self.graph.imports.append((Import(site.namespace["__name__"]), ""))
        for name in names_of(required, optional):
            variable = site.variable(name)
            if is_imported and not variable.is_local:
                continue
            chains = sorted(chain for chain in required | optional if chain[0] == name)
            with contextlib.suppress(*[CannotTravelError] if name in found["optional"] else []), self.graph.attempt():
                if variable.is_local:
                    found["cells"][name] = self._cell(variable)
                elif (reference := self._variable(variable)) is not UNBOUND:
                    found["globals"].append([self._modules.index(site), name, reference])
                if isinstance(variable.value, ModuleType) and not self._is_optional_import(variable):
                    self._bind_attributes(variable.value, chains, found)
        return found

    def _bind_attributes(self, module: ModuleType, chains: list[Chain], found: Node) -> None:
        """Add what code reads from a module: the `b` of `import a.b`, or the parts of a module that is taken apart."""
        site = self._modules.site_of(module)
        for chain in chains:
            if site is not None and len(chain) > 1:
                if (reference := self._variable(site.global_variable(chain[1]))) is not UNBOUND:
                    found["globals"].append([self._modules.index(site), chain[1], reference])
                continue
            inner: Any = module
            for name in chain[1:]:
                path, inner = f"{inner.__name__}.{name}", vars(inner).get(name)
                if not isinstance(inner, ModuleType) or inner.__name__ != path:
                    self.graph.constants.append((name, inner))
                    break
                found["submodules"].append([chain[0], self._import(path, "")])

    def _cell(self, variable: Variable) -> Reference:
        key = variable.identity, "cell"
        if key in self.graph.known:
            return self.graph.known[key][0]
        node: Node = {"kind": "cell"}
        reference = self.graph.add(node, key, variable)
        if (content := self._variable(variable)) is not UNBOUND:
            node["of"] = content
        return reference

    def _variable(self, variable: Variable) -> Reference:
        """Describe a variable's value, or return UNBOUND if it has none."""
        key = variable.identity, "value"
        if self._passed is not None and variable in self._passed:
            return None
        if key not in self.graph.known:
            try:
                with self.graph.attempt():
                    self.graph.known[variable.identity, "looking"] = None, variable
                    self.graph.known[key] = self._describe_variable(variable), variable
            except CannotTravelError as error:
                error.names.insert(0, variable.name)
                # The variable of a closure may yet be made again together with the function that has it.
                error.final = error.final or not variable.is_local
                raise
            self.globals += [] if variable.is_local else [variable]
        return self.graph.known[key][0]

    def _describe_variable(self, variable: Variable) -> Reference:
        value, site = variable.value, variable.site
        if self._is_optional_import(variable):
            statements, _ = variable.optional_import() or ([], [])
            return self._statements(list(map(site.file.excerpt, statements)), variable.name, site, UNBOUND)
        if variable.name == getattr(self._root, "__name__", None) and objects.is_airflows(value):
            return self.value(self._root)  # the function calls itself, and its name now stands for the task
        if value is UNBOUND:
            return UNBOUND
        self.graph.constants.append((variable.name, value))
        if type(value) in objects.SCALARS or objects.is_airflows(value):
            return self.value(value)
        if isinstance(value, ModuleType) and (inside := self._modules.site_of(value)):
            return self.graph.add({"kind": "module", "module": self._modules.index(inside)})
        if source := variable.imported_as():
            inside = self._modules.site_of(sys.modules[source[0]])
            if inside is not None and source[1] and inside.namespace is not site.namespace:
                return self._variable(inside.global_variable(source[1]))
            return self._import(*source, value)
        try:
            return self.value(value)
        except CannotTravelError as error:
            excerpts = None if error.final else self._remake(variable)
            if not excerpts:
                raise
            return self._statements(excerpts, variable.name, site, value)

    def _remake(self, variable: Variable) -> list[Excerpt] | None:
        """Return the statements that make the variable's value again, if running them would give the same one."""
        if resource := objects.live_resource_in(variable.value):
            raise CannotTravelError(resource, _MAKE_IT_THERE, final=True)
        site = variable.site
        statements = variable.making_statements(variable.bindings + variable.changes) if variable.bindings else None
        for statement in statements or ():
            try:
                used = names_of(site.file.excerpt(statement).uses().now)
            except SyntaxError:
                return None
            for other in map(site.variable, set(used) - {variable.name}):
                later = other.bindings if other.site.scopes[0] is site.scopes[0] else []
                if any(each.lineno > (statement.end_lineno or 0) for each in later):
                    return None
        return statements and [site.file.excerpt(each) for each in statements]  # type: ignore[return-value]

    def _is_optional_import(self, variable: Variable) -> bool:
        """Tell whether a variable depends on which libraries are installed. The user's own modules always travel."""
        _, imports = variable.optional_import() or ([], [])
        names = [name for each in imports for name in modules_named(each, variable.site.package)[:1]]
        tops = {name.partition(".")[0] for name in names}
        return bool(tops) and not any(top in ORCHESTRATORS or self._modules.bundle.has(top) for top in tops)


def _is_imported_from_airflow(variable: Variable) -> bool:
    return objects.comes_from_airflow(variable.value) and variable.imported_as() is not None


def _unknown(value: object) -> CannotTravelError:
    if resource := objects.live_resource_in(value):
        return CannotTravelError(resource, _MAKE_IT_THERE, final=True)
    return CannotTravelError(
        f"an object of type {objects.type_name(value)}",
        "Assign it to a name of its own at the top level of the file, or make it inside the function.",
    )
