"""Turns a function and its loaders into source code for a worker, or says why they cannot be sent."""

import builtins
import contextlib
import functools
import inspect
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from warmfleet.airflow.functions.code import objects
from warmfleet.airflow.functions.code.bundle import FINDS_DATA, Bundle, meaning_of
from warmfleet.airflow.functions.code.capture import Capture
from warmfleet.airflow.functions.code.graph import CannotTravelError, Graph, Reference, digest
from warmfleet.airflow.functions.code.modules import Modules
from warmfleet.airflow.functions.code.source_files import Def, Excerpt
from warmfleet.airflow.functions.code.uses import names_of
from warmfleet.airflow.functions.code.variables import Frames, Passed, running_frames
from warmfleet.model.errors import InvalidInputError, TooLargeError
from warmfleet.model.limits import MAX_CODE_BYTES, MAX_MODULES_BYTES, MIB
from warmfleet.model.requests import FunctionSource
from warmfleet.model.spec import Upload

# A mapped task makes its operator only when it runs, long after the frames that defined its function have ended.
_frames: WeakKeyDictionary[Any, Frames] = WeakKeyDictionary()
# While a DAG file is being read, and afterwards. The second check sees what was defined below the task.
_passed = {False: Passed(), True: Passed()}


@dataclass
class _Part:
    """A function or a loader, with all that it reaches."""

    name: str
    role: str
    graph: Graph
    root: Reference
    modules: Modules
    filename: str = "<function>"
    alone: Excerpt | None = None  # its `def`, if that is all it needs in order to run


@dataclass
class Code:
    """The fields of a `FunctionCall` that hold code, and the files of the bundle that the code needs."""

    function: FunctionSource
    warm: dict[str, FunctionSource]
    files: dict[str, Path] = field(default_factory=dict)
    masked: tuple[str, ...] = ()

    def fields(self, upload: Callable[[Path], Upload]) -> dict[str, Any]:
        """Return the fields, after sending the files with `upload`."""
        modules = None
        if self.files:
            with tempfile.TemporaryDirectory() as folder:
                for place, file in self.files.items():
                    Path(folder, place).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, Path(folder, place))
                modules = upload(Path(folder))
        return {"function": self.function, "warm": self.warm, "modules": modules, "masked": self.masked}


class Sources:
    """The code of a function and its loaders. Make it where the task is defined, as it notes the variables there."""

    def __init__(self, function: Any, loaders: Mapping[str, Any]) -> None:
        self._function, self._loaders = function, loaders
        self._frames = running_frames()
        with contextlib.suppress(TypeError):  # not every callable can be a weak key
            self._frames = _frames.setdefault(function, self._frames)

    def __deepcopy__(self, memo: object) -> "Sources":
        """Return this very object. Airflow copies its tasks, and the variables of a DAG file cannot be copied."""
        return self

    def check(self, *, is_last: bool = False) -> None:
        """Raise if something that the code uses so far cannot travel.

        :param is_last: whether the whole DAG file has been read
        """
        self._capture(None, (), _passed[is_last])

    def collect(self, folder: Path | None = None, classes: Iterable[type] = ()) -> Code:
        """Return the code, with the values that its constants have now.

        :param folder: the DAG's folder
        :param classes: those of the call's arguments, which the function need not mention
        """
        function, loaders = self._capture(folder, classes, None)
        files: dict[str, Path] = {}
        code = Code(_source(function, files), {name: _source(each, files) for name, each in loaders.items()}, files)
        if (size := sum(file.stat().st_size for file in files.values())) > MAX_MODULES_BYTES:
            largest = max(files.values(), key=lambda file: file.stat().st_size)
            raise TooLargeError(
                f"The modules that {function.name!r} imports come to {size // MIB} MiB with their data files, and the "
                f"limit is {MAX_MODULES_BYTES // MIB} MiB. The largest is {largest}. Move large files out of the "
                "package, and give them to the pool in `file_mounts`."
            )
        constants = (pair for part in (function, *loaders.values()) if not part.alone for pair in part.graph.constants)
        code.masked = tuple(sorted({text for pair in constants for text in objects.secrets_in(*pair) if text}))
        return code

    def _capture(
        self, folder: Path | None, classes: Iterable[type], passed: Passed | None
    ) -> tuple[_Part, dict[str, _Part]]:
        own = innermost(self._function)
        files = [file for file, _, name in self._frames if name == "<module>" and not file.startswith("<")]
        dag_file = next(iter(files if _in_airflow(self._frames) else ()), own and own.__code__.co_filename)
        folder = folder or Path(dag_file or ".").absolute().parent
        capture = functools.partial(
            _capture, bundle=Bundle(folder), folder=folder, frames=self._frames, shared={}, passed=passed
        )
        # The loaders come first, so that nothing about them depends on the function.
        loaders = {
            name: capture(self._loaders[name], f"For {name!r}, the warm loader") for name in sorted(self._loaders)
        }
        function = capture(self._function, "The function", classes=classes)
        return function, {name: loaders[name] for name in self._loaders}


def as_task_function(function: Any) -> Any:
    """Return a `partial` or a wrapper with the attributes that Airflow expects of a function."""
    own = innermost(function)
    if own is not None and hasattr(function, "__wrapped__") and not hasattr(function, "__annotations__"):
        function.__annotations__ = own.__annotations__  # `functools.wraps` no longer copies them in Python 3.14
    if not isinstance(function, functools.partial) or own is None:
        return function
    named = functools.partial(function.func, *function.args, **function.keywords)
    for name in ("__name__", "__doc__", "__annotations__", "__globals__"):
        setattr(named, name, getattr(function, name) if name in vars(function) else getattr(own, name))
    return named


def name_of(function: object) -> str:
    return str(getattr(innermost(function) or function, "__name__", type(function).__name__))


def _in_airflow(frames: Frames) -> bool:
    return any(str(each.get("__name__")).startswith("unusual_prefix_") for each in frames.values())


def innermost(function: Any) -> FunctionType | None:
    """Return the function that was written with `def` or `lambda`, under any decorators and partials."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return innermost(function.func)
    function = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    function = getattr(function if inspect.isroutine(function) else type(function).__call__, "__func__", function)
    return function if isinstance(function, FunctionType) else None


def _capture(
    function: Any,
    role: str,
    *,
    bundle: Bundle,
    folder: Path,
    frames: Frames,
    shared: dict[type, int],
    passed: Passed | None,
    classes: Iterable[type] | None = None,
) -> _Part:
    """Follow a function to all that it uses. Only a loader has no `classes`."""
    if not callable(function):
        raise InvalidInputError(f"{role} is of type {type(function).__name__}. Give a function, and do not call it.")
    own = innermost(function)
    alone, filename = _alone(function, Modules(bundle, folder, frames, own and own.__globals__))
    is_library = own is not None and not alone and _is_library_function(own, bundle)
    modules = Modules(bundle, folder, frames, None if is_library else own and own.__globals__, alone is not None)
    capture = Capture(function, modules, shared, is_loader=classes is None, passed=passed)
    part = _Part(name_of(function), role, capture.graph, None, modules, filename, alone)
    if alone and passed is not None:
        return part
    try:
        with capture.graph.attempt():
            part.root = capture.value(function)
    except CannotTravelError as error:
        if alone:  # a default of its own that cannot travel as a value, which the worker then computes
            return part
        way = "".join(f"{'uses' if at == 0 else 'and through it'} {name!r}, " for at, name in enumerate(error.names))
        subject = f"{way}which is" if way else "is" if own is function or error.what.startswith("a fun") else "holds"
        raise InvalidInputError(
            f"{role} {part.name!r} {subject} {error.what}. That cannot travel to a worker. {error.fix}"
        ) from None
    except RecursionError:
        raise InvalidInputError(
            f"{role} {part.name!r} uses a constant that contains itself, or helpers that are nested too deeply. "
            "Move them to a module beside the DAG, and import that."
        ) from None
    if passed is not None:
        passed.add(capture.names.globals)
    elif classes is not None:
        annotated = capture.annotated_classes(own) if own and modules.has_source(own) else []
        capture.optional([*annotated, *classes])
    return part


def _is_library_function(function: FunctionType, bundle: Bundle) -> bool:
    """Tell whether a function is an installed library's, and not that of an installed DAG factory."""
    namespace = function.__globals__
    is_installed = not bundle.holds(function.__code__.co_filename) and namespace.get("__spec__") is not None
    is_factory = "<locals>" in function.__qualname__ or any(map(objects.comes_from_airflow, namespace.values()))
    return is_installed and not is_factory


def _alone(function: Any, modules: Modules) -> tuple[Excerpt | None, str]:
    """Return the `def` of a function that uses nothing outside it, and its file. Any agent can run such a function."""
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__") or function.__closure__:
        return None, "<function>"
    try:
        node, site = modules.locate(function)
    except CannotTravelError:
        return None, "<function>"
    excerpt = site.file.excerpt(node, decorators=0)
    outer = set(names_of(excerpt.uses().now, excerpt.uses().later)) - {function.__code__.co_name}
    if not isinstance(node, Def) or any(name in site.namespace or not hasattr(builtins, name) for name in outer):
        return None, "<function>"
    return excerpt, modules.filename(site.file.filename)


def _source(part: _Part, all_files: dict[str, Path]) -> FunctionSource:
    """Return a part as the controller takes it, and add the files that it needs to `all_files`."""
    graph, alone = part.graph, part.alone
    finds_data = any(map(FINDS_DATA.search, graph.sources()))
    files = part.modules.bundle.files(graph.imports, finds_data=finds_data, without=part.modules.dag_file)
    all_files |= files
    fields: dict[str, Any] = {"source": ""}
    if alone:
        fields = {"source": alone.source, "filename": part.filename, "first_line": alone.first_line}
        if part.root is None or not (files or graph.classes or graph.nodes[0]["globals"]):
            return FunctionSource(name=part.name, fingerprint=digest(alone.meaning()), **fields)
    code = graph.to_json(part.root, list(files))
    if len(code) > MAX_CODE_BYTES:
        raise TooLargeError(
            f"{part.role} {part.name!r} uses {len(code) / MIB:.1f} MiB of constants and code from its file, and the "
            f"limit is {MAX_CODE_BYTES // MIB} MiB. Read large data in a warm loader, or pass it as an argument."
        )
    fingerprint = graph.fingerprint({place: meaning_of(file) for place, file in files.items()})
    return FunctionSource(name=part.name, code=code, fingerprint=fingerprint, **fields)
