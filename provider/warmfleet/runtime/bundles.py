"""Lets each call import its own version of the modules of its DAG's bundle, in a process that serves many DAGs."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from types import ModuleType

# How many sets of modules stay imported while other calls run. Importing a module again may be slow, or fail.
_SHELVED_SETS = 8


class BundleModules:
    """Puts one folder of modules on the path at a time, and takes the modules of any other out of `sys.modules`."""

    def __init__(self) -> None:
        self.folder: str | None = None
        self._is_first = True
        self._kept: set[str] = set()
        self._displaced: dict[str, ModuleType] = {}  # the worker's own modules, whose names the bundle has taken
        self._shelved: dict[tuple[str | None, bool], dict[str, ModuleType]] = {}
        self._parent = ""
        self._names: set[str] = set()

    def use(self, folder: str | None, files: Iterable[str], kept_files: Iterable[str], is_first: bool) -> None:
        """Make the modules in a folder the ones that `import` finds.

        :param kept_files: those of the loaders. They say the same in every call, and a warm value may be an instance of
            one of their classes, so they are imported only once.
        :param is_first: whether the modules go before the worker's own of the same name
        """
        previous = self.folder
        if self._parent:  # the path is put back after each call to what it was after the loaders
            stale = [each for each in map(str, sys.path) if each.startswith(self._parent)]
            for entry in (each for each in stale if not each.startswith(f"{folder}/")):
                sys.path.remove(entry)
        if folder is not None:
            sys.path.insert(0 if is_first else len(sys.path), folder)
        if (folder, is_first) == (previous, self._is_first) or folder is previous is None:
            return
        self._kept = {name for file in kept_files for name in _module_names(file)}
        self._shelve()
        self.folder, self._is_first = folder, is_first
        self._names = {name for file in files for name in _module_names(file)}
        if folder is not None:
            self._parent = os.path.dirname(folder) + os.sep
            self._install(folder)

    def has(self, module: str) -> bool:
        return module in self._names

    def without_folders(self, text: str) -> str:
        """Return the text with the path of each module as it is in the bundle."""
        return re.sub(f"{re.escape(self._parent)}[^/]+/", "", text) if self._parent else text

    def _shelve(self) -> None:
        if self.folder is None:
            return
        names = [name for name, each in list(sys.modules.items()) if name not in self._kept and self._is_ours(each)]
        self._shelved[self.folder, self._is_first] = {name: self._remove(name) for name in sorted(names, reverse=True)}
        if len(self._shelved) > _SHELVED_SETS:
            del self._shelved[next(iter(self._shelved))]
        sys.modules.update(self._displaced)
        self._displaced = {}

    def _install(self, folder: str) -> None:
        # Not the name of a namespace package, such as `google`, which a library may have as well.
        taken = {
            name
            for name in self._names - self._kept
            if os.path.isfile(f"{folder}/{name}.py") or os.path.isfile(f"{folder}/{name}/__init__.py")
        }
        for name, module in list(sys.modules.items()):
            if name in self._kept and self._is_ours(module):
                _move(module, folder)
            elif self._is_first and name.partition(".")[0] in taken:
                self._displaced[name] = sys.modules.pop(name)
        for name, module in sorted(self._shelved.pop((folder, self._is_first), {}).items()):
            sys.modules[name] = module
            parent, _, last = name.rpartition(".")
            if parent in self._kept and parent in sys.modules:
                vars(sys.modules[parent]).setdefault(last, module)
        importlib.invalidate_caches()

    def _remove(self, name: str) -> ModuleType:
        module = sys.modules.pop(name)
        parent, _, last = name.rpartition(".")
        package = sys.modules.get(parent)
        # `from package import module` looks at the package first.
        stays = parent in self._kept or not self._is_ours(package)
        if package is not None and stays and vars(package).get(last) is module:
            delattr(package, last)
        return module

    def _is_ours(self, module: object) -> bool:
        # Read past `__getattribute__`, which would make a lazy module load itself.
        attributes = object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}
        if attributes.get("__file__") is not None:
            return str(attributes["__file__"]).startswith(self._parent)
        # The path of a namespace package changes with `sys.path`, so this reads the one that it had last.
        folders = getattr(attributes.get("__path__"), "_path", None)
        return isinstance(folders, list) and bool(folders) and all(each.startswith(self._parent) for each in folders)


def _move(module: ModuleType, folder: str) -> None:
    """Point an imported module at its copy in another folder, beside the modules and data files of the next call."""
    if getattr(module, "__file__", None):
        path = os.path.join(folder, *module.__name__.split("."))
        file = os.path.join(path, "__init__.py") if hasattr(module, "__path__") else f"{path}.py"
        spec = importlib.util.spec_from_file_location(module.__name__, file)
        assert spec is not None
        vars(module).update(__spec__=spec, __loader__=spec.loader, __file__=file)
        if hasattr(module, "__path__"):
            module.__path__ = [path]


def _module_names(file: str) -> list[str]:
    """Return the module that a file is, and the packages around it."""
    parts = file.removesuffix(".py").removesuffix("/__init__").split("/") if file.endswith(".py") else []
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]
