"""Compare what exists with what should: replicas that died, agents that fell silent, and strays."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from warmfleet.backends.base import Backend, Observation
from warmfleet.controller.entities import Replica
from warmfleet.controller.events import describe_error
from warmfleet.controller.fleets.provisioner import STOP_SECONDS
from warmfleet.controller.fleets.service_role import ServiceRole
from warmfleet.model.statuses import ReplicaStatus
from warmfleet.policy.retries import back_off
from warmfleet.spec.models import BackendName
from warmfleet.spec.redaction import mask, secret_values
from warmfleet.store.logs import replica_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

logger = logging.getLogger(__name__)

_LIST_SECONDS = 300
_TICK_SECONDS = 1.0
_SILENT_SECONDS = 10
# How long a replica waits for room, in back-off units, before another alternative gets a turn.
_CROWDED_FACTOR = 30


class Observer:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._watched: set[BackendName] = set()
        self._prompted: set[BackendName] = set()
        self._strays: set[str] = set()

    def watch(self, name: BackendName) -> None:
        if name not in self._watched:
            self._watched.add(name)
            self._core.spawn(self._follow(name))

    def prompt(self, name: BackendName) -> None:
        self._prompted.add(name)
        self._core.feed.notify(("backend", name))

    async def listen_for_silence(self) -> None:
        core = self._core
        while True:
            before = core.clock.now()
            await asyncio.sleep(_TICK_SECONDS)
            now = core.clock.now()
            # While this process was stalled or could not answer, the agents were not the silent ones.
            stall = now - before if core.journal.outage or now - before > 3 * _TICK_SECONDS else 0
            for replica in list(core.state.replicas.values()):
                replica.due += stall
                if not replica.lost and not replica.stopping:
                    self._check_silence(replica, now)
            for fleet in core.state.fleets.values():
                if isinstance(fleet.role, ServiceRole):
                    fleet.role.link.check_silence(stall, self._patience())

    def _patience(self) -> float:
        return min(_SILENT_SECONDS, self._core.settings.agent_lost_seconds / 2)

    def _start_deadline(self, replica: Replica) -> float:
        """The agent limits the wait for a server's first answer. Nothing but this limits a `setup` that hangs."""
        service = replica.spec.service
        since = max(replica.dialled_at or 0, self._core.started_at)
        probing = service.readiness_probe.initial_delay_seconds if service else 0
        return since + self._core.settings.provision_timeout_seconds + probing

    def _check_silence(self, replica: Replica, now: float) -> None:
        core, settings = self._core, self._core.settings
        late = now - replica.due
        if replica.session is None:
            if replica.launch_began_at is None or replica.crowded_since is not None:
                replica.due = now
            elif late > settings.provision_timeout_seconds:
                reason = (
                    f"Its agent did not reach {core.addresses.agent_url} within provision_timeout_seconds "
                    f"({settings.provision_timeout_seconds:g}). Check that replicas can reach that address."
                )
                core.replicas.lose(replica, ReplicaStatus.FAILED_PROVISION, reason)
        elif replica.status is ReplicaStatus.STARTING and now > self._start_deadline(replica):
            reason = f"Its setup did not end within provision_timeout_seconds ({settings.provision_timeout_seconds:g})."
            core.replicas.lose(replica, ReplicaStatus.FAILED, reason)
        elif late > settings.agent_lost_seconds:
            reason = f"Its agent was silent for longer than agent_lost_seconds ({settings.agent_lost_seconds:g})."
            core.replicas.lose(replica, ReplicaStatus.FAILED, reason)
        elif late > self._patience():
            ready = replica.status is ReplicaStatus.READY
            if replica.heard or ready:
                replica.heard = False
                self.prompt(replica.backend)
            if ready:
                core.replicas.set_status(replica, ReplicaStatus.NOT_READY, "Its agent has stopped reporting.")

    async def _follow(self, name: BackendName) -> None:
        core, failures = self._core, 0
        while True:
            self._prompted.discard(name)
            began = core.clock.now()
            try:
                backend = await core.backends.get(name)
                await self._observe(name, backend)
            except Exception as error:
                if not failures:
                    logger.warning(
                        "Cannot list the replicas on %s, and assuming nothing: %s", name, describe_error(error)
                    )
                failures += 1
                await asyncio.sleep(back_off(core.settings.retry_delay_seconds, failures))
                continue
            failures = 0
            await asyncio.sleep(min(1.0, 5 * (core.clock.now() - began)))
            if name not in self._prompted:
                await core.feed.wait(("backend", name), backend.list_interval)

    async def _observe(self, name: BackendName, backend: Backend) -> None:
        core, now = self._core, self._core.clock.now()
        known = [each for each in core.state.replicas.values() if each.backend == name]
        launched = [replica for replica in known if replica.launched]
        silent = {each.name for each in launched if not each.heard and now > each.due + self._patience()}
        handles = {replica.name: replica.handle for replica in known}
        seen = await asyncio.wait_for(backend.list(handles, silent), _LIST_SECONDS)
        for replica in launched:
            if not replica.stopping and not replica.lost:
                self._compare(replica, seen.get(replica.name))
        for stray in sorted(seen.keys() - handles.keys() - core.state.replicas.keys() - self._strays):
            self._strays.add(stray)
            core.spawn(self._sweep(backend, stray))

    def _compare(self, replica: Replica, seen: Observation | None) -> None:
        core = self._core
        if seen is None or seen.state == "ended":
            preempted = replica.spot if seen is None else seen.preempted
            failed = ReplicaStatus.FAILED if replica.session else ReplicaStatus.FAILED_PROVISION
            if seen is not None and seen.log_tail and replica.session is None:
                text = mask(seen.log_tail, secret_values(replica.spec))
                core.events.append(replica_log(replica.fleet_id, replica.id), text.rstrip("\n") + "\n")
            reason = f"It no longer exists on {replica.infra}." if seen is None else seen.reason or "Its agent exited."
            core.replicas.lose(replica, ReplicaStatus.PREEMPTED if preempted else failed, reason)
            return
        if seen.host and seen.host != replica.granted_host:
            replica.granted_host = seen.host
            core.replicas.changed(replica)
        if replica.ending is not None:
            return
        if seen.reason and (replica.status is ReplicaStatus.PROVISIONING or not replica.heard):
            status = replica.status
            if status is not ReplicaStatus.READY:
                core.replicas.set_status(replica, status, seen.reason)
        self._note_crowding(replica, seen)

    def _note_crowding(self, replica: Replica, seen: Observation) -> None:
        core, now = self._core, self._core.clock.now()
        crowded = seen.no_capacity and replica.session is None
        if crowded != (replica.crowded_since is not None):
            replica.crowded_since = now if crowded else None
            core.reconciler.wake(replica.fleet)
        patience = _CROWDED_FACTOR * core.settings.retry_delay_seconds
        if replica.crowded_since is None or not core.launcher.has_alternative(replica):
            return
        if now == replica.crowded_since:
            core.clock.call_at(now + patience, self.prompt, replica.backend)
        elif now >= replica.crowded_since + patience:
            reason = seen.reason or "There is no room for it."
            core.replicas.lose(replica, ReplicaStatus.FAILED_PROVISION, reason, counts=False)
            core.launcher.refused(replica, for_good=False)

    async def _sweep(self, backend: Backend, name: str) -> None:
        core = self._core
        try:
            # To a controller that has been replaced, its successor's replicas would look like strays.
            core.journal.touch()
            await core.journal.settled(patient=True)
            logger.warning("Stopping %s on %s, which belongs to no fleet.", name, backend.name)
            grace = core.settings.stop_grace_seconds
            await asyncio.wait_for(backend.stop(name, {}, grace), grace + STOP_SECONDS)
        except Exception as error:
            logger.warning("Cannot stop %s yet: %s", name, describe_error(error))
            await asyncio.sleep(backend.list_interval)
        finally:
            self._strays.discard(name)
