"""Describes the user's functions and classes by their source."""

import ast
import contextlib
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from warmfleet.airflow.functions.code.graph import CannotTravelError, Graph, Node, Reference, Values
from warmfleet.airflow.functions.code.modules import Modules
from warmfleet.airflow.functions.code.names import Names
from warmfleet.airflow.functions.code.source_files import Excerpt
from warmfleet.airflow.functions.code.statements import later_attributes, prepare_class, prepare_decorated
from warmfleet.airflow.functions.code.uses import chain_of
from warmfleet.airflow.functions.code.variables import Site

_FUNCTION_NAMES = ("__name__", "__doc__", "__module__")


class Definitions:
    """Adds definitions to a graph, each with the defaults, attributes and variables that it has now."""

    def __init__(self, graph: Graph, modules: Modules, values: Values, names: Names) -> None:
        self._graph = graph
        self._modules = modules
        self._values = values
        self._names = names

    def function(self, function: FunctionType) -> Reference:
        """Describe a function by its bare `def`. What its decorators made of it is a value of its own."""
        definition, site = self._modules.locate(function)
        excerpt = site.file.excerpt(definition, decorators=0)
        node: Node = {"kind": "function", "excerpts": [excerpt], "qualname": function.__qualname__}
        reference = self._graph.add(node, id(function), function)
        node["module"] = self._modules.index(site)
        # Python renames `self.__name` after the class around the code.
        node["class"] = next(
            (each.name for each in site.file.ancestors(definition) if type(each) is ast.ClassDef), None
        )
        uses = excerpt.uses()
        # A class inside the function may look its annotations up, as a pydantic model does.
        optional = uses.annotations if "class " in excerpt.source else set()
        node |= self._names.bind(site, uses, set(), optional, set())
        node["cells"] |= {name: self._names.cell(site.variable(name)) for name in site.cells}
        given = definition.args
        named = {each.arg: default for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
        defaults = function.__defaults__ or ()
        written: list[ast.expr | None] = [*[None] * len(defaults), *given.defaults][len(given.defaults) :]
        node["defaults"] = [self._default(*pair, site) for pair in zip(defaults, written, strict=True)]
        node["keywords"] = {
            name: self._default(each, named.get(name), site) for name, each in (function.__kwdefaults__ or {}).items()
        }
        parameters = [each.arg for each in (*given.posonlyargs, *given.args)]
        self._graph.constants += zip(reversed(parameters), reversed(defaults), strict=False)
        self._graph.constants += (function.__kwdefaults__ or {}).items()
        node["attributes"] = self._attributes(vars(function))
        if "__wrapped__" in vars(function):  # `functools.wraps` has given it the names of another function
            node["attributes"] |= self._values.named({name: getattr(function, name) for name in _FUNCTION_NAMES})
        return reference

    def class_(self, cls: type) -> Reference:
        """Describe a class by its `class` statement, and the attributes that it has been given since."""
        definition, site = self._modules.locate_class(cls)
        self._graph.constants += vars(cls).items()
        excerpts, given = prepare_class(cls, definition, site)
        reference = self._names.statements(excerpts, definition.name, site, cls, given, shown=1)
        self._graph.nodes[reference[0]]["attributes"] = self._attributes(later_attributes(cls, definition, site))
        return reference

    def decorated(self, wrapper: Any, *, is_task: bool) -> Reference:
        """Describe what a library's decorator made, such as a retry or a cache, by applying that decorator again."""
        prepared = prepare_decorated(wrapper, self._modules, is_task=is_task)
        if prepared is None:
            raise CannotTravelError(
                "a function that a library has wrapped", "Apply the decorator with `@`, above the function's `def`."
            )
        name, site, (excerpts, given) = prepared
        return self._names.statements(excerpts, name, site, wrapper, given, shown=1)

    def _default(self, value: object, written: ast.expr | None, site: Site) -> Reference:
        try:
            return self._values.value(value)
        except CannotTravelError as error:
            if error.final or written is None:
                error.names[:0] = chain_of(written)[:1] if written else ()
                raise
            excerpt = Excerpt(f"default = {ast.unparse(written)}\n", written.lineno)
            return self._names.statements([excerpt], "default", site, value)

    def _attributes(self, values: Mapping[str, Any]) -> dict[str, Reference]:
        """Describe those attributes of a function or class that can travel."""
        found = {}
        for name, value in values.items():
            with contextlib.suppress(CannotTravelError):
                found[name] = self._values.value(value)
        return found
