"""Turns a function into source code that stands alone, or says why it cannot be sent to a worker."""

import __future__

import ast
import builtins
import dis
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from warmfleet.model.errors import InvalidInputError
from warmfleet.model.requests import FunctionSource

# Put before an indented `def` so that it parses. Removing the indentation would change its multi-line strings.
_OPENER = "if True:\n"
_IN_EVERY_MODULE = {"__name__", "__doc__", "__annotations__"}
_NAME_USES = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"}


def source_of(function: object, role: str = "The function", folder: Path | None = None) -> FunctionSource:
    """Return the function's `def` without its decorators, and where it stands in its file.

    :param role: what an error calls the function
    :param folder: a file in this folder is named relative to it, so that a retry on another machine submits the same
        job
    """
    function = _plain_function(function, role)
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError:
        raise InvalidInputError(
            f"{role} {function.__name__!r} has no source file, and it travels as source. Define it in a .py file."
        ) from None
    opener = [_OPENER] if lines[0][0] in " \t" else []
    lines, first_line = opener + lines, first_line - len(opener)
    node = _definition("".join(lines), function.__code__.co_name)
    if node is None:
        raise InvalidInputError(f"{role} {function.__name__!r} has moved since its file was imported. Try again.")
    source = "".join(opener + lines[node.lineno - 1 : node.end_lineno])
    if outer := _outer_names(function, node.name, source):
        raise InvalidInputError(
            f"{role} {node.name!r} uses {', '.join(map(repr, outer))} from outside its body, but only its own source "
            "travels to the worker. Import or define each inside the function, or pass it as an argument."
        )
    path = Path(function.__code__.co_filename)
    return FunctionSource(
        name=node.name,
        source=source,
        filename=str(path.relative_to(folder) if folder and path.is_relative_to(folder) else path),
        first_line=first_line + node.lineno - 1 - len(opener),
    )


def _plain_function(function: object, role: str) -> FunctionType:
    if hasattr(function, "__wrapped__"):
        raise InvalidInputError(
            f"{role} {getattr(function, '__name__', '')!r} is wrapped by a decorator, which would not travel to the "
            "worker. Give the bare function, and decorate another one inside it if you need to."
        )
    if not isinstance(function, FunctionType) or function.__code__.co_name == "<lambda>":
        kind = "a lambda" if isinstance(function, FunctionType) else f"of type {type(function).__name__}"
        raise InvalidInputError(f"{role} is {kind}. Give a function that is written with `def`, and do not call it.")
    return function


def _definition(text: str, name: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """Return the first function defined in the text, if it has the expected name."""
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:
        return None
    found = next((each for each in nodes if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)), None)
    return found if found and found.name == name else None


def _outer_names(function: FunctionType, own_name: str, source: str) -> list[str]:
    """Return the names that the function takes from outside its body, which would be missing on the worker."""
    outer = set(function.__code__.co_freevars)
    try:
        # As on the worker, where annotations are never evaluated.
        code = compile(source, "<function>", "exec", flags=__future__.annotations.compiler_flag, dont_inherit=True)
    except SyntaxError:  # `nonlocal`, whose names are among the free ones
        return sorted(outer)
    for name in _global_names(code):
        if name in function.__globals__ or not hasattr(builtins, name):
            outer.add(name)
    return sorted(outer - _IN_EVERY_MODULE - {own_name})


def _global_names(code: CodeType) -> Iterator[str]:
    """Yield the global names that the code, or any code nested in it, uses."""
    steps = list(dis.get_instructions(code))
    of_a_class = {step.argval for step in steps if step.opname == "STORE_NAME"}
    yield from (step.argval for step in steps if step.opname in _NAME_USES and step.argval not in of_a_class)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
