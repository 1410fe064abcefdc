"""One command that a caller runs beside a job, or in the replica."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import struct
import termios
from collections.abc import Mapping
from typing import Any

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.errors import AgentError
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.sessions.streams import Input, Output
from warmfleet.system.exit_codes import exit_fields

_GRACE_SECONDS = 1


class Session:
    """Runs the command in a process tree of its own, so that the job is neither charged for it nor held up by it."""

    def __init__(self, context: ReplicaContext, order: Message) -> None:
        self._context = context
        self._tree = context.trees.create()
        self._has_terminal = order.get("terminal") is not None
        self._state: Message = {"number": 0, "caller_number": 0}
        self._stdin: Input | None = None
        self._outputs: dict[str, Output] = {}
        self._closed: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        try:
            exited = self._start(order)
        except (AgentError, OSError, ValueError) as error:
            exited = None
            self._change(error=f"The command could not be started: {error}")
        self.task = asyncio.ensure_future(self._run(exited))

    def take(self, caller: Message) -> None:
        """Act on the caller's state, unless it is the same as before."""
        if caller["number"] == self._state["caller_number"]:
            return
        self._state["caller_number"] = caller["number"]
        for name, output in self._outputs.items():
            output.confirm(caller[f"{name}_received"])
        if self._stdin is not None:
            self._resize(caller)
            with contextlib.suppress(ValueError):  # not base64
                self._stdin.take(caller["stdin"], caller["stdin_closed"])

    def report(self) -> Message:
        chunks = {name: output.outbox.chunk() for name, output in self._outputs.items()}
        return {**self._state, **chunks, "stdin_received": self._stdin.received if self._stdin else 0}

    def close(self) -> None:
        """End the command, since its caller has gone. Closing its terminal also hangs up an interactive shell."""
        for stream in filter(None, (self._stdin, *self._outputs.values())):
            stream.close()
        self._closed.set_result(None)

    def _change(self, **fields: object) -> None:
        self._state.update(fields, number=self._state["number"] + 1)
        self._context.exchange.report_within(0)

    def _start(self, order: Message) -> asyncio.Future[int]:
        env, cwd = self._place(order.get("key"))
        command, shell = order["command"] or ["bash"], self._context.shell
        with contextlib.ExitStack() as theirs:
            if self._has_terminal:
                ours, terminal = os.openpty()
                theirs.callback(os.close, terminal)
                self._stdin, self._outputs["stdout"] = Input(os.dup(ours), self._change), Output(ours, self._change)
                self._resize(order["caller"])
                return shell.attach(command, self._tree, {**env, "TERM": order["terminal"]}, cwd, os.ttyname(terminal))
            (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
            for descriptor in (stdin, stdout, stderr):
                theirs.callback(os.close, descriptor)
            self._stdin = Input(to_stdin, self._change)
            self._outputs = {"stdout": Output(from_stdout, self._change), "stderr": Output(from_stderr, self._change)}
            return shell.attach(command, self._tree, env, cwd, (stdin, stdout, stderr))

    def _place(self, key: str | None) -> tuple[Mapping[str, str], str]:
        """Return the variables and the folder of the job with this key, or else of the replica."""
        context = self._context
        if key is None:
            return context.env, context.mounts.workdir
        attempt = context.exchange.running.get(key)
        if attempt is None or attempt.place is None:
            raise AgentError("the job has ended." if attempt is None else "the job is still being prepared. Try again.")
        envs, cwd = attempt.place
        return {**context.env, **envs}, cwd

    def _resize(self, caller: Message) -> None:
        if self._has_terminal and caller.get("size") and self._stdin and self._stdin.descriptor is not None:
            fcntl.ioctl(self._stdin.descriptor, termios.TIOCSWINSZ, struct.pack("HHHH", *caller["size"], 0, 0))

    async def _run(self, exited: asyncio.Future[int] | None) -> None:
        if exited is not None:
            await asyncio.wait([exited, self._closed], return_when=asyncio.FIRST_COMPLETED)
        try:
            await self._context.trees.kill([self._tree], _GRACE_SECONDS)
        except AgentError:
            self._change(error="The command has left a process of another user, which the agent may not end.")
        if exited is not None and not self._closed.done():
            await asyncio.wait([output.ended for output in self._outputs.values()])
            self._change(exit_code=exit_fields(await exited)["exit_code"])
