"""Decides which modules are taken apart rather than imported, and finds definitions in their source."""

import ast
import sys
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

from warmfleet.airflow.functions.code.bundle import Bundle
from warmfleet.airflow.functions.code.graph import CannotTravelError
from warmfleet.airflow.functions.code.source_files import Def, SourceFile, source_file
from warmfleet.airflow.functions.code.variables import Frames, Site, Variable

DAG_MODULE_PREFIX = "unusual_prefix_"


class Modules:
    """The modules whose code one function reaches.

    :param folder: the DAG's folder. A file in it is named relative to it.
    :param home: the globals of the function itself
    :param home_stays: whether to take that module apart even if it could travel whole
    """

    def __init__(
        self, bundle: Bundle, folder: Path, frames: Frames, home: dict[str, Any] | None, home_stays: bool = False
    ) -> None:
        self.bundle = bundle
        self.table: list[dict[str, Any]] = []  # as the worker is told
        self._folder = folder
        self._frames = frames
        self._home = home
        self._indexes: dict[int, int] = {}
        self._files: dict[str, SourceFile | None] = {}
        self._taken_apart: dict[int, tuple[bool, dict[str, Any]]] = {}
        if home is not None and home_stays:
            self._taken_apart[id(home)] = True, home
        elif home is not None:
            self.is_taken_apart(home)

    @property
    def dag_file(self) -> str:
        """The function's own file, if that is a DAG file. An import of that name means a library on the worker."""
        home = self._home or {}
        return str(home.get("__file__")) if str(home.get("__name__")).startswith(DAG_MODULE_PREFIX) else ""

    def is_taken_apart(self, namespace: dict[str, Any]) -> bool:
        """Tell whether only the parts of a module that the function reaches travel, as they do of a DAG file."""
        if id(namespace) not in self._taken_apart:
            name = str(namespace.get("__name__"))
            importable = getattr(sys.modules.get(name), "__dict__", None) is namespace and name != "__main__"
            if not importable or name.startswith(DAG_MODULE_PREFIX):
                answer = namespace is self._home or self.bundle.holds(str(namespace.get("__file__")))
            elif self.bundle.has(name):
                answer = self.bundle.needs_airflow(name)
            else:  # of the installed libraries, only a DAG factory that defines the function itself
                answer = namespace is self._home
            self._taken_apart[id(namespace)] = answer, namespace
        return self._taken_apart[id(namespace)][0]

    def namespace(self, module: str) -> dict[str, Any] | None:
        """Return the globals of a module. Those of a DAG file need not be in `sys.modules`."""
        met = (each for apart, each in self._taken_apart.values() if apart and each.get("__name__") == module)
        return next(met, None) or getattr(sys.modules.get(module), "__dict__", None)

    def is_users(self, definition: object) -> bool:
        """Tell whether a class or function is the user's own, and not a library's."""
        module = str(getattr(definition, "__module__", None))
        namespace = self.namespace(module)
        return self.bundle.has(module) or (namespace is not None and self.is_taken_apart(namespace))

    def has_source(self, function: FunctionType) -> bool:
        """Tell whether the code of a function is the user's, whichever names `functools.wraps` has given it."""
        namespace = function.__globals__
        return self.is_taken_apart(namespace) or self.bundle.has(str(namespace.get("__name__")))

    def site_of(self, module: ModuleType) -> Site | None:
        """Return the top level of a module that is taken apart."""
        namespace = vars(module)
        file = self.is_taken_apart(namespace) and self._file(str(namespace.get("__file__")), namespace)
        return Site(file, namespace, [file.tree], self._frames) if file else None

    def variable_holding(self, value: object) -> Variable | None:
        """Return a global of the user's code that has this very object as its value."""
        for apart, namespace in list(self._taken_apart.values()):
            name = next((name for name, each in namespace.items() if each is value), None) if apart else None
            if name and (file := self._file(str(namespace.get("__file__")), namespace)):
                return Site(file, namespace, [file.tree], self._frames).global_variable(name)
        return None

    def locate(self, function: FunctionType) -> tuple[Def | ast.Lambda, Site]:
        code = function.__code__
        file = self._file(code.co_filename, function.__globals__)
        if file is None:
            raise CannotTravelError("a function with no source file", "Define it in a .py file.")
        node = file.function_of(code)
        if node is None:
            if code.co_name == "<lambda>":
                raise CannotTravelError("a lambda that cannot be told from others", "Give it a line of its own.")
            raise CannotTravelError("a function that has moved since its file was imported", "Try again.", final=True)
        return node, Site(file, function.__globals__, file.scopes_around(node), self._frames, _cells_of(function))

    def locate_class(self, cls: type) -> tuple[ast.ClassDef, Site]:
        namespace = self.namespace(cls.__module__) if self.is_users(cls) else None
        file = namespace and self._file(str(namespace.get("__file__")), namespace)
        found = file.classes.get(cls.__qualname__, []) if file else []
        members = (getattr(each, "__func__", getattr(each, "fget", each)) for each in vars(cls).values())
        methods = [each for each in members if isinstance(each, FunctionType) and each.__globals__ is namespace]
        methods = [each for each in methods if each.__qualname__.startswith(f"{cls.__qualname__}.")]
        if len(found) > 1:
            lines = [each.__code__.co_firstlineno for each in methods]
            found = [each for each in found if any(each.lineno <= line <= (each.end_lineno or 0) for line in lines)]
        if not file or namespace is None or len(found) != 1:
            raise CannotTravelError(
                f"the class {cls.__name__}, whose definition cannot be found",
                "Define it once, at the top level of a file.",
            )
        cells = {name: cell for each in methods for name, cell in _cells_of(each).items() if name != "__class__"}
        return found[0], Site(file, namespace, file.scopes_around(found[0]), self._frames, cells)

    def index(self, site: Site) -> int:
        """Return the place of a site's module in `table`."""
        if id(site.namespace) not in self._indexes:
            self._indexes[id(site.namespace)] = len(self.table)
            self.table.append(
                {
                    "name": site.namespace.get("__name__") or "warmfleet_function",
                    "package": site.package,
                    "filename": self.filename(site.file.filename),
                    "is_imported": not self.is_taken_apart(site.namespace),
                }
            )
        return self._indexes[id(site.namespace)]

    def filename(self, filename: str) -> str:
        """Return a file's name in tracebacks. It is relative, so that a retry on another machine is the same job."""
        path = Path(filename)
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)

    def _file(self, filename: str, namespace: dict[str, Any]) -> SourceFile | None:
        if filename not in self._files:
            self._files[filename] = source_file(filename, namespace)
        return self._files[filename]


def _cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
