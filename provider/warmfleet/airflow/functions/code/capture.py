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

import contextlib
import enum
import json
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from warmfleet.airflow import config
from warmfleet.airflow.functions.code import objects
from warmfleet.airflow.functions.code.definitions import Definitions
from warmfleet.airflow.functions.code.graph import CannotTravelError, Graph, Node, Reference, cannot_travel
from warmfleet.airflow.functions.code.modules import Modules
from warmfleet.airflow.functions.code.names import Names
from warmfleet.airflow.functions.code.uses import Import
from warmfleet.airflow.functions.code.variables import Passed
from warmfleet.runtime.values import EncodingError
from warmfleet.runtime.values.scalars import encode_scalar


class Capture:
    """Describes one function or loader.

    :param shared: a number for each class that the call's loaders use. The worker makes such a class only once, so that
        a warm value is an instance of the same class that the function knows.
    :param passed: the globals that are known to travel. With it the graph is incomplete, and serves only as a check.
    """

    def __init__(
        self, root: Any, modules: Modules, shared: dict[type, int], *, is_loader: bool, passed: Passed | None = None
    ) -> None:
        self.graph = Graph(modules=modules.table)
        self._root = root
        self._modules = modules
        self.names = Names(self.graph, modules, self, root, shared, is_loader=is_loader, passed=passed)
        self._definitions = Definitions(self.graph, modules, self, self.names)

    def value(self, value: Any) -> Reference:
        """Describe any value. One that cannot travel by itself may yet travel as a global that holds it."""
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
            return self.names.variable(variable)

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
            return self.imported(value.__name__, "", value)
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
            return self._definitions.function(value)
        if isinstance(value, type):
            return self._definitions.class_(value)
        if "__wrapped__" in getattr(value, "__dict__", ()) and not self._modules.is_users(type(value)):
            return self._definitions.decorated(value, is_task=value is self._root)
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
            return self._call(self.imported(*recipe[:2]), *recipe[2:])
        if not self._modules.is_users(kind):
            with contextlib.suppress(EncodingError):
                if scalar := encode_scalar(value):
                    return {"kind": "scalar", "value": scalar}
        elif (attributes := objects.attributes_of(value)) is not None:
            return {"kind": "instance", "of": self.value(kind), "attributes": self.named(attributes)}
        raise cannot_travel(value)

    def _call(self, function: Reference, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Node:
        return {"kind": "call", "of": function, "items": list(map(self.value, args)), "kwargs": self.named(kwargs)}

    def named(self, values: Mapping[str, Any]) -> dict[str, Reference]:
        """Describe values that have names, by which a secret among them is recognised."""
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
            return self.graph.note_class(value, self.graph.add(node, id(value), value))
        return None if self._modules.is_taken_apart(namespace) else self.imported(module, first, value)

    def imported(self, module: str, name: str, value: Any = None) -> Reference:
        """Describe a module, or a name in it, as an import."""
        is_error = isinstance(value, type) and issubclass(value, BaseException) and objects.comes_from_airflow(value)
        if is_error:
            module, name = value.__module__, value.__name__
        if (module, name) in self.graph.known:
            return self.graph.known[module, name][0]
        self.graph.imports.append((Import(module, (name,) if name else ()), ""))
        node: Node = {"kind": "import", "module": module, "name": name}
        if is_error:  # a worker without Airflow makes a class of the same name, so that a function can raise it
            node["bases"] = [self.value(each) for each in value.__bases__]
        return self.graph.note_class(value, self.graph.add(node, (module, name)))
