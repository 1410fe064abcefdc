"""Turns the source that a call carries into a function."""

from __future__ import annotations
import __future__

import ast
import functools
import itertools
import linecache
import sys
import types
from collections.abc import Callable
from typing import Any

_module_numbers = itertools.count(1)


def define(function: dict[str, Any]) -> Callable[..., Any]:
    """Return the function that the given source defines."""
    source, filename = function["source"], function.get("filename", "<function>")
    first = function.get("first_line", 1)
    # Tracebacks and `inspect` read the source from here, under the DAG file's name and line numbers.
    lines = [f"{line}\n" for line in source.split("\n")]
    entry: Any = linecache.cache.get(filename, ())
    known = entry[2] if len(entry) == 4 and entry[1] is None else []
    known += ["\n"] * (first - 1 - len(known))
    known[first - 1 : first - 2 + len(lines)] = lines if lines[-1].strip() else lines[:-1]
    linecache.cache[filename] = (0, None, known, filename)
    module = _module(source, filename, first)
    if function["name"] not in vars(module):
        raise NameError(f"the source does not define {function['name']!r} at its top level")
    defined: Callable[..., Any] = getattr(module, function["name"])
    return defined


@functools.lru_cache(maxsize=None)  # noqa: UP033 - `cache` is newer than some users' environments
def _module(source: str, filename: str, first_line: int) -> types.ModuleType:
    tree = ast.parse("\n" * (first_line - 1) + source, filename)
    code = compile(tree, filename, "exec", flags=__future__.annotations.compiler_flag, dont_inherit=True)
    # A real module, since pickle and dataclasses look a definition up by its module's name.
    module = types.ModuleType(f"warmfleet_function_{next(_module_numbers)}")
    sys.modules[module.__name__] = module
    exec(code, vars(module))
    return module
