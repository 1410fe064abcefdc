"""Describes the variables that code uses: by their value, as an import, or by the statements that made them."""

import builtins
import contextlib
import datetime
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from warmfleet.airflow.functions.code import objects
from warmfleet.airflow.functions.code.bundle import ORCHESTRATORS, modules_named
from warmfleet.airflow.functions.code.graph import CannotTravelError, Graph, Node, Reference, Values, cannot_travel
from warmfleet.airflow.functions.code.modules import Modules
from warmfleet.airflow.functions.code.source_files import Excerpt
from warmfleet.airflow.functions.code.uses import Chain, Import, Uses, names_of
from warmfleet.airflow.functions.code.variables import UNBOUND, Passed, Site, Variable


class Names:
    """Adds to a graph the variables of the code in it. `Capture` describes the parameters."""

    def __init__(
        self,
        graph: Graph,
        modules: Modules,
        values: Values,
        root: Any,
        shared: dict[type, int],
        *,
        is_loader: bool,
        passed: Passed | None,
    ) -> None:
        self.globals: list[Variable] = []  # that it has followed
        self._graph = graph
        self._modules = modules
        self._values = values
        self._root = root
        self._shared = shared
        self._is_loader = is_loader
        self._passed = passed

    def bind(self, site: Site, uses: Uses, now: set[Chain], annotations: set[Chain], optional: set[Chain]) -> Node:
        """Describe the variables that some code uses: as `cells` if they are local, and else as `globals`.

        :param optional: what the code can do without, as it can without its `annotations`
        """
        required = now | uses.later
        # Importing Airflow takes seconds, which no annotation is worth.
        optional = optional | {each for each in annotations if not _is_imported_from_airflow(site.variable(each[0]))}
        self._graph.imports += [(each, site.package) for each in uses.imports]
        found: Node = {"cells": {}, "globals": [], "submodules": []}
        found["optional"] = [name for name in names_of(optional) if name not in names_of(required)]
        is_imported = not self._modules.is_taken_apart(site.namespace)
        if is_imported:
            self._graph.imports.append((Import(site.namespace["__name__"]), ""))
        for name in names_of(required, optional):
            variable = site.variable(name)
            if is_imported and not variable.is_local:
                continue
            chains = sorted(chain for chain in required | optional if chain[0] == name)
            with contextlib.suppress(*[CannotTravelError] if name in found["optional"] else []), self._graph.attempt():
                if variable.is_local:
                    found["cells"][name] = self.cell(variable)
                elif (reference := self.variable(variable)) is not UNBOUND:
                    found["globals"].append([self._modules.index(site), name, reference])
                if isinstance(variable.value, ModuleType) and not self._is_optional_import(variable):
                    self._bind_attributes(variable.value, chains, found)
        return found

    def cell(self, variable: Variable) -> Reference:
        key = variable.identity, "cell"
        if key in self._graph.known:
            return self._graph.known[key][0]
        node: Node = {"kind": "cell"}
        reference = self._graph.add(node, key, variable)
        if (content := self.variable(variable)) is not UNBOUND:
            node["of"] = content
        return reference

    def variable(self, variable: Variable) -> Reference:
        """Describe a variable's value, or return UNBOUND if it has none."""
        key = variable.identity, "value"
        if self._passed is not None and variable in self._passed:
            return None
        if key not in self._graph.known:
            try:
                with self._graph.attempt():
                    self._graph.known[variable.identity, "looking"] = None, variable
                    self._graph.known[key] = self._describe_variable(variable), variable
            except CannotTravelError as error:
                error.names.insert(0, variable.name)
                # The variable of a closure may yet be made again together with the function that has it.
                error.final = error.final or not variable.is_local
                raise
            self.globals += [] if variable.is_local else [variable]
        return self._graph.known[key][0]

    def statements(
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
        reference = self._graph.add(node, None if value is UNBOUND else id(value), value)
        if isinstance(value, type):
            if self._is_loader:
                self._shared.setdefault(value, len(self._shared))
            node |= {"qualname": value.__qualname__, "shared": self._shared.get(value)}
            self._graph.note_class(value, reference)
        node["module"] = self._modules.index(site)
        node["is_local"] = len(site.scopes) > 1
        evaluates = site.file.evaluates_annotations and not _annotations_look_ahead(excerpts[0], site)
        node["evaluates_annotations"] = evaluates
        uses = Uses()
        for excerpt in excerpts:
            try:
                each = excerpt.uses(evaluates_annotations=evaluates)
            except SyntaxError:  # a block with a `return` in it
                raise cannot_travel(value) from None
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
        node |= self.bind(site, uses, uses.now, uses.annotations, for_airflow)
        node["needed"] = names_of(uses.now)
        node["given"] = self._values.named(given or {})
        return reference

    def _bind_attributes(self, module: ModuleType, chains: list[Chain], found: Node) -> None:
        """Add what code reads from a module: the `b` of `import a.b`, or the parts of a module that is taken apart."""
        site = self._modules.site_of(module)
        for chain in chains:
            if site is not None and len(chain) > 1:
                if (reference := self.variable(site.global_variable(chain[1]))) is not UNBOUND:
                    found["globals"].append([self._modules.index(site), chain[1], reference])
                continue
            inner: Any = module
            for name in chain[1:]:
                path, inner = f"{inner.__name__}.{name}", vars(inner).get(name)
                if not isinstance(inner, ModuleType) or inner.__name__ != path:
                    self._graph.constants.append((name, inner))
                    break
                found["submodules"].append([chain[0], self._values.imported(path, "")])

    def _describe_variable(self, variable: Variable) -> Reference:
        value, site = variable.value, variable.site
        if self._is_optional_import(variable):
            statements, _ = variable.optional_import() or ([], [])
            return self.statements(list(map(site.file.excerpt, statements)), variable.name, site, UNBOUND)
        if variable.name == getattr(self._root, "__name__", None) and objects.is_airflows(value):
            return self._values.value(self._root)  # the function calls itself, and its name now stands for the task
        if value is UNBOUND:
            return UNBOUND
        self._graph.constants.append((variable.name, value))
        # Even if it is imported: a module's `TODAY = date.today()` would grow old on a worker that keeps the module.
        is_date = isinstance(value, datetime.date) and not self._modules.is_users(type(value))
        if type(value) in objects.SCALARS or is_date or objects.is_airflows(value):
            return self._values.value(value)
        if isinstance(value, ModuleType) and (inside := self._modules.site_of(value)):
            return self._graph.add({"kind": "module", "module": self._modules.index(inside)})
        if source := variable.imported_as():
            inside = self._modules.site_of(sys.modules[source[0]])
            if inside is not None and source[1] and inside.namespace is not site.namespace:
                return self.variable(inside.global_variable(source[1]))
            if self._modules.bundle.has(source[0]) and (statement := variable.alteration()):
                raise CannotTravelError(
                    f"imported from {source[0]} and then changed, in line {statement.lineno} of "
                    f"{self._modules.filename(site.file.filename)}",
                    "A worker imports the module as it is written. Change a copy that has a name of its own, or pass "
                    "the new value as an argument.",
                    final=True,
                )
            return self._values.imported(*source, value)
        try:
            return self._values.value(value)
        except CannotTravelError as error:
            excerpts = None if error.final else self._remake(variable)
            if not excerpts:
                raise
            return self.statements(excerpts, variable.name, site, value)

    def _remake(self, variable: Variable) -> list[Excerpt] | None:
        """Return the statements that make the variable's value again, if running them would give the same one."""
        if (error := cannot_travel(variable.value)).final:
            raise error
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


def _annotations_look_ahead(excerpt: Excerpt, site: Site) -> bool:
    """Tell whether a class's annotations name something that is not defined before it, as Python 3.14 allows."""
    if sys.version_info < (3, 14):
        return False
    try:
        used = excerpt.uses(evaluates_annotations=True).now - excerpt.uses().now
    except SyntaxError:
        return False
    variables = [site.variable(name) for name in names_of(used) if not hasattr(builtins, name)]
    return any(
        each.value is UNBOUND or any(statement.lineno >= excerpt.first_line for statement in each.bindings)
        for each in variables
    )
