"""Run a service's `run`, and follow its readiness until it fails."""

from __future__ import annotations

import asyncio
import re
import time
from typing import NamedTuple

from . import ports, probe
from .exchange import Message
from .logs import Pipe
from .shell import describe_exit
from .threads import in_thread
from .workplace import Workplace, fit_reason

_STARTING_SECONDS = 0.1
_UNREADY_SECONDS = 1
_SHORTEST_DEADLINE_SECONDS = 1
_BIND_FAILED = re.compile(rb"already in use|address in use|EADDRINUSE|is in use", re.IGNORECASE)


class Failure(NamedTuple):
    kind: str
    reason: str


class Service:
    def __init__(self, place: Workplace, plan: Message) -> None:
        self._place = place
        self._script: str | None = plan.get("run")
        self._probe: Message = plan["service"]["probe"]
        self._declared: int = plan["service"]["port"]
        self._shared: bool = plan["shared_machine"]
        self._claims = ports.Claims()
        # Elsewhere the balancer comes from outside, where a server that listens only on loopback is of no use.
        self._host: str = ports.LOOPBACK if self._shared else place.exchange.machine["host"]
        self._port = self._claims.free_port(self._declared) if self._shared else self._declared
        self._passed = False
        self._problem = "it had not answered yet"
        place.env.update(WARMFLEET_PORT=str(self._port), PORT=str(self._port))

    async def serve(self, pipe: Pipe) -> Failure:
        place = self._place
        watching = asyncio.ensure_future(self._watch())
        if not self._script:
            return await watching
        running = asyncio.ensure_future(
            place.shell.run(self._script, place.forest.plant(), place.env, place.mounts.workdir, pipe)
        )
        try:
            await asyncio.wait([watching, running], return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                return watching.result()
        finally:
            watching.cancel()
            running.cancel()
        pipe.drain()
        return self._exited(running.result())

    async def _watch(self) -> Failure:
        delay = self._probe["initial_delay_seconds"]
        try:
            failure = await asyncio.wait_for(self._first_pass(), max(delay, _SHORTEST_DEADLINE_SECONDS))
        except asyncio.TimeoutError:
            return self._never_passed(delay)
        return failure or await self._follow()

    async def _first_pass(self) -> Failure | None:
        while True:
            port = self._port
            problem = await self._ask(port)
            if problem == probe.REFUSED and self._shared:
                listeners = self._listeners()
                # With SO_REUSEPORT two replicas can both listen there, and either might answer.
                if listeners.ours and not self._claims.claim(self._declared) and listeners.others:
                    return self._port_taken()
                if listeners.ours and not listeners.others:
                    port = self._declared
                    problem = await self._ask(port)
            if problem is None:
                self._passed, fixed, self._port = True, port != self._port, port
                self._place.exchange.set_state(phase="ready", port=port, fixed_port=fixed)
                return None
            self._problem = problem
            # A server that answers, but not yet with 200, logs every probe.
            await asyncio.sleep(_STARTING_SECONDS * (1 if problem == probe.REFUSED else 2))

    async def _follow(self) -> Failure:
        interval = self._probe["endpoint_probe_interval_seconds"]
        threshold = self._probe["consecutive_failure_threshold_timeout"]
        failing_since: float | None = None
        while True:
            await asyncio.sleep(interval if failing_since is None else min(interval, _UNREADY_SECONDS))
            problem = await self._ask(self._port)
            if problem is None:
                failing_since = None
                self._place.exchange.set_state(phase="ready", reason=None)
                continue
            if failing_since is None:
                failing_since = time.monotonic()
            if time.monotonic() - failing_since >= threshold:
                return Failure("probing", f"{self._label} kept failing for {threshold:g} s: {problem}.")
            reason = fit_reason(f"{self._label} failed: {problem}.", self._place.log)
            self._place.exchange.set_state(phase="not_ready", reason=reason)

    def _ask(self, port: int) -> asyncio.Future[str | None]:
        return in_thread(probe.ask, self._probe, self._host, port)

    @property
    def _label(self) -> str:
        return f"The readiness probe of {self._probe['path']}"

    def _listeners(self) -> ports.Listeners:
        return ports.listeners(self._declared, self._place.forest.members)

    def _shut_out(self) -> bool:
        """Whether the declared port, which it may have wanted, is someone else's."""
        return self._shared and not self._passed and self._listeners().others

    def _exited(self, code: int) -> Failure:
        reason = f"The service's run {describe_exit(code)}."
        if self._shut_out():
            if _BIND_FAILED.search(self._place.log.recent):
                return self._port_taken(reason)
            reason += f" If it listens on its declared port, note this. {self._conflict}"
        elif code == 0:
            reason += " It must keep the server in the foreground."
        return Failure("exited", reason)

    def _never_passed(self, delay: float) -> Failure:
        reason = f"{self._label} did not pass within initial_delay_seconds ({delay:g} s): {self._problem}."
        if self._problem != probe.REFUSED:
            return Failure("initial_delay", reason)
        if self._shut_out():
            reason += f" {self._conflict}"
        else:
            where = f"$WARMFLEET_PORT or port {self._declared}" if self._shared else f"0.0.0.0:{self._declared}"
            reason += f" Have the server listen on {where}, or give it longer to start."
        return Failure("initial_delay", reason)

    def _port_taken(self, how: str = "") -> Failure:
        self._place.exchange.set_state(fixed_port=True)
        return Failure("exited", f"{self._conflict} {how}".rstrip())

    @property
    def _conflict(self) -> str:
        return (
            f"Port {self._declared} is already in use on this machine, and only one replica that listens on its "
            "declared port fits on a machine. Have the server listen on $WARMFLEET_PORT instead."
        )
