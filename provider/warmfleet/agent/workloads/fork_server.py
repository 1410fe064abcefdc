"""The agent's end of a fork server. `warmfleet.runtime.workloads.server` describes what they say to each other."""

from __future__ import annotations

import asyncio
import json
import os
import socket

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.errors import AgentError
from warmfleet.agent.functions.python import python_command
from warmfleet.agent.functions.runtime_copy import runtime_launcher
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.processes.trees import ProcessTree
from warmfleet.agent.threads import in_thread
from warmfleet.system.exit_codes import describe_exit
from warmfleet.system.removal import remove

_OPTION_PREFIX = "AIRFLOW__"
_BLOCK_BYTES = 64 * 1024
_STOP_GRACE_SECONDS = 2
_RESEND_SECONDS = 0.01


class ForkServer:
    """Starts a process that imports Airflow, and has it fork for any number of workloads at once."""

    def __init__(self, context: ReplicaContext, assignment: Message) -> None:
        self.users = 0
        self._context = context
        self._tree = context.trees.create()
        self._folder = os.path.join(context.folder, f"server-{self._tree.tag:x}")
        self._pipe = OutputPipe(context.log)
        self._pipe.redirect(context.log, assignment.get("secrets", {}).values())
        self._control, self._theirs = socket.socketpair()
        self._control.setblocking(False)
        self._pid: int | None = None
        self._exited: asyncio.Future[int] | None = None
        self._started = asyncio.ensure_future(self._start(assignment))

    @property
    def usable(self) -> bool:
        """Whether it is starting or running."""
        if not self._started.done():
            return True
        return self._started.exception() is None and self._exited is not None and not self._exited.done()

    async def run(self, request: Message, tree: ProcessTree, output: OutputPipe) -> Message:
        """Run one workload in `tree`, and return the fields of the job's ending, with `result` as JSON text."""
        await asyncio.shield(self._started)
        ours, theirs = socket.socketpair()
        with ours:
            ours.setblocking(False)
            tree.host = self._pid
            with theirs:
                await self._ask_for_fork(tree, [theirs.fileno(), output.write_end])
            if not await _read_line(ours):
                raise AgentError("The process that has Airflow loaded died. The worker's log may say why.")
            await asyncio.get_running_loop().sock_sendall(ours, json.dumps(request).encode() + b"\n")
            line = await _read_line(ours)
        if not line:
            return {"reason": "The task's supervisor was killed. The worker may have run out of memory."}
        ending: Message = json.loads(line)
        return ending

    async def stop(self) -> None:
        """End the process and remove its files. No workload may be running in it."""
        self._started.cancel()
        await asyncio.wait([self._started])
        await self._context.trees.kill([self._tree], _STOP_GRACE_SECONDS)
        self._control.close()
        self._theirs.close()
        self._pipe.close()
        await in_thread(remove, self._folder)

    async def _start(self, assignment: Message) -> None:
        context, cwd = self._context, self._context.mounts.workdir
        given = {
            **context.env,
            **assignment.get("envs", {}),
            **assignment.get("secrets", {}),
            **worker_options(context),
        }
        python, env = python_command(context, {**given, "WARMFLEET_SERVER_FOLDER": self._folder}, cwd, "Airflow")
        os.makedirs(os.path.join(self._folder, "config"))
        for path, upload in assignment.get("file_mounts", {}).items():
            await context.transfers.unpack(upload, os.path.join(self._folder, path))
        command = [*python, runtime_launcher(context.folder), "workloads.server"]
        with self._theirs as theirs:
            self._pid, self._exited = context.shell.spawn(command, self._tree, env, cwd, self._pipe, theirs.fileno())
        line = await _read_line(self._control)
        if not line:
            how = describe_exit(await self._exited)
            raise AgentError(f"The process that was loading Airflow {how}. The worker's log may say why.")
        if reason := json.loads(line).get("reason"):
            raise AgentError(reason)

    async def _ask_for_fork(self, tree: ProcessTree, descriptors: list[int]) -> None:
        while True:
            try:
                socket.send_fds(self._control, [str(tree.tag).encode()], descriptors)
                return
            except BlockingIOError:  # hundreds of forks are still to be made
                await asyncio.sleep(_RESEND_SECONDS)


def worker_options(context: ReplicaContext) -> dict[str, str]:
    """Return the options of Airflow that the pool's spec or its image sets. They win over the scheduler's."""
    return {name: value for name, value in context.env.items() if name.startswith(_OPTION_PREFIX)}


async def _read_line(channel: socket.socket) -> bytes:
    """Return the next line, or nothing if the other end closes first. The other end sends one line at a time."""
    line = b""
    while not line.endswith(b"\n"):
        block = await asyncio.get_running_loop().sock_recv(channel, _BLOCK_BYTES)
        if not block:
            return b""
        line += block
    return line
