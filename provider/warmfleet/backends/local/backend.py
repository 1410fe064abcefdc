"""Launch, list and stop replicas on this machine. Their folders are the record of what exists."""

import asyncio
import builtins
import contextlib
import os
import signal
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from uv import find_uv_bin

from warmfleet.backends.base import Backend, BackendContext, BackendError, Handle, Launch, Launched, Observation
from warmfleet.backends.local import checks, gpus
from warmfleet.backends.local.environment import inherited_variables
from warmfleet.backends.local.host import Host, other_host
from warmfleet.backends.local.replica import LocalReplica
from warmfleet.backends.local.settings import LocalSettings
from warmfleet.backends.processes import ProcessId
from warmfleet.model.spec import Resources, Spec
from warmfleet.system.cache import GB
from warmfleet.system.exit_codes import describe_exit
from warmfleet.timeouts import with_timeout

# The agent gives its processes the same grace, and needs a moment after it to send their last output.
_AGENT_MARGIN_SECONDS = 1
_KILL_SECONDS = 30
_TRIM_DELAY_SECONDS = 1  # a pool that follows at once should not share the disk with a search of the whole cache


class LocalBackend(Backend):
    """Runs each replica as an agent process with a folder of its own, which outlives the controller."""

    name: ClassVar[str] = "local"
    shared_machine: ClassVar[bool] = True

    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._settings = context.settings.section("local", LocalSettings)
        self._folder = context.home.replicas.resolve()
        self._host = Host.current(context.home)
        self._shared_database = (context.settings.database_url or "").startswith("postgres")
        self._replicas: dict[str, LocalReplica] = {}
        self._starts: dict[str, asyncio.Task[None]] = {}
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._endings: dict[str, Observation] = {}
        self._adoption = asyncio.Lock()
        self._adopted = False
        self._cache = self._settings.cache(context.home)
        self._trimming: asyncio.Task[None] | None = None

    @cached_property
    def _gpus(self) -> dict[str, str]:
        return gpus.find_gpus(self._settings.gpus)

    def check(self, spec: Spec, resources: Resources) -> builtins.list[str]:
        return checks.check(spec, resources, lambda: self._gpus)

    async def launch(self, launch: Launch) -> Launched:
        await self._adopt()
        name, resources = launch.name, launch.choices[0]
        if host := self._other_host(name, launch.handle):
            raise BackendError(f"Its launch began on {host}, and cannot be finished here.")
        handle = {"host": list(self._host)}
        await launch.save(handle)
        installed = await asyncio.to_thread(lambda: self._gpus) if resources.accelerator else {}
        replica = self._replicas.get(name) or LocalReplica(self._folder / name)
        if replica.agent is None and name not in self._starts:
            if resources.accelerator and not replica.gpus:
                held = [other.gpus for other in self._replicas.values()]
                replica.gpus = gpus.reserve(installed, resources.accelerator, held)
            self._replicas[name] = replica
            self._starts[name] = asyncio.create_task(self._start(replica, launch.token))
        if name in self._starts:
            # A thread cannot be cancelled, so the start runs to its end, and `stop` waits for it.
            await asyncio.shield(self._starts[name])
        assert replica.agent is not None
        return Launched({**handle, "pid": replica.agent.pid}, "local", resources.accelerator, host="127.0.0.1")

    async def list(self, known: Mapping[str, Handle], silent: Collection[str]) -> Mapping[str, Observation]:
        await self._adopt()
        launched = {name for name, handle in known.items() if "pid" in handle}
        observations = {name: self._observe(name, name in launched) for name in self._replicas}
        for name, handle in known.items():
            if host := self._other_host(name, handle):
                observations[name] = Observation("unreachable", reason=f"It was launched on {host}.")
        for name in launched - observations.keys():
            # Its folder may have been deleted while no controller ran.
            left = await asyncio.to_thread(LocalReplica(self._folder / name).processes)
            if left:
                observations[name] = Observation("ended", reason="Its folder was deleted.")
        return observations

    async def stop(self, name: str, handle: Handle, grace_seconds: float) -> None:
        if host := self._other_host(name, handle):
            raise BackendError(f"It was launched on {host}. Only a controller there can tell whether it still runs.")
        await self._adopt()
        if name in self._starts:
            await asyncio.wait([self._starts[name]])
        replica = self._replicas.get(name) or LocalReplica(self._folder / name)
        if replica.agent and replica.agent.alive():
            replica.agent.send(signal.SIGTERM)
            replica.agent.send(signal.SIGCONT)
            await _wait_for_all([replica.agent], grace_seconds + _AGENT_MARGIN_SECONDS if grace_seconds else 0)
        elif grace_seconds:
            await _wait_for_all(await asyncio.to_thread(replica.signal_all, signal.SIGTERM), grace_seconds)
        deadline = time.monotonic() + _KILL_SECONDS
        while left := await asyncio.to_thread(replica.signal_all, signal.SIGKILL):
            if time.monotonic() > deadline:
                pids = ", ".join(str(process.pid) for process in left[:10])
                raise BackendError(
                    f"The processes {pids} of {name} outlive SIGKILL. They may belong to another user, "
                    "or wait for a disk or device that hangs. End them by hand."
                )
            await _wait_for_all(left, 1)
        replica.exit_code()
        # If its handle names no host, only its folder shows that it ran here, and a restart may yet repeat this stop.
        # The next controller removes the empty folder as an orphan.
        is_evidence = bool(handle) and "host" not in handle and self._shared_database
        await asyncio.to_thread(replica.empty_folder if is_evidence else replica.remove_folder)
        if watch := self._watches.pop(name, None):
            watch.cancel()
        self._replicas.pop(name, None)
        self._endings.pop(name, None)
        if not self._replicas:
            if self._trimming is not None:
                self._trimming.cancel()
            self._trimming = asyncio.create_task(self._trim_cache())

    async def close(self) -> None:
        if self._trimming is not None:
            self._trimming.cancel()
        await asyncio.gather(*self._starts.values(), return_exceptions=True)
        for watch in self._watches.values():
            watch.cancel()
        await asyncio.gather(*self._watches.values(), return_exceptions=True)

    def _other_host(self, name: str, handle: Handle) -> str | None:
        return other_host(name, handle, self._host, shared_database=self._shared_database)

    async def _trim_cache(self) -> None:
        """Remove what the last workers had to leave, since it was in use. While workers run, they trim the cache."""
        await asyncio.sleep(_TRIM_DELAY_SECONDS)
        if not self._replicas:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self._cache.trim, self._settings.cache_size_gb * GB)

    def _observe(self, name: str, launched: bool) -> Observation:
        if self._replicas[name].agent is not None:
            return self._endings.get(name) or Observation("running")
        # A crash of the machine may have lost the pid along with the agent.
        return Observation("ended", reason="Its agent is gone.") if launched else Observation("starting")

    async def _adopt(self) -> None:
        """On the first call, take over the replicas that an earlier controller started."""
        async with self._adoption:
            if not self._adopted:
                for replica in await asyncio.to_thread(self._recover):
                    self._replicas[replica.folder.name] = replica
                    self._follow(replica)
                self._adopted = True

    def _recover(self) -> Sequence[LocalReplica]:
        replicas = [LocalReplica(folder) for folder in self._folder.glob(f"wf-{self.context.controller_id}-*")]
        for replica in replicas:
            replica.recover()
        return replicas

    async def _start(self, replica: LocalReplica, token: str) -> None:
        variables = inherited_variables(os.environ, self._settings.inherit_env)
        variables["WARMFLEET_AGENT_URL"] = self.context.controller_url
        # Probes and the balancer use loopback, whichever address leads to the controller.
        variables["WARMFLEET_AGENT_ADDRESS"] = "127.0.0.1"
        variables["WARMFLEET_AGENT_CACHE"] = self._cache.folder
        variables["WARMFLEET_AGENT_CACHE_GB"] = str(self._settings.cache_size_gb)
        variables["WARMFLEET_AGENT_UV"] = find_uv_bin()
        if self.context.controller_ca_pem:
            variables["WARMFLEET_AGENT_CA_PEM"] = self.context.controller_ca_pem
        try:
            await asyncio.to_thread(replica.start, variables, token)
        except (OSError, ValueError) as error:
            raise BackendError(f"Cannot start a replica in {replica.folder}: {error}") from error
        finally:
            del self._starts[replica.folder.name]
            self._follow(replica)

    def _follow(self, replica: LocalReplica) -> None:
        """Arrange for the controller to hear at once when the replica's agent exits."""
        if replica.agent is None:
            return
        if replica.agent.alive():
            self._watches[replica.folder.name] = asyncio.create_task(self._watch(replica, replica.agent))
        else:
            self._record_ending(replica)

    async def _watch(self, replica: LocalReplica, agent: ProcessId) -> None:
        await agent.wait()
        self._record_ending(replica)

    def _record_ending(self, replica: LocalReplica) -> None:
        code = replica.exit_code()
        reason = f"Its agent {'is gone' if code is None else describe_exit(code)}."
        self._endings[replica.folder.name] = Observation("ended", reason=reason, log_tail=replica.log_tail())
        self.context.changed()


async def _wait_for_all(processes: Sequence[ProcessId], seconds: float) -> None:
    async def wait() -> None:
        for process in processes:
            await process.wait()

    with contextlib.suppress(asyncio.TimeoutError):
        await with_timeout(wait(), seconds)
