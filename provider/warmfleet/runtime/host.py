"""The program of a resident process. It runs one function call after another, and keeps what the loaders returned.

Requests and replies are lines of JSON on descriptor 3. It only encodes a result: the agent decides in `files.results`
whether that is acceptable. Before the first reply comes the line `{}`, as soon as the loaders have all returned.
A request may stand for several calls, as `pipeline` describes.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ast
import contextlib
import json
import os
import select
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .definitions import Definitions
from .isolation import environment, process_pools, streams
from .isolation.boundary import CallBoundary
from .pipeline import Pipeline
from .usage import CallMeter

_CHANNEL = 3
_encode_strictly = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class _TransferError(Exception):
    """An argument or the result cannot travel. The message says why, and a traceback would add nothing."""


class FunctionHost:
    """Runs calls, and holds the warm values between them."""

    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        self._send = send
        self._pipeline = Pipeline()
        self._boundary = CallBoundary()
        self._definitions = Definitions()
        self._warm: dict[str, Any] | None = None  # None until every loader has returned
        self._subject = "The function"  # what is running, for the reason of a failure
        self._envs: dict[str, str] = {}
        self._pid = os.getpid()

    def serve(self, request: dict[str, Any]) -> None:
        """Run the request's call and as many of its followers as may start, and send the reply of the last."""
        self._set_envs(request["envs"], request["base_envs"])
        if request["followers"] is None:
            self._send(self._run(request))
            return
        pipeline, envs = self._pipeline, request["envs"]
        pipeline.begin(request)
        for follower in (*request["followers"], None):
            reply = self._run(request)
            quiet = pipeline.is_quiet(request, reply)
            if not (quiet and follower and pipeline.advance(request, reply, follower)):
                break
            for name, value in follower["envs"].items():
                if envs.get(name) != value:
                    envs[name] = value
                    environment.set_variable(name, value)
        self._send({**reply, "quiet": quiet})

    def _run(self, request: dict[str, Any]) -> dict[str, Any]:
        """Run the loaders if this is the first call, and then the function. Return the reply for the agent."""
        meter = CallMeter()
        os.chdir(request["cwd"])
        try:
            self._definitions.begin(request["call"], request["code_folder"])
            if self._warm is None:
                self._load(request)
            value = self._boundary.call(lambda: self._call(request), request["tag"])
            reply = _returned(value if os.getpid() == self._pid else None, request)
        except _TransferError as error:
            self._boundary.streams.write_error(f"{error}\n")
            reply = {"exit_code": 1, "reason": str(error)}
        except SystemExit as error:
            reply = _exited(error, self._subject, loading=self._warm is None)
        except BaseException as error:
            text, summary = _describe(error)
            text = self._definitions.explain(error, text)
            self._boundary.streams.write_error(text)
            reply = {"exit_code": 1, "reason": f"{self._subject} raised {summary}\n\n{text.rstrip()}"}
        if os.getpid() != self._pid:
            streams.flush()
            os._exit(reply["exit_code"])  # a fork that the function made has returned too
        hides_children = _signal.getsignal(_signal.SIGCHLD) == _signal.SIG_IGN  # they then exit without a trace
        if spoiled := self._boundary.clean_up():
            reply["spoiled"] = spoiled
        if hides_children or _has_children():
            reply["spared"] = process_pools.resource_trackers()
        else:
            reply["children"] = False
        reply["usage"] = meter.usage()
        return reply

    def _load(self, request: dict[str, Any]) -> None:
        """Run the loaders. If one fails, the agent ends this process."""
        warm = {}
        for name, loader in request["call"].get("warm", {}).items():
            self._subject = f"The warm loader of {name!r}"
            warm[name] = self._boundary.load(self._definitions.define(loader))
        os.chdir(request["cwd"])
        self._boundary.finish_loading()
        self._warm, self._subject = warm, "The function"
        self._send({})

    def _call(self, request: dict[str, Any]) -> Any:
        assert self._warm is not None
        call = request["call"]
        function = self._definitions.define(call["function"])
        args, kwargs = _arguments(request, self._definitions)
        return function(*args, **{**kwargs, **self._warm})

    def _set_envs(self, envs: dict[str, str], base: dict[str, str]) -> None:
        """Change only the variables that differ from the last call's, so that a variable set by a loader stays."""
        for name in self._envs.keys() - envs.keys():
            environment.set_variable(name, base.get(name))
        for name, value in envs.items():
            if self._envs.get(name) != value:
                environment.set_variable(name, value)
        self._envs = envs


def _arguments(request: dict[str, Any], definitions: Definitions) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments of a call. A call with only plain JSON, in and out, never imports `values`."""
    if request["values"] is None:
        return [*request["item"], *request["call"].get("args", ())], request["call"].get("kwargs", {})
    from .values import DecodingError, calls

    try:
        return calls.decode_arguments(request, definitions.find_class)
    except DecodingError as error:
        raise _TransferError(f"The function's arguments cannot be read. {error}") from None


def _returned(value: Any, request: dict[str, Any]) -> dict[str, Any]:
    """Return the reply for a function that has returned this value."""
    if value is None:
        return {"exit_code": 0}
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        text = _encode_strictly(value)
        if len(text.encode()) <= request["max_result_bytes"]:
            return {"exit_code": 0, "result": text}
        del text
    from .values import EncodingError, calls

    envs, item = request["envs"], request["item"]
    job_id = int(envs.get("WARMFLEET_JOB_ID", 0))
    chunk_size = len(item[0]) if item and isinstance(item[0], list) else None
    try:
        text = calls.encode_result(value, envs["WARMFLEET_OUTPUTS"], job_id, request["max_result_bytes"], chunk_size)
    except EncodingError as error:
        raise _TransferError(f"The function's {error}") from None
    return {"exit_code": 0, "result": text, "encoded": True}


def _exited(error: SystemExit, subject: str, *, loading: bool) -> dict[str, Any]:
    if not error.code and not loading:
        return {"exit_code": 0}
    code = error.code % 256 or 1 if isinstance(error.code, int) else 1
    return {"exit_code": code, "reason": f"{subject} called sys.exit({error.code!r}), giving exit code {code}."}


def _describe(error: BaseException) -> tuple[str, str]:
    """Return the traceback, without the runtime's frames, and its last line."""
    frames = error.__traceback__
    while frames is not None and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return text, traceback.format_exception_only(type(error), error)[-1].strip()


def _is_ours(filename: str) -> bool:
    if "importlib" in filename:  # through which the runtime imports what the function uses
        return True
    return filename == ast.__file__ or filename.startswith(os.path.dirname(__file__) + os.sep)


def _has_children() -> bool:
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


def main() -> None:
    channel = os.dup(_CHANNEL)  # the copy is not inherited
    os.close(_CHANNEL)
    sys.path.insert(0, os.getcwd())
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as replies:

        def send(message: dict[str, Any]) -> None:
            replies.write(json.dumps(message).encode() + b"\n")
            replies.flush()

        host = FunctionHost(send)
        # A process that waits in a read is also woken, for nothing, when the agent reads its reply.
        readable = select.poll()
        readable.register(channel, select.POLLIN)
        while readable.poll() and (line := requests.readline()):
            host.serve(json.loads(line.decode()))
    # The agent is gone. A thread that a loader started must not keep this process alive.
    os._exit(0)
