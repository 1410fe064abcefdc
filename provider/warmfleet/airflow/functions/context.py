"""Decides what a function on a worker gets of Airflow's context: the plain values, and none of the live objects."""

import ast
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from inspect import Parameter, Signature
from typing import Any

from warmfleet.airflow.compat import KNOWN_CONTEXT_KEYS
from warmfleet.model.errors import InvalidInputError

# These talk to the task's supervisor or hold the DAG, so they work only in a process that Airflow has started.
# Each has what to do instead.
_LIVE_OBJECTS = {
    "conn": "List the connection in `connections=`",
    "var": "List the variable in `variables=`",
    "outlet_events": "List the asset in `outlets=`",
    **dict.fromkeys(("ti", "task_instance"), "Pass values as arguments and return them"),
    **dict.fromkeys(
        (
            *("asset_state_store", "dag", "dag_run", "inlet_events", "inlets", "macros", "outlets", "task"),
            *("task_state_store", "triggering_asset_events"),
        ),
        'Pass what it needs as an argument, which may be a template such as "{{ dag_run.run_type }}"',
    ),
}
# The names among those that a parameter may well have for a value of its own.
EVERYDAY_NAMES = frozenset({"conn", "dag", "task", "var"})
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_DEFS = (ast.FunctionDef, ast.AsyncFunctionDef)
_EXECUTOR = "run it as an ordinary @task on the pool, with the executor warmfleet.airflow.WarmfleetExecutor"


def context_arguments(signature: Signature, given: Collection[str], context: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of the context that a function asks for, by name or with `**context`.

    :param given: the parameters that have a value already
    """
    named = {name for name, each in signature.parameters.items() if each.kind in _BY_NAME}
    wanted = KNOWN_CONTEXT_KEYS & named
    if _takes_whole_context(signature):
        wanted |= (KNOWN_CONTEXT_KEYS & context.keys()) - _LIVE_OBJECTS.keys()
    values = {name: context.get(name) for name in sorted(wanted.difference(given))}
    for name, value in values.items():
        if name in _LIVE_OBJECTS and value != []:
            raise _refusal("The function", name)
    # What Airflow knows of earlier runs comes in a proxy, which asks its API server on first use.
    return {name: getattr(value, "__wrapped__", value) for name, value in values.items()}


def refuse_live_objects(
    function: Callable[..., Any], options: Mapping[str, Any], by_position: int, by_name: Collection[str]
) -> None:
    """Raise if a function needs a part of the context that cannot reach a worker.

    :param options: the task's arguments, of which `warm`, `inlets` and `outlets` matter
    :param by_position: how many arguments the function is given by position
    :param by_name: the arguments that it is given by name, or `EVERYDAY_NAMES` if those are not known yet
    """
    signature, warm = inspect.signature(function), options.get("warm") or ()
    parameters = [each for each in signature.parameters.values() if each.name not in warm]
    positional = [each.name for each in parameters if each.kind < Parameter.VAR_POSITIONAL]
    given = {*positional[:by_position], *by_name, *warm, *getattr(function, "keywords", ())}
    given |= {name for name in ("inlets", "outlets") if not options.get(name)}  # an empty list is a plain value
    wanted = [each.name for each in parameters if each.kind in _BY_NAME]
    own = _own_function(function)
    subject = f"The function {getattr(own, '__name__', '')!r}"
    for node in _nodes(own):
        match node:
            case ast.Subscript(ast.Name("context"), ast.Constant(str(key)), ast.Load()) | ast.Call(
                ast.Attribute(ast.Name("context"), "get"), [ast.Constant(str(key)), *_]
            ):
                wanted += [key] if _takes_whole_context(signature) else []
            case ast.Call(ast.Name("get_current_context") | ast.Attribute(attr="get_current_context")):
                raise InvalidInputError(
                    f"{subject} calls get_current_context(), which works only in a process that Airflow has started. "
                    f"Take the plain values in a `**context` parameter, or {_EXECUTOR}."
                )
            case _:
                pass
    for name in wanted:
        if name in _LIVE_OBJECTS and name not in given:
            raise _refusal(subject, name)
    # A decorator or a `partial` may add arguments of its own.
    rest = next((each.name for each in parameters if each.kind is Parameter.VAR_KEYWORD), "context")
    for name in _keys_needed(own, rest) if rest != "context" and own is function else ():
        if name in _LIVE_OBJECTS and name not in given:
            raise _refusal(subject, name)
        if name in KNOWN_CONTEXT_KEYS and name not in given and not EVERYDAY_NAMES.issubset(by_name):
            raise InvalidInputError(
                f"{subject} reads `{name}` from `**{rest}`, but only a parameter that is named `**context` gets "
                f"Airflow's context. Rename it, or add a parameter `{name}`."
            )


def _keys_needed(function: Any, parameter: str) -> list[str]:
    """Return the keys that a function reads as `parameter["key"]`, outside any condition or inner function.

    Return none if the function does anything else with the parameter, since that may add the key.
    """
    body = next((list(ast.walk(node))[1:] for node in _nodes(function) if isinstance(node, _DEFS)), [])
    guards = (*_DEFS, ast.Lambda, ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.With, ast.Match)
    guarded = {inner for node in body if isinstance(node, guards) for inner in ast.walk(node)}
    reads: dict[ast.AST, str] = {}
    for node in body:
        match node:
            case ast.Subscript(ast.Name(name) as owner, ast.Constant(str(key)), ast.Load()) if name == parameter:
                reads[owner] = key
            case ast.Name(name) if name == parameter and node not in reads:
                return []
            case _:
                pass
    return [key for owner, key in reads.items() if owner not in guarded]


def _refusal(subject: str, name: str) -> InvalidInputError:
    return InvalidInputError(
        f"{subject} asks for `{name}` of Airflow's context, which works only in a process that Airflow has started. "
        f"{_LIVE_OBJECTS[name]}, or {_EXECUTOR}."
    )


def _takes_whole_context(signature: Signature) -> bool:
    """Tell whether there is a `**context`. Under any other name it gets nothing, as its values may be passed on."""
    return "context" in signature.parameters and signature.parameters["context"].kind is Parameter.VAR_KEYWORD


def _own_function(function: Any) -> Any:
    """Return the function that its author wrote, from within any decorators and `functools.partial`."""
    function = inspect.unwrap(function)
    return _own_function(function.func) if isinstance(function, functools.partial) else function


def _nodes(function: Any) -> Iterator[ast.AST]:
    """Return the syntax nodes of a function, or none if it has no source that parses alone."""
    try:
        source = inspect.getsource(function)
        return ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source))
    except (OSError, TypeError, SyntaxError):
        return iter(())
