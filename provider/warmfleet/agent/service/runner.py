"""Run a service's `run`, and follow its readiness until it fails."""

from __future__ import annotations

import asyncio
import re
import time
from typing import NamedTuple

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.service import ports, probe
from warmfleet.agent.threads import in_thread
from warmfleet.system.exit_codes import describe_exit
from warmfleet.timeouts import with_timeout

_STARTING_SECONDS = 0.1
_UNREADY_SECONDS = 1
_SHORTEST_DEADLINE_SECONDS = 1
_BIND_FAILED = re.compile(r"address (already |is )?in use|EADDRINUSE|port\b.*\bin use", re.IGNORECASE)
_NAMED_PORT = re.compile(r"(?:port[: ]+|[.\]][0-9]*:|[a-z:]:| :|', )([0-9]{2,5})\b(?![.:][0-9])", re.IGNORECASE)
_OFFERED_PORT = re.compile(r"\$\{?(WARMFLEET_)?PORT\b")


class ServiceFailure(NamedTuple):
    """Why a service's replica has failed for good."""

    kind: str
    reason: str


class ServiceRunner:
    """Runs the server and reports its readiness.

    On a shared machine the server is offered a free port in $WARMFLEET_PORT. A server that ignores the offer and
    listens on its declared port is found there instead, but only one such replica fits on the machine.
    """

    def __init__(self, context: ReplicaContext, plan: Message) -> None:
        self._context = context
        self._script: str | None = plan.get("run")
        self._probe: Message = plan["service"]["probe"]
        self._declared: int = plan["service"]["port"]
        self._shared: bool = plan["shared_machine"]
        self._claims = ports.PortClaims()
        # In a pod or VM the balancer connects from outside, so a server that listens only on loopback must not pass.
        self._host: str = ports.LOOPBACK if self._shared else context.exchange.machine["host"]
        self._port = self._claims.free_port(self._declared) if self._shared else self._declared
        self._passed = False
        self._problem = "it had not answered yet"
        context.env.update(WARMFLEET_PORT=str(self._port), PORT=str(self._port))

    async def serve(self, pipe: OutputPipe) -> ServiceFailure:
        """Run the service until its server exits or its probe fails for good."""
        context = self._context
        watching = asyncio.ensure_future(self._watch())
        if not self._script:
            return await watching
        pipe.drain()
        began_at = context.log.size
        running = asyncio.ensure_future(
            context.shell.run(self._script, context.trees.create(), context.env, context.mounts.workdir, pipe)
        )
        try:
            await asyncio.wait([watching, running], return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                return watching.result()
        finally:
            watching.cancel()
            running.cancel()
        pipe.drain()
        printed = context.log.size - began_at
        return self._exited(running.result(), context.log.recent[-printed:].decode(errors="replace") if printed else "")

    async def _watch(self) -> ServiceFailure:
        delay = self._probe["initial_delay_seconds"]
        try:
            failure = await with_timeout(self._probe_until_ready(), max(delay, _SHORTEST_DEADLINE_SECONDS))
        except asyncio.TimeoutError:
            return self._never_passed(delay)
        return failure or await self._probe_until_failed()

    async def _probe_until_ready(self) -> ServiceFailure | None:
        """Probe until the server passes for the first time, and then report the replica as ready."""
        while True:
            port = self._port
            problem = await self._send_probe(port)
            if problem == probe.REFUSED and self._shared:
                listeners = self._listeners()
                # With SO_REUSEPORT two replicas can both listen there, and either might answer.
                if listeners.ours and not self._claims.claim(self._declared) and listeners.others:
                    return self._port_taken()
                if listeners.ours and not listeners.others:
                    port = self._declared
                    problem = await self._send_probe(port)
            if problem is None:
                self._passed, fixed, self._port = True, port != self._port, port
                self._context.exchange.set_state(phase="ready", port=port, fixed_port=fixed)
                return None
            self._problem = problem
            # A server that answers, but not yet with 200, logs every probe.
            await asyncio.sleep(_STARTING_SECONDS * (1 if problem == probe.REFUSED else 2))

    async def _probe_until_failed(self) -> ServiceFailure:
        """Report each change of readiness, until the probe has failed for longer than its threshold."""
        interval = self._probe["endpoint_probe_interval_seconds"]
        threshold = self._probe["consecutive_failure_threshold_timeout"]
        failing_since: float | None = None
        while True:
            await asyncio.sleep(interval if failing_since is None else min(interval, _UNREADY_SECONDS))
            problem = await self._send_probe(self._port)
            if problem is None:
                failing_since = None
                self._context.exchange.set_state(phase="ready", reason=None)
                continue
            if failing_since is None:
                failing_since = time.monotonic()
            if time.monotonic() - failing_since >= threshold:
                return ServiceFailure("probing", f"{self._label} kept failing for {threshold:g} s: {problem}.")
            reason = self._context.log.fit_reason(f"{self._label} failed: {problem}.")
            self._context.exchange.set_state(phase="not_ready", reason=reason)

    def _send_probe(self, port: int) -> asyncio.Future[str | None]:
        return in_thread(probe.send, self._probe, self._host, port)

    @property
    def _label(self) -> str:
        return f"The readiness probe of {self._probe['path']}"

    def _listeners(self) -> ports.PortOwners:
        return ports.listeners(self._declared, self._context.trees.members)

    def _declared_port_is_taken(self) -> bool:
        """Return whether another program listens on the declared port, which a server that never passed may need."""
        return self._shared and not self._passed and self._listeners().others

    def _failed_to_bind(self, output: str) -> bool:
        """Return whether the output says that the server could not listen on its declared port."""
        for line in filter(_BIND_FAILED.search, output.splitlines()):
            named = [int(port) for port in _NAMED_PORT.findall(line)]
            if self._declared in named or not (named or _OFFERED_PORT.search(self._script or "")):
                return True
        return False

    def _exited(self, code: int, last_output: str) -> ServiceFailure:
        reason = f"The service's run {describe_exit(code)}."
        # Popular ports are often busy, which by itself says nothing about why a server has crashed.
        if self._failed_to_bind(last_output) and self._declared_port_is_taken():
            return self._port_taken(reason)
        if code == 0:
            reason += " It must keep the server in the foreground."
        return ServiceFailure("exited", reason)

    def _never_passed(self, delay: float) -> ServiceFailure:
        reason = f"{self._label} did not pass within initial_delay_seconds ({delay:g} s): {self._problem}."
        if self._problem != probe.REFUSED:
            return ServiceFailure("initial_delay", reason)
        if self._declared_port_is_taken() and not _OFFERED_PORT.search(self._script or ""):
            reason += f" Give it longer to start, unless it needs its declared port. {self._conflict}"
        else:
            where = f"$WARMFLEET_PORT or port {self._declared}" if self._shared else f"0.0.0.0:{self._declared}"
            reason += f" Have the server listen on {where}, or give it longer to start."
        return ServiceFailure("initial_delay", reason)

    def _port_taken(self, how: str = "") -> ServiceFailure:
        self._context.exchange.set_state(fixed_port=True)
        return ServiceFailure("exited", f"{self._conflict} {how}".rstrip())

    @property
    def _conflict(self) -> str:
        return (
            f"Port {self._declared} is already in use on this machine, and only one replica that listens on its "
            "declared port fits on a machine. Have the server listen on $WARMFLEET_PORT instead."
        )
