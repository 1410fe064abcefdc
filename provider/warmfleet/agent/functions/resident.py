"""The agent's end of a resident process, which runs `warmfleet.runtime.host`."""

from __future__ import annotations

import asyncio
import json
import os
import socket
from collections.abc import Callable, Mapping
from typing import cast

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.files import results
from warmfleet.agent.functions.pipeline import Followers, Pipeline
from warmfleet.agent.functions.python import python_command
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.link.logs import Log
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.processes.trees import ProcessTree
from warmfleet.agent.threads import in_thread
from warmfleet.system.exit_codes import describe_exit, exit_fields
from warmfleet.system.removal import remove

_LOADED = b"{}\n"
# Each read is copied out at once. Without a buffer of ours, asyncio would allocate 256 KiB for every reply.
_buffer = memoryview(bytearray(64 * 1024))
_REPLACED = (
    "Its process was therefore ended, and the next call imports and loads everything again. "
    "Undo that before the function returns, or do it in a warm loader."
)


class ResidentProcess(asyncio.BufferedProtocol):
    """Starts one resident process, and sends it one request at a time."""

    def __init__(self, context: ReplicaContext, key: str, warm_key: str | None) -> None:
        self.key = key  # calls with the same key may use this process
        self.warm_key = warm_key
        self.tree = context.trees.create()
        self.folder = os.path.join(context.folder, f"resident-{self.tree.tag:x}")  # for a job's own workdir
        self._code_folder = f"{self.folder}.code"
        self._unpacked: set[str] = set()  # the digests of the modules in that folder
        self.secrets: set[str] = set()  # of the latest call, and those that a loader may have kept
        self.loaded = False  # all its warm loaders have returned
        self.answered = False  # it has replied to the latest call
        self.spoiled = False  # a call has done something to it that could not be undone
        self.on_loaded: Callable[[], None] | None = None
        self.lost_children = False  # processes that a call started were ended with that call
        self.pid: int | None = None
        self.exited: asyncio.Future[int] | None = None
        self.expiry: asyncio.TimerHandle | None = None
        self.expires_at = 0.0  # on the loop's clock, unless it gets another call
        self._context = context
        self._loaders_secrets: set[str] = set()
        self._pipe: OutputPipe | None = None
        self._pipeline: Pipeline | None = None
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._reply: asyncio.Future[Message] | None = None
        self._overridden: set[str] = set()

    async def start(self, script: str, env: Mapping[str, str], cwd: str, log: Log) -> None:
        python, env = python_command(self._context, env, cwd, "the function")
        self._pipeline = Pipeline()
        self._pipe = OutputPipe(log, self._pipeline.settle)
        ours, theirs = socket.socketpair()
        with theirs:
            await asyncio.get_running_loop().create_connection(lambda: self, sock=ours)
            command, channels = [*python, script, "host"], (theirs.fileno(), *self._pipeline.descriptors)
            self.pid, self.exited = self._context.shell.spawn(command, self.tree, env, cwd, self._pipe, *channels)
        self.exited.add_done_callback(self._died)

    async def unpack(self, modules: Message | None) -> None:
        """Put the modules of a call where the process looks for them."""
        if modules and modules["digest"] not in self._unpacked:
            await self._context.transfers.unpack(modules, os.path.join(self._code_folder, modules["digest"]))
            self._unpacked.add(modules["digest"])

    async def call(
        self,
        assignment: Message,
        envs: dict[str, str],
        cwd: str,
        tree: ProcessTree,
        log: Log,
        values: Message | None,
        followers: Followers | None,
    ) -> Message:
        """Run one call, and return the fields of the job's ending, with `result` as JSON text.

        :param values: what `CallValues.provide` returned, if the call has encoded arguments
        :param followers: if some of these start, the fields are those of the last, and say whether it was `quiet`
        """
        assert self._transport is not None
        assert self._pipe is not None
        assert self._pipeline is not None
        base = self._context.env
        request = {
            "call": assignment["function"],
            "item": assignment.get("item") or (),
            "values": values,
            "envs": envs,
            "base_envs": {name: base[name] for name in self._overridden - envs.keys() if name in base},
            "cwd": cwd,
            "code_folder": self._code_folder,
            "tag": str(tree.tag),
            "max_result_bytes": results.MAX_RESULT_BYTES,
            "followers": followers and followers.calls,
        }
        self._overridden = set(envs)
        if self._pipe.log is not log:
            self._pipe.redirect(log)
        self.answered = False
        self._reply = asyncio.get_running_loop().create_future()
        tree.host = self.pid
        if followers is not None:
            self._pipeline.offer(followers)
        self._transport.write(json.dumps(request).encode() + b"\n")
        if self.exited is not None and self.exited.done():
            self._died(self.exited)
        reply = await self._reply
        self._pipeline.settle()
        if not reply.pop("children", True):
            tree.host = None
        tree.spared = reply.pop("spared", ())
        if not self.loaded and assignment["function"].get("warm"):
            reply["failed_loading"] = True
            if not self.answered:
                reply["reason"] = reply["reason"].replace("The function", "A warm loader", 1)
        if (cause := reply.pop("spoiled", None)) and self.loaded:
            self.spoiled = True
            self._pipe.drain()
            reply["warnings"] = [self._pipe.log.write_warning(f"The function {cause}. {_REPLACED}")]
        return reply

    def settle(self) -> None:
        """Let no further follower of the running call start."""
        if self._pipeline is not None:
            self._pipeline.settle()

    def follow_with(self, log: Log) -> None:
        """Give all output that has not been read to this log, which is that of the latest follower."""
        assert self._pipe is not None
        self._pipe.log = log

    def expect_secrets(self, secrets: set[str]) -> None:
        """Record the secrets of the next call. If that call runs the loaders, its secrets stay masked for good."""
        if not self.loaded:
            self._loaders_secrets |= secrets
        self.secrets = self._loaders_secrets | secrets

    def set_idle(self) -> None:
        """Send what a loader's threads and processes print between calls to the replica's log."""
        if self._pipe is not None:
            self._pipe.redirect(self._context.log, self.secrets)

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()
        if self._pipe is not None:
            self._pipe.close()
        if self._pipeline is not None:
            self._pipeline.close()
        in_thread(remove, self.folder)
        in_thread(remove, self._code_folder)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._received += _buffer[:nbytes]
        if not self.loaded and self._received.startswith(_LOADED):
            del self._received[: len(_LOADED)]
            self.loaded = True
            if self.on_loaded is not None:
                self.on_loaded()
        if self._received.endswith(b"\n") and self._reply is not None and not self._reply.done():
            self.answered = True
            self._reply.set_result(json.loads(self._received.decode()))
            self._received.clear()

    def _died(self, exited: asyncio.Future[int]) -> None:
        if self._reply is not None and not self._reply.done():
            code = exited.result()
            reason = f"The function did not return: its process {describe_exit(code)}."
            self._reply.set_result({**exit_fields(code), "reason": reason})
