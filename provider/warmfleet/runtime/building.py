"""Makes a function, and everything that it uses, from the graph that describes them.

The graph is a list of nodes. A reference to a value is a JSON scalar, or a list that holds the index of a node.

| `kind` of node | Stands for |
| --- | --- |
| `json`, `scalar`, `list`, `tuple`, `set`, `frozenset`, `dict` | data |
| `import` | the `module`, or its `name`. An exception with `bases` is made here if the import fails |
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
from collections.abc import Callable, Iterator
from typing import Any

Node = dict[str, Any]

_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_UNBOUND = object()


class _UnfinishedError(Exception):
    """A value is needed while it is still being made."""

    def __str__(self) -> str:
        return "A constant of the DAG file contains itself. Make it inside the function."


class Builder:
    """Makes the values of one graph, each at most once and only on demand.

    Code may refer to itself in a circle, as a method does to its class. A variable whose value is still being made is
    therefore assigned afterwards.

    Data travels as it was at the end of the DAG file. Running a definition again may change it once more, as when a
    class adds itself to a list, so the data is put back at the end.

    :param modules: a module for each of the graph's, to hold its globals
    :param shared: the classes that loaders have made, by their number
    """

    def __init__(self, code: Node, modules: list[types.ModuleType], shared: dict[int, type]) -> None:
        self.missing: dict[str, str] = {}  # the optional names that have no value, each with the module it lacks
        self._nodes = code["nodes"]
        self._filenames = [each["filename"] for each in code["modules"]]
        self._modules = modules
        self._shared = shared
        self._made: dict[int, Any] = {}
        self._unfinished: set[int] = set()
        self._resets: list[Callable[[], None]] = []
        self._has_run_statements = False
        self._postponed: list[Callable[[], None]] = []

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
            except BaseException:
                self._made.pop(index, None)  # half made
                raise
            finally:
                self._unfinished.remove(index)
            self._retry_postponed()
            if self._has_run_statements and not self._unfinished:
                self._has_run_statements = False
                for reset in self._resets:
                    self._now_or_later(reset)
        return self._made[index]

    def _make(self, node: Node, index: int) -> Any:
        kind = node["kind"]
        if kind == "function":
            return self._function(node, index)
        if kind == "statements":
            return self._statements(node, index)
        if kind == "import":
            return self._import(node)
        if kind in ("list", "dict"):
            return self._collection(node, index)
        if kind == "module":
            return self._modules[node["module"]]
        if kind == "json":
            data = json.loads(node["text"])
            self._resets.append(lambda: _refill(data, json.loads(node["text"])))
            return data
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
            self._assign_attributes(node, functools.partial(_set_attribute, instance))
            return instance
        items = [self.value(each) for each in node["items"]]
        if kind == "call":
            return self.value(node["of"])(*items, **self._values(node["kwargs"]))
        return _CONTAINERS[kind](items)

    def _import(self, node: Node) -> Any:
        try:
            return _import(node["module"], node["name"])
        except ImportError:
            if "bases" not in node:
                raise
        return type(node["name"], tuple(map(self.value, node["bases"])), {"__module__": node["module"]})

    def _collection(self, node: Node, index: int) -> Any:
        """Make a list or a dict. It exists before its items do, since defining a class may register it there."""
        collection: Any = [] if node["kind"] == "list" else {}
        self._made[index] = collection

        def fill() -> None:
            items = [self.value(each) for each in node["items"]]
            collection.clear()
            _refill(collection, items if node["kind"] == "list" else dict(zip(items[::2], items[1::2])))

        self._resets.append(fill)
        self._now_or_later(fill)
        return collection

    def _values(self, references: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(each) for name, each in references.items()}

    def _function(self, node: Node, index: int) -> types.FunctionType:
        module, (source, first_line) = node["module"], node["excerpts"][0]
        code = _function_code(source, first_line, self._filenames[module], tuple(node["cells"]), node["class"])
        cells = self._cells(node)
        closure = tuple(cells[name] for name in code.co_freevars)
        function = self._made[index] = types.FunctionType(code, vars(self._modules[module]), None, None, closure)
        function.__qualname__ = node["qualname"]
        self._bind(node)

        def set_defaults() -> None:
            function.__defaults__ = tuple(map(self.value, node["defaults"])) or None
            function.__kwdefaults__ = self._values(node["keywords"]) or None

        self._now_or_later(set_defaults)
        self._assign_attributes(node, functools.partial(setattr, function))
        return function

    def _statements(self, node: Node, index: int) -> Any:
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
        self._made[index] = made
        self._has_run_statements = True
        self._assign_attributes(node, functools.partial(setattr, made))
        self._resets.append(lambda: self._assign_attributes(node, functools.partial(setattr, made)))
        if node.get("shared") is not None:
            self._shared[node["shared"]] = made
        return made

    def _cells(self, node: Node) -> dict[str, Any]:
        cells = {}
        for name, reference in node["cells"].items():
            cells[name] = types.CellType()
            with self._tolerating(node, name):
                cells[name] = self.value(reference)
        return cells

    def _bind(self, node: Node) -> None:
        """Give the node's code the globals and the submodules that it uses."""
        for module, name, reference in node["globals"]:
            namespace = vars(self._modules[module])
            if name not in namespace:
                if name in node.get("needed", ()) and self.value(reference) is _UNBOUND:
                    continue
                with self._tolerating(node, name):
                    self._assign(functools.partial(namespace.setdefault, name), reference)
        for name, reference in node["submodules"]:
            with self._tolerating(node, name):
                self.value(reference)

    def _assign(self, assign: Callable[[Any], Any], reference: Any) -> None:
        def step() -> None:
            value = self.value(reference)
            if value is not _UNBOUND:
                assign(value)

        self._now_or_later(step)

    def _assign_attributes(self, node: Node, set_attribute: Callable[[str, Any], None]) -> None:
        for name, reference in node.get("attributes", {}).items():
            self._assign(functools.partial(set_attribute, name), reference)

    def _now_or_later(self, step: Callable[[], None]) -> None:
        try:
            step()
        except _UnfinishedError:
            self._postponed.append(step)

    def _retry_postponed(self) -> None:
        waiting, self._postponed = self._postponed, []
        for step in waiting:
            self._now_or_later(step)

    @contextlib.contextmanager
    def _tolerating(self, node: Node, name: str) -> Iterator[None]:
        """Leave an optional name without a value if the worker lacks its library."""
        try:
            yield
        except ImportError as error:
            if name not in node["optional"]:
                raise
            self.missing[name] = error.name or name


def _import(module: str, name: str) -> Any:
    if not name:
        return importlib.import_module(module)
    found = __import__(module, fromlist=[name])
    if not hasattr(found, name):
        raise ImportError(f"cannot import name {name!r} from {module!r}", name=module)
    return getattr(found, name)


def _refill(collection: Any, content: Any) -> None:
    if collection != content:
        collection.clear()
        (collection.extend if isinstance(collection, list) else collection.update)(content)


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
def _function_code(
    source: str, first_line: int, filename: str, cells: tuple[str, ...], cls: str | None
) -> types.CodeType:
    """Return the code of a `def` or a lambda. Its defaults and annotations are never evaluated."""
    (statement,) = parse(source, first_line, filename)
    statement = statement.body[0] if isinstance(statement, ast.If) else statement
    name = getattr(statement, "name", "<lambda>")
    outer: Any = ast.parse(f"def outer({', '.join(cells)}): pass")
    outer.body[0].body = [statement] if name in (*cells, "<lambda>") else [ast.Global([name]), statement]
    if cls is not None:  # after which private names are renamed
        function, outer = outer.body, ast.parse(f"class {cls}: pass")
        outer.body[0].body = function
    code = _compile(outer, filename, evaluates_annotations=False)
    code = _inner_code(code if cls is None else _inner_code(code, cls), "outer")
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
    code: types.CodeType = compile(ast.fix_missing_locations(tree), filename, "exec", flags=flags, dont_inherit=True)
    return code


def _inner_code(code: types.CodeType, name: str) -> types.CodeType:
    # The last, since a lambda among the defaults is compiled first.
    return [each for each in code.co_consts if isinstance(each, types.CodeType) and each.co_name == name][-1]
