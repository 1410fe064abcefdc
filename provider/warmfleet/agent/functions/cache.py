"""Choose the resident process for a function call, and decide when to start one and when to end one."""

from __future__ import annotations

import asyncio
import functools
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.environments.interpreter import PYTHON_VARIABLE
from warmfleet.agent.functions.resident import ResidentProcess
from warmfleet.agent.functions.runtime_copy import runtime_launcher
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.link.logs import Log

if TYPE_CHECKING:
    from warmfleet.agent.files.values import ValueCache

LIMIT_VARIABLE = "WARMFLEET_MAX_RESIDENTS"
IDLE_VARIABLE = "WARMFLEET_RESIDENT_IDLE_SECONDS"
VALUES_VARIABLE = "WARMFLEET_MAX_VALUES_MIB"
_VALUES_MIB = 2048
_LOWEST_DEFAULT_LIMIT = 4
_IDLE_SECONDS = 30 * 60
_EVICTION_GRACE_SECONDS = 2


class ResidentCache:
    """Keeps resident processes between calls, and evicts those that have been unused for longest."""

    def __init__(self, context: ReplicaContext) -> None:
        self._context = context
        self._all: set[ResidentProcess] = set()
        self._idle: list[ResidentProcess] = []  # the longest unused first
        self._evicting: set[asyncio.Future[None]] = set()

    @functools.cached_property
    def values(self) -> ValueCache:
        """The copies of stored values, which all resident processes share."""
        from warmfleet.agent.files.values import ValueCache

        context, max_bytes = self._context, self._setting(VALUES_VARIABLE, _VALUES_MIB) * 1024**2
        return ValueCache(context.transfers, os.path.join(context.folder, "values"), max_bytes)

    def claim(self, assignment: Message) -> ResidentProcess:
        """Return an idle process that suits the call, or else a new process that has yet to be started."""
        python = assignment.get("envs", {}).get(PYTHON_VARIABLE)
        # Without a `warm_key` nothing may be shared, so the attempt's own key is used instead.
        sharing = assignment.get("warm_key") or assignment["key"]
        key = repr(
            [sharing, python, *(assignment.get(field) for field in ("gpus", "resolution", "workdir", "file_mounts"))]
        )
        for resident in reversed(self._idle):
            if resident.key == key:
                self._idle.remove(resident)
                return resident
        resident = ResidentProcess(self._context, key, assignment.get("warm_key"))
        self._all.add(resident)
        return resident

    async def start(self, resident: ResidentProcess, env: Mapping[str, str], cwd: str, log: Log) -> None:
        """Start a claimed process, after evicting as many idle processes as the limit requires."""
        limit = self._setting(
            LIMIT_VARIABLE, max(_LOWEST_DEFAULT_LIMIT, math.ceil(self._context.exchange.machine["cpus"]))
        )
        while len(self._all) > limit and self._idle:
            self._evict(self._idle[0])
        if self._evicting:
            await asyncio.wait(self._evicting)  # the new process may need their memory
        await resident.start(runtime_launcher(self._context.folder), env, cwd, log)
        assert resident.exited is not None
        resident.exited.add_done_callback(lambda _: self._evict(resident))

    def is_reusable(self, resident: ResidentProcess) -> bool:
        """Return whether the process can serve another call."""
        alive = resident.exited is not None and not resident.exited.done()
        sound = resident.loaded and resident.answered and not resident.spoiled
        return alive and sound and resident.warm_key is not None

    def release(self, resident: ResidentProcess) -> None:
        """Take a process back after a call, and keep it for the next call if it is reusable."""
        resident.set_idle()
        self._idle.append(resident)
        if not self.is_reusable(resident):
            self._evict(resident)
            return
        loop = asyncio.get_running_loop()
        resident.expires_at = loop.time() + self._setting(IDLE_VARIABLE, _IDLE_SECONDS)
        # One timer serves many calls, of which there may be thousands a second.
        if resident.expiry is None:
            resident.expiry = loop.call_at(resident.expires_at, self._expire, resident)
            self._report_warm_keys()

    def forget(self, resident: ResidentProcess) -> None:
        """Drop a resident process whose tree has been killed."""
        self._all.discard(resident)
        if resident.expiry is not None:
            resident.expiry.cancel()
        resident.close()
        self._report_warm_keys()

    def _expire(self, resident: ResidentProcess) -> None:
        loop, resident.expiry = asyncio.get_running_loop(), None
        if loop.time() < resident.expires_at:
            resident.expiry = loop.call_at(resident.expires_at, self._expire, resident)
        else:
            self._evict(resident)

    def _evict(self, resident: ResidentProcess) -> None:
        if resident in self._idle:
            self._idle.remove(resident)
            self._all.discard(resident)
            evicting = asyncio.ensure_future(self._end(resident))
            self._evicting.add(evicting)
            evicting.add_done_callback(self._evicting.discard)

    async def _end(self, resident: ResidentProcess) -> None:
        await self._context.trees.kill([resident.tree], _EVICTION_GRACE_SECONDS)
        self.forget(resident)

    def _report_warm_keys(self) -> None:
        keys = {resident.warm_key for resident in self._all if resident.loaded and resident.warm_key}
        self._context.exchange.set_state(warm=sorted(keys))

    def _setting(self, name: str, default: float) -> float:
        """Read a number from the replica's variables. A bad value is reported once, and the default is used."""
        try:
            value = float(self._context.env.get(name) or default)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            self._context.log.write_line(f"[warmfleet] {name} must be a number, zero or above; using {default:g}")
            self._context.env[name] = str(default)
            return default
        return value
