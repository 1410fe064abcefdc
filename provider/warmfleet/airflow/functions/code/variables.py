"""Looks names up as Python would, and finds the statements that gave a variable its value."""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, ModuleType
from typing import Any

from warmfleet.airflow.functions.code.bundle import modules_named
from warmfleet.airflow.functions.code.objects import comes_from_airflow
from warmfleet.airflow.functions.code.source_files import Def, Scope, SourceFile, first_line_of
from warmfleet.airflow.functions.code.uses import Chain, Import, chain_of, imports_in, imports_of

UNBOUND: Any = object()
# The variables of the functions and modules that were running when a task was made, by file, first line and name.
Frames = Mapping[tuple[str, int, str], Mapping[str, Any]]
_ALTERING_METHODS = {
    *("add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "reverse", "setdefault", "sort"),
    "update",
}
_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


@dataclass(frozen=True)
class Site:
    """A place in a file, with the means to look up the names that code in that place sees."""

    file: SourceFile
    namespace: dict[str, Any]
    scopes: list[Scope]  # the innermost first, and the module last
    frames: Frames
    cells: Mapping[str, CellType] = field(default_factory=dict)

    @property
    def package(self) -> str:
        return self.namespace.get("__package__") or ""

    def variable(self, name: str) -> "Variable":
        for depth, scope in enumerate(self.scopes[:-1]):
            assert isinstance(scope, Def)
            if self.file.bindings(scope, name) or name in _parameters(scope):
                site = Site(self.file, self.namespace, self.scopes[depth:], self.frames, self.cells)
                frame = self.frames.get((self.file.filename, first_line_of(scope), scope.name))
                return site._local(name, frame or {})
        # The variable of a lambda or a comprehension has a cell, and no statement.
        return self._local(name, {}) if name in self.cells else self.global_variable(name)

    def global_variable(self, name: str) -> "Variable":
        site = Site(self.file, self.namespace, [self.file.tree], self.frames)
        return Variable(name, self.namespace.get(name, UNBOUND), site, (id(self.namespace), name), is_local=False)

    def look_up(self, chain: Chain) -> Any:
        """Return what a dotted name stands for, as far as its parts are modules and classes."""
        value = self.variable(chain[0]).value if chain else UNBOUND
        for name in chain[1:]:
            if isinstance(value, ModuleType | type):
                value = vars(value).get(name, value)
        return value

    def involves_airflow(self, node: ast.AST) -> bool:
        """Tell whether code uses Airflow, itself or through a function that it names, such as a task's decorator."""
        for part in ast.walk(node):
            value = self.variable(part.id).value if isinstance(part, ast.Name) else None
            if comes_from_airflow(value) or (inspect.isfunction(value) and "warmfleet" in value.__code__.co_names):
                return True
        return False

    def _local(self, name: str, frame: Mapping[str, Any]) -> "Variable":
        cell = self.cells.get(name)
        if cell is None:
            return Variable(name, frame.get(name, UNBOUND), self, (id(frame), name), is_local=True)
        try:
            value = cell.cell_contents
        except ValueError:
            value = UNBOUND
        return Variable(name, value, self, (id(cell), name), is_local=True)


@dataclass(frozen=True)
class Variable:
    """A name in the scope that defines it, and its present value."""

    name: str
    value: Any
    site: Site
    identity: tuple[int, str]
    is_local: bool

    @property
    def bindings(self) -> list[ast.stmt]:
        return self.site.file.bindings(self.site.scopes[0], self.name)

    @property
    def changes(self) -> list[ast.stmt]:
        return self.site.file.changes(self.site.scopes[0], self.name)

    def alteration(self) -> ast.stmt | None:
        """Return a statement that has surely changed the value, by assigning a part of it or as `name.append(1)` does.

        It stands in the variable's own scope, or in a function that was building the DAG.
        """
        file = self.site.file
        for scope in file.scopes_changing(self.name):
            if scope is not self.site.scopes[0]:
                if not isinstance(scope, Def) or self.is_local:
                    continue
                is_running = (file.filename, first_line_of(scope), scope.name) in self.site.frames
                if not is_running or file.bindings(scope, self.name) or self.name in _parameters(scope):
                    continue
            for statement in file.changes(scope, self.name):
                match statement:
                    case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Delete():
                        return statement
                    case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in _ALTERING_METHODS:
                        if isinstance(self.site.look_up(chain_of(owner)), list | dict | set):
                            return statement
                    case _:
                        pass
        return None

    def imported_as(self) -> tuple[str, str] | None:
        """Return the module that the value was imported from, and its name there, which is "" for the module itself."""
        stars = [] if self.is_local else self.site.file.bindings(self.site.file.tree, "*")
        for statement in reversed(self.bindings + stars):
            for module, name in self._imported_by(statement):
                found = sys.modules.get(module)
                if found is not None and (getattr(found, name, UNBOUND) if name else found) is self.value:
                    return module, name
        return None

    def optional_import(self) -> tuple[list[ast.stmt], list[Import]] | None:
        """Return the statements that set the variable by what can be imported, and their imports.

        Such a `try`, or an `if` on Python's version, must decide again on the worker, which has other libraries.
        """
        file, scope = self.site.file, self.site.scopes[0]
        statements: dict[Any, None] = {}
        for binding in self.bindings:
            around = [each for each in file.ancestors(binding) if each is not scope and scope in file.ancestors(each)]
            choice = next((each for each in reversed(around) if _chooses_imports(each)), None)
            if choice is None and not (_sets_constant(binding) and not around):
                return None
            statements[choice or binding] = None
        imports = [each for statement in statements for each in imports_in(statement)]
        return (list(statements), imports) if imports else None

    def making_statements(self, statements: list[ast.stmt]) -> list[ast.stmt] | None:
        """Return the statements, in order, each with the `if`, `for`, `try` or `with` that it cannot run without.

        Return None if one of those also builds the DAG. Only a `with`, such as the DAG's own, can be left out.
        """
        found: dict[ast.stmt, None] = {}
        for statement in statements:
            outermost, must_be_with = statement, False
            for parent in self.site.file.ancestors(statement):
                if parent is self.site.scopes[0]:
                    break
                must_be_with = must_be_with or self.site.involves_airflow(parent)
                if must_be_with and not isinstance(parent, ast.With):
                    return None
                if not must_be_with and isinstance(parent, ast.stmt):
                    outermost = parent
            found[outermost] = None
        return sorted(found, key=lambda each: (each.lineno, each.col_offset))

    def _imported_by(self, statement: ast.stmt) -> Iterator[tuple[str, str]]:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                if (alias.asname or alias.name.partition(".")[0]) == self.name:
                    yield alias.name if alias.asname else self.name, ""
        elif isinstance(statement, ast.ImportFrom):
            for module in modules_named(imports_of(statement)[0], self.site.package)[:1]:
                for alias in statement.names:
                    if (alias.asname or alias.name) in (self.name, "*"):
                        yield module, self.name if alias.name == "*" else alias.name


class Passed:
    """Remembers the globals that a check has found to travel, so that a thousand tasks check their helpers once."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, Any]] = {}  # by file and name

    def add(self, variables: list[Variable]) -> None:
        for each in variables:
            if each.value is not UNBOUND:
                self._values.setdefault(each.site.file.filename, {})[each.name] = each.value

    def __contains__(self, variable: Variable) -> bool:
        passed = self._values.get(variable.site.file.filename, {})
        return not variable.is_local and variable.name in passed and passed[variable.name] is variable.value


def running_frames() -> Frames:
    """Return the variables of the user's code that is running now, the innermost first.

    They are gone when a DAG factory returns, yet a decorator or a class inside the factory may have used them.
    """
    found: dict[tuple[str, int, str], Mapping[str, Any]] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in ("airflow", "warmfleet"):
            found.setdefault((code.co_filename, code.co_firstlineno, code.co_name), dict(frame.f_locals))
            if code.co_name == "<module>" and module.startswith("unusual_prefix_"):
                break
    return found


def _parameters(function: Def) -> set[str]:
    given = function.args
    return {
        each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg) if each
    }


def _sets_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Constant)


def _only_imports(statements: list[ast.stmt]) -> bool:
    others = [each for each in statements if not isinstance(each, ast.Import | ast.ImportFrom)]
    return len(others) < len(statements) and all(map(_sets_constant, others))


def _chooses_imports(node: ast.AST) -> bool:
    if isinstance(node, ast.Try):
        caught = [part for handler in node.handlers for part in ast.walk(handler.type or ast.Name("Exception"))]
        return _only_imports(node.body) and any(_CATCH_IMPORT_ERRORS.intersection(chain_of(each)) for each in caught)
    if isinstance(node, ast.If):
        return _only_imports(node.body) and any(chain_of(each)[:1] == ("sys",) for each in ast.walk(node.test))
    return False
