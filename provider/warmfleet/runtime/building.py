"""Makes a function, and everything that it uses, from the graph that describes them.

The graph is a list of nodes. A reference to a value is a JSON scalar, or a list that holds the index of a node.

| `kind` of node | Stands for |
| --- | --- |
| `json`, `scalar`, `list`, `tuple`, `set`, `frozenset`, `dict` | data |
| `import` | the `module`, or its `name` |
| `attribute`, `call` | an attribute `of` a value, or the result of calling it |
| `instance` | an instance `of` one of the user's classes, with its `attributes` |
| `function` | a `def` or a lambda, without its decorators |
| `statements` | what its `excerpts` leave in the variable `name`: a class, a decorated function or any other object |
| `cell` | a variable that closures share |
| `module` | a module of which only some names travel |

A node with code lists the variables that the code uses, as `globals` and `cells`. The graph can run any code, so it
comes only with the function itself and never with its data.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import importlib
import json
import types
from collections.abc import Callable
from typing import Any

Node = dict[str, Any]

_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_UNBOUND = object()


class _UnfinishedError(Exception):
    """A value is needed while it is still being made."""

    def __str__(self) -> str:
        return "A constant of the DAG file contains itself. Make it inside the function."


class Builder:
    """Makes the values of one graph, each at most once and only on demand.

    Code may refer to itself in a circle, as a method does to its class. A variable whose value is still being made is
    therefore assigned afterwards.

    :param modules: a module for each of the graph's, to hold its globals
    :param shared: the classes that loaders have made, by their number
    """

    def __init__(self, code: Node, modules: list[types.ModuleType], shared: dict[int, type]) -> None:
        self._nodes = code["nodes"]
        self._filenames = [each["filename"] for each in code["modules"]]
        self._modules = modules
        self._shared = shared
        self._made: dict[int, Any] = {}
        self._unfinished: set[int] = set()
        self._postponed: list[tuple[Callable[[Any], None], Any]] = []

    def value(self, reference: Any) -> Any:
        if not isinstance(reference, list):
            return reference
        index = reference[0]
        if index not in self._made:
            if index in self._unfinished:
                raise _UnfinishedError
            self._unfinished.add(index)
            try:
                self._made[index] = self._make(self._nodes[index], index)
            finally:
                self._unfinished.remove(index)
            self._assign_postponed()
        return self._made[index]

    def _make(self, node: Node, index: int) -> Any:
        kind = node["kind"]
        if kind == "function":
            return self._function(node, index)
        if kind == "statements":
            return self._statements(node)
        if kind == "import":
            return _import(node["module"], node["name"])
        if kind == "module":
            return self._modules[node["module"]]
        if kind == "json":
            return json.loads(node["text"])
        if kind == "scalar":
            from .values.scalars import decode_scalar

            return decode_scalar(node["value"])
        if kind == "attribute":
            return getattr(self.value(node["of"]), node["name"])
        if kind == "cell":
            cell = self._made[index] = types.CellType()
            if "of" in node:
                self._assign(functools.partial(setattr, cell, "cell_contents"), node["of"])
            return cell
        if kind == "instance":
            instance = self._made[index] = object.__new__(self.value(node["of"]))
            for name, reference in node["attributes"].items():
                self._assign(functools.partial(_set_attribute, instance, name), reference)
            return instance
        items = [self.value(each) for each in node["items"]]
        if kind == "call":
            return self.value(node["of"])(*items, **self._values(node["kwargs"]))
        return dict(zip(items[::2], items[1::2])) if kind == "dict" else _CONTAINERS[kind](items)

    def _values(self, references: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(each) for name, each in references.items()}

    def _function(self, node: Node, index: int) -> types.FunctionType:
        module = node["module"]
        code = _function_code(*node["excerpts"][0], self._filenames[module], tuple(node["cells"]))
        cells = self._cells(node)
        closure = tuple(cells[name] for name in code.co_freevars)
        function = self._made[index] = types.FunctionType(code, vars(self._modules[module]), None, None, closure)
        function.__qualname__ = node["qualname"]
        self._bind(node)
        function.__defaults__ = tuple(map(self.value, node["defaults"])) or None
        function.__kwdefaults__ = self._values(node["keywords"]) or None
        for name, reference in node["attributes"].items():
            self._assign(functools.partial(setattr, function, name), reference)
        return function

    def _statements(self, node: Node) -> Any:
        if node.get("shared") in self._shared:
            return self._shared[node["shared"]]
        module, name = node["module"], node["name"]
        namespace, cells = vars(self._modules[module]), self._cells(node)
        self._bind(node)
        for needed in node["needed"]:
            if needed in cells and "of" in self._nodes[node["cells"][needed][0]]:
                cells[needed].cell_contents = self.value(self._nodes[node["cells"][needed][0]]["of"])
        given = self._values(node["given"])
        excerpts = tuple(map(tuple, node["excerpts"]))
        compile_ = functools.partial(_statements_code, excerpts, self._filenames[module], node["evaluates_annotations"])
        if node["is_local"]:
            cells.update({key: types.CellType(each) for key, each in given.items()})
            code = compile_(tuple(key for key in cells if key != name))
            closure = tuple(cells[key] for key in code.co_freevars)
            made = types.FunctionType(code, namespace, None, None, closure)().get(name, _UNBOUND)
        else:
            # The statements may define a name that now has another value, so the module is put back afterwards.
            code = compile_(None)
            before = {key: namespace[key] for key in (*given, *code.co_names) if key in namespace}
            namespace.update(given)
            try:
                exec(code, namespace)
                made = namespace.get(name, _UNBOUND)
            finally:
                for key in (*given, name):
                    namespace.pop(key, None)
                namespace.update(before)
        if "qualname" in node:
            made.__qualname__ = node["qualname"]
            if not node["is_local"]:
                namespace.setdefault(name, made)  # where pickle looks for it
        if node.get("shared") is not None:
            self._shared[node["shared"]] = made
        return made

    def _cells(self, node: Node) -> dict[str, Any]:
        cells = {}
        for name, reference in node["cells"].items():
            cells[name] = types.CellType()
            with _tolerating(node, name):
                cells[name] = self.value(reference)
        return cells

    def _bind(self, node: Node) -> None:
        """Give the node's code the globals and the submodules that it uses."""
        for module, name, reference in node["globals"]:
            namespace = vars(self._modules[module])
            if name not in namespace:
                if name in node.get("needed", ()) and self.value(reference) is _UNBOUND:
                    continue
                with _tolerating(node, name):
                    self._assign(functools.partial(namespace.setdefault, name), reference)
        for name, reference in node["submodules"]:
            with _tolerating(node, name):
                self.value(reference)

    def _assign(self, assign: Callable[[Any], Any], reference: Any) -> None:
        try:
            value = self.value(reference)
        except _UnfinishedError:
            self._postponed.append((assign, reference))
        else:
            if value is not _UNBOUND:
                assign(value)

    def _assign_postponed(self) -> None:
        waiting, self._postponed = self._postponed, []
        for assign, reference in waiting:
            self._assign(assign, reference)


def _tolerating(node: Node, name: str) -> contextlib.suppress:
    """Ignore a missing library if only an annotation needs the name."""
    return contextlib.suppress(*[ImportError] if name in node["optional"] else [])


def _import(module: str, name: str) -> Any:
    if not name:
        return importlib.import_module(module)
    found = __import__(module, fromlist=[name])
    if not hasattr(found, name):
        raise ImportError(f"cannot import name {name!r} from {module!r}", name=module)
    return getattr(found, name)


def _set_attribute(instance: Any, name: str, value: Any) -> None:
    """Set an attribute past any `__setattr__`, which a frozen dataclass or a pydantic model has."""
    slot = getattr(type(instance), name, None)
    if isinstance(slot, types.MemberDescriptorType):
        slot.__set__(instance, value)
    else:
        vars(instance)[name] = value


def parse(source: str, first_line: int, filename: str) -> list[ast.stmt]:
    return ast.parse("\n" * (first_line - 1) + source, filename).body


@functools.lru_cache(maxsize=4096)
def _function_code(source: str, first_line: int, filename: str, cells: tuple[str, ...]) -> types.CodeType:
    """Return the code of a `def` or a lambda. Its defaults and annotations are never evaluated."""
    (statement,) = parse(source, first_line, filename)
    statement = statement.body[0] if isinstance(statement, ast.If) else statement
    name = getattr(statement, "name", "<lambda>")
    outer: Any = ast.parse(f"def outer({', '.join(cells)}): pass")
    outer.body[0].body = [statement] if name in (*cells, "<lambda>") else [ast.Global([name]), statement]
    code = _compile(outer, filename, evaluates_annotations=False)
    code = _inner_code(code, "outer")
    generic = f"<generic parameters of {name}>"
    return _inner_code(_inner_code(code, generic) if getattr(statement, "type_params", None) else code, name)


@functools.lru_cache(maxsize=4096)
def _statements_code(
    excerpts: tuple[tuple[str, int], ...],
    filename: str,
    evaluates_annotations: bool,
    cells: tuple[str, ...] | None,
) -> types.CodeType:
    """Compile statements of a module or, with `cells`, those of a function. The function returns its locals."""
    body = [each for excerpt in excerpts for each in parse(*excerpt, filename)]
    if evaluates_annotations:
        _quote_signatures(body)
    if cells is None:
        return _compile(ast.Module(body, []), filename, evaluates_annotations)
    declared = f"nonlocal {', '.join(cells)}" if cells else "pass"
    outer: Any = ast.parse(f"def outer({', '.join(cells)}):\n def inner():\n  {declared}\n  return locals()")
    outer.body[0].body[0].body[1:1] = body
    return _inner_code(_inner_code(_compile(outer, filename, evaluates_annotations), "outer"), "inner")


def _quote_signatures(statements: list[ast.stmt]) -> None:
    """Turn annotations in functions into strings, since they may name a library that only Airflow's machine has."""
    for function in (node for each in statements for node in ast.walk(each)):
        for node in ast.walk(function) if isinstance(function, (ast.FunctionDef, ast.AsyncFunctionDef)) else ():
            for field in ("annotation", "returns"):
                annotation = getattr(node, field, None)
                if annotation is not None and not isinstance(annotation, ast.Constant):
                    setattr(node, field, ast.copy_location(ast.Constant(ast.unparse(annotation)), annotation))


def _compile(tree: ast.Module, filename: str, evaluates_annotations: bool) -> types.CodeType:
    flags = 0 if evaluates_annotations else __future__.annotations.compiler_flag
    return compile(ast.fix_missing_locations(tree), filename, "exec", flags=flags, dont_inherit=True)


def _inner_code(code: types.CodeType, name: str) -> types.CodeType:
    # The last, since a lambda among the defaults is compiled first.
    return [each for each in code.co_consts if isinstance(each, types.CodeType) and each.co_name == name][-1]
