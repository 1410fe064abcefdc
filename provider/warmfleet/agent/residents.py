"""The resident processes that run function calls: which to use, when to start one, and when to end it."""

from __future__ import annotations

import asyncio
import json
import math
import os
import pkgutil
import shutil
import socket
from collections.abc import Mapping
from typing import cast

from .errors import AgentError
from .exchange import Message
from .logs import Log, Pipe
from .mounts import remove
from .shell import describe_exit, exit_fields
from .threads import in_thread
from .trees import Tree
from .workplace import Workplace

PYTHON_VARIABLE = "WARMFLEET_PYTHON"
LIMIT_VARIABLE = "WARMFLEET_MAX_RESIDENTS"
IDLE_VARIABLE = "WARMFLEET_RESIDENT_IDLE_SECONDS"
_FEWEST = 4
_IDLE_SECONDS = 30 * 60
_EVICTION_GRACE_SECONDS = 2


class Resident(asyncio.Protocol):
    def __init__(self, place: Workplace, key: str, warm_key: str | None) -> None:
        self.key = key
        self.warm_key = warm_key
        self.tree = place.forest.plant()
        self.folder = os.path.join(place.folder, f"resident-{self.tree.mark:x}")  # for a job's own workdir
        self.secrets: set[str] = set()  # of the latest call, and those that a loader may have kept
        self.loaded = False
        self.answered = False
        self.lost_children = False
        self.pid: int | None = None
        self.exited: asyncio.Future[int] | None = None
        self.expiry: asyncio.TimerHandle | None = None
        self._place = place
        self._loaders_secrets: set[str] = set()
        self._pipe: Pipe | None = None
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._reply: asyncio.Future[Message] | None = None
        self._overridden: set[str] = set()

    async def start(self, script: str, env: Mapping[str, str], cwd: str, log: Log) -> None:
        wanted = self._place.expand(env.get(PYTHON_VARIABLE) or "python3")
        python = shutil.which(os.path.join(cwd, wanted) if "/" in wanted else wanted, path=env.get("PATH"))
        if python is None:
            raise AgentError(f"There is no {wanted} to run the function. Set {PYTHON_VARIABLE} in envs to its path.")
        self._pipe = Pipe(log)
        ours, theirs = socket.socketpair()
        with theirs:
            await asyncio.get_running_loop().create_connection(lambda: self, sock=ours)
            command = [python, "-u", script]
            self.pid, self.exited = self._place.shell.spawn(command, self.tree, env, cwd, self._pipe, theirs.fileno())
        self.exited.add_done_callback(self._died)

    async def call(self, assignment: Message, envs: dict[str, str], cwd: str, tree: Tree, log: Log) -> Message:
        """Return the fields of the ending, with `result` as JSON text."""
        assert self._transport is not None
        assert self._pipe is not None
        base = self._place.env
        request = {
            "call": assignment["function"],
            "item": assignment.get("item") or (),
            "envs": envs,
            "base_envs": {name: base[name] for name in self._overridden - envs.keys() if name in base},
            "cwd": cwd,
            "mark": str(tree.mark),
        }
        self._overridden = set(envs)
        if self._pipe.log is not log:
            self._pipe.divert(log)
        self.answered = False
        self._reply = asyncio.get_running_loop().create_future()
        tree.host = self.pid
        self._transport.write(json.dumps(request).encode() + b"\n")
        if self.exited is not None and self.exited.done():
            self._died(self.exited)
        reply = await self._reply
        self.loaded = reply.pop("loaded", False)
        if not reply.pop("children", True):
            tree.host = None
        return reply

    def expect_secrets(self, secrets: set[str]) -> None:
        if not self.loaded:
            self._loaders_secrets |= secrets
        self.secrets = self._loaders_secrets | secrets

    def rest(self) -> None:
        """What a loader's threads and processes print between calls goes to the replica's log."""
        if self._pipe is not None:
            self._pipe.divert(self._place.log, self.secrets)

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()
        if self._pipe is not None:
            self._pipe.close()
        in_thread(remove, self.folder)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if data.endswith(b"\n") and self._reply is not None and not self._reply.done():
            self.answered = True
            self._reply.set_result(json.loads(self._received))
            self._received.clear()

    def _died(self, exited: asyncio.Future[int]) -> None:
        if self._reply is not None and not self._reply.done():
            code = exited.result()
            reason = f"The function did not return: its process {describe_exit(code)}."
            self._reply.set_result({**exit_fields(code), "reason": reason})


class Residents:
    def __init__(self, place: Workplace) -> None:
        self._place = place
        self._all: set[Resident] = set()
        self._idle: list[Resident] = []  # the longest unused first
        self._retiring: set[asyncio.Future[None]] = set()
        self._script: str | None = None

    def claim(self, assignment: Message) -> Resident:
        """An idle process that suits the call, or else a new one, not yet started."""
        python = assignment.get("envs", {}).get(PYTHON_VARIABLE)
        # Without a `warm_key` nothing may be shared, so the attempt's own key stands in.
        sharing = assignment.get("warm_key") or assignment["key"]
        key = repr([sharing, python, *(assignment.get(field) for field in ("gpus", "workdir", "file_mounts"))])
        for resident in reversed(self._idle):
            if resident.key == key:
                self._take(resident)
                return resident
        resident = Resident(self._place, key, assignment.get("warm_key"))
        self._all.add(resident)
        return resident

    async def start(self, resident: Resident, env: Mapping[str, str], cwd: str, log: Log) -> None:
        limit = self._setting(LIMIT_VARIABLE, max(_FEWEST, math.ceil(self._place.exchange.machine["cpus"])))
        while len(self._all) > limit and self._idle:
            self._evict(self._idle[0])
        if self._retiring:
            await asyncio.wait(self._retiring)  # the new one may need their memory
        await resident.start(self._host_script(), env, cwd, log)
        assert resident.exited is not None
        resident.exited.add_done_callback(lambda _: self._evict(resident))

    def keeps(self, resident: Resident) -> bool:
        """Whether it can serve another call."""
        alive = resident.exited is not None and not resident.exited.done()
        return alive and resident.answered and resident.warm_key is not None

    def release(self, resident: Resident) -> None:
        resident.rest()
        self._idle.append(resident)
        if not self.keeps(resident):
            self._evict(resident)
            return
        seconds = self._setting(IDLE_VARIABLE, _IDLE_SECONDS)
        resident.expiry = asyncio.get_running_loop().call_later(seconds, self._evict, resident)
        self._announce()

    def forget(self, resident: Resident) -> None:
        """For one whose tree has been felled."""
        self._all.discard(resident)
        resident.close()
        self._announce()

    def _take(self, resident: Resident) -> None:
        self._idle.remove(resident)
        if resident.expiry is not None:
            resident.expiry.cancel()

    def _evict(self, resident: Resident) -> None:
        if resident in self._idle:
            self._take(resident)
            self._all.discard(resident)
            retiring = asyncio.ensure_future(self._retire(resident))
            self._retiring.add(retiring)
            retiring.add_done_callback(self._retiring.discard)

    async def _retire(self, resident: Resident) -> None:
        await self._place.forest.fell([resident.tree], _EVICTION_GRACE_SECONDS)
        self.forget(resident)

    def _announce(self) -> None:
        self._place.exchange.set_state(warm=sorted({one.warm_key for one in self._all if one.loaded and one.warm_key}))

    def _setting(self, name: str, default: float) -> float:
        try:
            value = float(self._place.env.get(name) or default)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            self._place.log.say(f"[warmfleet] {name} must be a number, zero or above; using {default:g}")
            self._place.env[name] = str(default)
            return default
        return value

    def _host_script(self) -> str:
        if self._script is None or not os.path.exists(self._script):
            self._script = os.path.join(self._place.folder, "function_host.py")
            with open(self._script, "wb") as file:
                file.write(pkgutil.get_data(__package__, "function_host.py") or b"")
        return self._script
