"""Turns the code that a call carries into functions.

Every call gets fresh globals, as a task does in Airflow, so nothing that it changes there reaches the next call.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import functools
import hashlib
import importlib
import json
import linecache
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from .building import Builder, parse
from .bundles import BundleModules
from .child_modules import ChildModules

# The libraries whose name on PyPI is not that of their module.
_DISTRIBUTIONS = {
    "airflow": "apache-airflow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "jwt": "pyjwt",
    "PIL": "pillow",
    "psycopg2": "psycopg2-binary",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


class Definitions:
    """Defines the loaders and functions of one resident process."""

    def __init__(self) -> None:
        self._bundle = BundleModules()
        self._children = ChildModules()
        self._shared: dict[int, type] = {}
        self._code: dict[str, Any] = {}
        self._builder: Builder | None = None
        self._registered: dict[str, types.ModuleType | None] = {}  # what `sys.modules` had under each name before

    def begin(self, call: dict[str, Any], folder: str) -> None:
        """Prepare for a call.

        :param folder: this process's own. The agent has unpacked the call's modules in it, under their digest.
        """
        self._children.begin(f"{folder}/children")
        self._unregister()
        self._code, self._builder = {}, None
        loaders = list(call.get("warm", {}).values())
        parts = [call["function"], *loaders]
        # A function that stands alone has always imported from the workdir, so the workdir keeps its place.
        is_first = not all(each["source"] for each in parts)
        modules = os.path.join(folder, call["modules"]["digest"]) if call.get("modules") else None
        self._bundle.use(modules, _files_of(parts), _files_of(loaders), is_first)

    def define(self, function: dict[str, Any]) -> Callable[..., Any]:
        """Return the function or loader that the given source describes."""
        if not function.get("code"):
            return self._define_alone(function)
        code = _decode(function["code"])
        for node in code["nodes"]:
            for index, (source, first_line) in enumerate(node.get("excerpts", ())):
                filename = code["modules"][node["module"]]["filename"]
                _show_in_tracebacks(source, first_line, filename, hidden=index >= node.get("shown", 1))
        modules = [self._module(each) for each in code["modules"]]
        self._children.offer([each.__name__ for each in modules if each.__name__ in self._registered], function)
        self._code, self._builder = code, Builder(code, modules, self._shared)
        defined: Callable[..., Any] = self._builder.value(code["root"])
        if getattr(defined, "__module__", None) in self._registered:  # where pickle looks for it
            vars(sys.modules[defined.__module__]).setdefault(function["name"], defined)
        return defined

    def find_class(self, module: str, qualname: str) -> type | None:
        """Return a class of the code that was defined last, or of a module that is imported already."""
        from .values.records import loaded_class, module_name

        for its_module, its_name, reference in self._code.get("classes", ()):
            same_module = module_name(its_module) == module_name(module)
            if self._builder and same_module and f"{qualname}.".startswith(f"{its_name}."):
                found = self._builder.value(reference)
                for name in qualname[len(its_name) :].split(".")[1:]:
                    found = getattr(found, name, None)
                if isinstance(found, type):
                    return found
        return loaded_class(module, qualname)

    def explain(self, error: BaseException, text: str) -> str:
        """Return the text of a traceback with the bundle's own file names, and with advice if there is some."""
        text = self._bundle.without_folders(text)
        if isinstance(error, ModuleNotFoundError) and error.name:
            return f"{text}{_missing_library(error.name)}\n"
        for name, module in self._builder.missing.items() if self._builder and isinstance(error, NameError) else ():
            if repr(name) in str(error):
                return f"{text}{_missing_library(module)}\n"
        return text

    def _define_alone(self, function: dict[str, Any]) -> Callable[..., Any]:
        source, filename = function["source"], function.get("filename", "<function>")
        first_line = function.get("first_line", 1)
        _show_in_tracebacks(source, first_line, filename)
        name, code = _compile_alone(source, first_line, filename)
        module = self._module({"name": name, "package": None, "is_imported": False})
        self._children.offer([module.__name__], function)
        exec(code, vars(module))
        if function["name"] not in vars(module):
            raise NameError(f"the source does not define {function['name']!r} at its top level")
        defined: Callable[..., Any] = vars(module)[function["name"]]
        return defined

    def _module(self, described: dict[str, Any]) -> types.ModuleType:
        name = described["name"]
        if described["is_imported"]:
            return importlib.import_module(name)
        if self._bundle.has(name):  # the code also imports the module whole, and must get that
            name = f"{name}_parts"
        # A real module, since pickle, dataclasses and pydantic look a definition up by its module's name.
        module = types.ModuleType(name)
        vars(module).update(__package__=described["package"], __builtins__=vars(builtins))
        self._registered.setdefault(name, sys.modules.get(name))
        sys.modules[name] = module
        return module

    def _unregister(self) -> None:
        for name, before in self._registered.items():
            if before is None:
                sys.modules.pop(name, None)
            else:
                sys.modules[name] = before
        self._registered = {}


_decode: Callable[[str], dict[str, Any]] = functools.lru_cache(maxsize=16)(json.loads)


def _files_of(functions: list[dict[str, Any]]) -> list[str]:
    return [file for each in functions if each.get("code") for file in _decode(each["code"])["files"]]


@functools.lru_cache(maxsize=256)
def _compile_alone(source: str, first_line: int, filename: str) -> tuple[str, types.CodeType]:
    """Return a name for the module of a function that stands alone, and the module's code."""
    tree = ast.Module(parse(source, first_line, filename), [])
    name = f"warmfleet_function_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    return name, compile(tree, filename, "exec", flags=__future__.annotations.compiler_flag, dont_inherit=True)


def _show_in_tracebacks(source: str, first_line: int, filename: str, hidden: bool = False) -> None:
    """Put source where tracebacks and `inspect` read it, under the true name and line numbers of its file."""
    lines = _lines_of(source, hidden)
    if source.startswith("if True:\n"):  # which only lets indented source parse
        lines, first_line = lines[1:], first_line + 1
    entry: Any = linecache.cache.get(filename, ())
    known = entry[2] if len(entry) == 4 and entry[1] is None else []
    known += ["\n"] * (first_line - 1 - len(known))
    known[first_line - 1 : first_line - 1 + len(lines)] = lines
    linecache.cache[filename] = (0, None, known, filename)


@functools.lru_cache(maxsize=256)
def _lines_of(source: str, hidden: bool) -> tuple[str, ...]:
    return tuple("\n" if hidden else f"{line}\n" for line in source.removesuffix("\n").split("\n"))


def _missing_library(module: str) -> str:
    top = module.partition(".")[0]
    if top in sys.modules and top != module:
        return f"The worker has no module {module}. Add the library that provides it to the pool's `requirements`."
    advice = (
        f"The worker has no module {top}. Add its library to the pool, as in "
        f'requirements=["{_DISTRIBUTIONS.get(top, top)}"], or install it in `setup`.'
    )
    if top == "airflow":
        return f"{advice} Or leave Airflow out of the function, and pass what it needs as arguments."
    return f"{advice} A module of your own travels with the function if it is in the DAG's bundle."
