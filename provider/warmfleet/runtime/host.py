"""The program of a resident process. It runs one function call after another, and keeps what the loaders returned.

Requests and replies are lines of JSON on descriptor 3. It only encodes a result: the agent decides in `files.results`
whether that is acceptable.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import json
import math
import os
import resource
import sys
import traceback
import types
from typing import Any

from .definitions import define
from .usage import CallMeter

_CHANNEL = 3
_RLIMIT_LOCKS = 10
_TAG_VARIABLE = "WARMFLEET_MARK"


class _NotJsonError(Exception):
    """The function returned a value that JSON cannot express."""


class FunctionHost:
    """Runs calls, and holds the warm values between them."""

    def __init__(self) -> None:
        self._tag = os.environ[_TAG_VARIABLE]
        self._loaded: dict[str, Any] = {}
        self._envs: dict[str, str] = {}
        self._pid = os.getpid()

    def serve(self, request: dict[str, Any]) -> dict[str, Any]:
        """Run the loaders that have not run yet, then the function, and return the reply for the agent."""
        meter = CallMeter()
        self._set_envs(request["envs"], request["base_envs"])
        os.chdir(request["cwd"])
        call = request["call"]
        loaders = call.get("warm", {})
        stage = "The function"
        try:
            for name, loader in loaders.items():
                if name not in self._loaded:
                    stage = f"The warm loader of {name!r}"
                    self._loaded[name] = _await_if_needed(define(loader)())
            stage = "The function"
            # What the loaders started stays with this process. What the call starts ends with the call.
            _tag_process(request["tag"])
            arguments = [*request["item"], *call.get("args", ())]
            value = _await_if_needed(define(call["function"])(*arguments, **{**call.get("kwargs", {}), **self._loaded}))
            reply = _returned(value, request["max_result_bytes"])
        except _NotJsonError as error:
            print(error, file=sys.stderr)
            reply = {"exit_code": 1, "reason": str(error)}
        except SystemExit as error:
            reply = _exited(error, stage)
        except BaseException as error:
            reply = {"exit_code": 1, "reason": _raised(error, stage)}
        _flush()
        if os.getpid() != self._pid:
            os._exit(reply["exit_code"])  # a fork that the function made has returned too
        _tag_process(self._tag)
        reply["usage"] = meter.usage()
        return {**reply, "loaded": len(self._loaded) == len(loaders), "children": _has_children()}

    def _set_envs(self, envs: dict[str, str], base: dict[str, str]) -> None:
        """Change only the variables that differ from the last call's, so that a variable set by a loader stays."""
        for name in self._envs.keys() - envs.keys():
            if name in base:
                os.environ[name] = base[name]
            else:
                os.environ.pop(name, None)
        for name, value in envs.items():
            if self._envs.get(name) != value:
                os.environ[name] = value
        self._envs = envs


def _await_if_needed(value: Any) -> Any:
    return _event_loop().run_until_complete(value) if isinstance(value, types.CoroutineType) else value


@functools.lru_cache(maxsize=1)
def _event_loop() -> Any:
    """Return the loop that all calls share, since a client that a loader made is bound to its loop."""
    import asyncio

    return asyncio.new_event_loop()


def _returned(value: Any, max_bytes: int) -> dict[str, Any]:
    """Return the reply for a function that has returned this value."""
    if value is None:
        return {"exit_code": 0}
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        problem = None
        with contextlib.suppress(RecursionError):
            problem = _first_problem(value, "result")
        raise _NotJsonError(
            f"The function's result is not JSON: {problem or error}. Return only dicts, lists, strings, numbers, "
            "booleans and None; write anything else to a file in $WARMFLEET_OUTPUTS."
        ) from None
    # The agent would refuse a larger result, so it is told only the size and spared the memory.
    return {"exit_code": 0, "result": text} if size <= max_bytes else {"exit_code": 1, "oversized_bytes": size}


def _first_problem(value: Any, path: str) -> str | None:
    """Name the first part of a value that JSON cannot express."""
    if isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not (key is None or isinstance(key, (str, int, float))):
                return f"{path} has the key {_show(key)}"
            problem = _first_problem(item, f"{path}[{key!r}]")
            if problem:
                return problem
        return None
    if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return None
    return f"{path} is {_show(value)}"


def _show(value: Any) -> str:
    text = repr(value)
    # Left out rather than cut, since a secret that was cut could not be masked.
    return f"{text if len(text) <= 200 else 'a value'} of type {type(value).__name__}"


def _exited(error: SystemExit, stage: str) -> dict[str, Any]:
    if not error.code:
        return {"exit_code": 0}
    code = error.code % 256 or 1 if isinstance(error.code, int) else 1
    return {"exit_code": code, "reason": f"{stage} called sys.exit({error.code!r}), giving exit code {code}."}


def _raised(error: BaseException, stage: str) -> str:
    """Print the traceback, without the runtime's frames, and return the reason for the failure."""
    frames = error.__traceback__
    while frames is not None and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if type(error) is NameError:
        text += (
            "Only the function's own source is sent to the worker. "
            "Import or define that name inside it, or pass it as an argument.\n"
        )
    _flush()
    os.write(2, text.encode(errors="backslashreplace"))
    summary = traceback.format_exception_only(type(error), error)[-1].strip()
    return f"{stage} raised {summary}\n\n{text.rstrip()}"


def _is_ours(filename: str) -> bool:
    return filename == ast.__file__ or filename.startswith(os.path.dirname(__file__) + os.sep)


def _tag_process(tag: str) -> None:
    """Tag the processes that start from now on, as `warmfleet.system.tags` describes."""
    os.environ[_TAG_VARIABLE] = tag
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError, OverflowError):
            resource.setrlimit(_RLIMIT_LOCKS, (int(tag), resource.RLIM_INFINITY))


def _has_children() -> bool:
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            if stream is not None:
                stream.flush()


def main() -> None:
    channel = os.dup(_CHANNEL)  # the copy is not inherited
    os.close(_CHANNEL)
    sys.path.insert(0, os.getcwd())
    host = FunctionHost()
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as replies:
        for line in requests:
            replies.write(json.dumps(host.serve(json.loads(line))).encode() + b"\n")
            replies.flush()
    # The agent is gone. A thread that a loader started must not keep this process alive.
    os._exit(0)
