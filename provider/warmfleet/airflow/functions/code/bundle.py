"""Tells the user's own modules from libraries, and lists the files that importing some of them needs."""

import ast
import functools
import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePosixPath

from warmfleet.airflow.functions.code.uses import Import, chain_of, imports_in, imports_of

ORCHESTRATORS = ("airflow", "warmfleet")
# Code that has none of these words has no way to find a data file beside it.
FINDS_DATA = re.compile(r"__file__|__path__|\bresources\b|\bget_data\b|importlib_resources|pkg_resources")
_LONGEST_FILE_NAME = 200


class Bundle:
    """The modules in and around a DAG's folder.

    The bundle starts at the outermost folder above the DAG that Python imports from, which in Airflow is the root of
    the DAG's bundle. Installed libraries are never part of it, even if their virtual environment is in that folder.
    """

    def __init__(self, folder: Path) -> None:
        self._roots = _roots(folder, tuple(sys.path))
        self._specs: dict[str, ModuleSpec | None] = {}

    def has(self, module: str) -> bool:
        return self._spec(module) is not None

    def needs_airflow(self, module: str) -> bool:
        """Tell whether importing a module of the bundle would import Airflow, and so perhaps build a DAG."""
        seen, waiting = set(), [module]
        while waiting:
            name = waiting.pop()
            if name.partition(".")[0] == "airflow" or name.startswith("warmfleet.airflow"):
                return True
            if name not in seen and (spec := self._spec(name)):
                seen.add(name)
                waiting.append(name.rpartition(".")[0])
                for each in _scan(spec.origin).certain_imports if spec.origin else ():
                    waiting += modules_named(each, spec.parent or "")
        return False

    def files(self, imports: Iterable[tuple[Import, str]], *, finds_data: bool, without: str) -> dict[str, Path]:
        """Return the modules and data files that the imports need, by their path on the worker.

        :param imports: each import, with the package of the code that it stands in
        :param finds_data: whether the importing code may itself look for data files
        :param without: a file that must not travel whole
        """
        specs: dict[str, ModuleSpec] = {}
        waiting = [name for each, package in imports for name in self._modules_for(each, package)]
        while waiting:
            name = waiting.pop()
            # A folder is a package only for the sake of the modules in it.
            if name not in specs and (spec := self._spec(name)) and spec.origin and spec.origin != without:
                specs[name] = spec
                waiting += [name.rsplit(".", depth)[0] for depth in range(1, name.count(".") + 1)]
                for each in _scan(spec.origin).imports:
                    waiting += self._modules_for(each, spec.parent or "")
        found = {}
        for name, spec in specs.items():
            file = Path(spec.origin or "")
            place = PurePosixPath(*(spec.parent or "").split("."), file.name)
            found[str(place)] = file
            scanned = _scan(spec.origin)
            if spec.parent and (scanned.finds_data or (finds_data and name == spec.parent)):
                found |= _data_in(file.parent, place.parent)
            if scanned.finds_data:
                for folder, there in zip(file.parents, place.parents, strict=False):
                    found |= named_data(folder, there, scanned.strings)
        return dict(sorted(found.items()))

    def _modules_for(self, statement: Import, package: str) -> list[str]:
        names = modules_named(statement, package)
        spec = self._spec(names[0]) if statement.whole and names else None
        for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
            for file in folder.rglob("*.py"):
                parts = file.relative_to(folder).with_suffix("").parts
                names.append(".".join([names[0], *parts]).removesuffix(".__init__"))
        return names

    def _spec(self, module: str) -> ModuleSpec | None:
        """Return where Python would import a module from, if that is in the bundle. Nothing is imported."""
        if module not in self._specs:
            spec = self._find(module) if module and module.partition(".")[0] not in ORCHESTRATORS else None
            if spec is not None and spec.origin is not None:
                is_ours = spec.origin.endswith(".py") and self.holds(spec.origin) and os.path.isfile(spec.origin)
            else:
                is_ours = any(map(self.holds, (spec and spec.submodule_search_locations) or ()))
            self._specs[module] = spec if is_ours else None
        return self._specs[module]

    def _find(self, module: str) -> ModuleSpec | None:
        parent, _, last = module.rpartition(".")
        if module in sys.modules:
            return getattr(sys.modules[module], "__spec__", None)
        if not parent:
            return importlib.util.find_spec(module)
        package = self._spec(parent)
        # Asked by its last name alone, since the finder would look the parent of a namespace package up in sys.modules.
        found = package and PathFinder.find_spec(last, list(package.submodule_search_locations or ()))
        if not found:
            return None
        spec = ModuleSpec(module, None, origin=found.origin)
        spec.submodule_search_locations = found.submodule_search_locations and list(found.submodule_search_locations)
        return spec

    def holds(self, path: str) -> bool:
        """Tell whether a path is in the bundle."""
        return _holds(self._roots, path)


def modules_named(statement: Import, package: str) -> list[str]:
    """Return the module that an import names, and then each of its names as if that were a module too."""
    try:
        module = importlib.util.resolve_name(statement.module, package)
    except ImportError:
        return []
    return [module, *(f"{module}.{name}" for name in statement.names if name != "*")]


def named_data(folder: Path, place: PurePosixPath, strings: Iterable[str]) -> dict[str, Path]:
    """Return the data files in a folder that any of the strings names, or names a folder of."""
    found: dict[str, Path] = {}
    for text in strings:
        parts = PurePosixPath(text.strip("/")).parts
        if parts and not any(part.startswith(".") for part in parts):
            path, there = folder.joinpath(*parts), place.joinpath(*parts)
            if os.path.isdir(path):
                found |= _data_in(path, there)
            elif os.path.isfile(path) and path.suffix != ".py":
                found[str(there)] = path
    return found


def meaning_of(file: Path) -> str:
    """Return a digest of what a file says. In a module, comments and layout do not count."""
    content = file.read_bytes()
    tree = _parse(content) if file.suffix == ".py" else None
    return hashlib.sha256(ast.dump(tree).encode() if tree else content).hexdigest()


def _data_in(folder: Path, place: PurePosixPath) -> dict[str, Path]:
    """Return the files under a folder that are neither code nor hidden, nor part of a package inside it."""
    found = {}
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__pycache__" or path.suffix in (".py", ".pyc"):
            continue
        if path.is_file():
            found[str(place / path.name)] = path
        elif path.is_dir() and not (path / "__init__.py").exists() and path.resolve() not in path.parents:
            found |= _data_in(path, place / path.name)
    return found


@functools.lru_cache(maxsize=64)
def _roots(folder: Path, search_path: tuple[str, ...]) -> tuple[str, ...]:
    """Return the bundle's folder with and without links resolved, since git-sync reaches it through a link."""
    roots = []
    for spell in (os.path.abspath, os.path.realpath):
        own, entries = Path(spell(folder)), {Path(spell(entry)) for entry in search_path}
        roots.append(os.path.join(next((each for each in reversed(own.parents[:-1]) if each in entries), own), ""))
    return tuple(roots)


@functools.lru_cache(maxsize=4096)
def _holds(roots: tuple[str, ...], path: str) -> bool:
    spellings = (os.path.abspath(path), os.path.realpath(path))
    installed = {"site-packages", "dist-packages"}.intersection(spellings[0].split(os.sep))
    if installed or spellings[1].startswith(os.path.realpath(sysconfig.get_path("stdlib")) + os.sep):
        return False
    return any(each.startswith(roots) for each in spellings)


class _Scan:
    """What a module's source imports and mentions."""

    def __init__(self, content: bytes) -> None:
        self._tree = _parse(content) or ast.Module([], [])
        self.finds_data = bool(FINDS_DATA.search(content.decode(errors="replace")))
        self.certain_imports = list(_certain_imports(self._tree.body))

    @functools.cached_property
    def imports(self) -> list[Import]:
        return list(imports_in(self._tree))

    @functools.cached_property
    def strings(self) -> set[str]:
        return file_names_in(self._tree)


def file_names_in(tree: ast.AST) -> set[str]:
    """Return the string literals that could name a file."""
    values = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {each for each in values if isinstance(each, str) and len(each) < _LONGEST_FILE_NAME and each.isprintable()}


def _scan(path: str | None) -> _Scan:
    return _scan_content(Path(path or "").read_bytes())


_scan_content = functools.lru_cache(maxsize=1024)(_Scan)


def _parse(content: bytes) -> ast.Module | None:
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError):  # the worker's Python may be newer, and reports the error if there is one
        return None


def _certain_imports(statements: list[ast.stmt]) -> Iterator[Import]:
    """Yield the imports that loading a module depends on: not those in functions, and not the optional ones."""
    for statement in statements:
        match statement:
            case ast.Import() | ast.ImportFrom():
                yield from imports_of(statement)
            case ast.If(test=test, body=body, orelse=otherwise):
                never = chain_of(test)[-1:] == ("TYPE_CHECKING",) or "__main__" in file_names_in(test)
                yield from _certain_imports(otherwise if never else body + otherwise)
            case ast.With(body=body):
                yield from _certain_imports(body)
            case ast.Try(handlers=handlers):
                yield from _certain_imports([each for handler in handlers for each in handler.body])
            case _:
                pass
