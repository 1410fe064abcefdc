"""Compare what each backend lists with what should exist, to find replicas that have died and orphans."""

import asyncio
import logging
from dataclasses import dataclass, field

from warmfleet.backends.base import Backend, Observation
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.replicas.calls import STOP_SECONDS
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.replicas.locations import has_alternative
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Replica
from warmfleet.controller.state.event_log import EventLog, describe_error
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.tasks import Tasks
from warmfleet.model.spec import BackendName
from warmfleet.model.statuses import ReplicaPhase, ReplicaStatus
from warmfleet.policy.liveness import patience
from warmfleet.policy.retries import back_off
from warmfleet.settings import Settings
from warmfleet.spec.redaction import mask, secret_values
from warmfleet.store.logs import replica_log
from warmfleet.timeouts import with_timeout

logger = logging.getLogger(__name__)

_LIST_SECONDS = 300
_PROTECT_SECONDS = 1
# How long a replica waits for capacity, in units of `retry_delay_seconds`, before another alternative gets a turn.
_CAPACITY_WAIT_FACTOR = 30


@dataclass(eq=False)
class Observer:
    _state: State
    _clock: Clock
    _tasks: Tasks
    _settings: Settings
    _event_log: EventLog
    _backends: Backends
    _replicas: Replicas
    _watched: set[BackendName] = field(default_factory=set, init=False)
    _protected: set[BackendName] = field(default_factory=set, init=False)
    _orphans: set[str] = field(default_factory=set, init=False)  # those being stopped
    _promised: set[str] = field(default_factory=set, init=False)  # the replicas for which capacity is coming

    def watch(self, name: BackendName) -> None:
        """Keep listing this backend from now on, also after a restart."""
        self._state.identity.backends.add(name)
        if name not in self._watched:
            self._watched.add(name)
            self._tasks.spawn(self._keep_listing(name))

    async def _keep_listing(self, name: BackendName) -> None:
        failures = 0
        while True:
            self._backends.mark_listed(name)
            began = self._clock.now()
            try:
                backend = await self._backends.get(name)
                if backend.protects and name not in self._protected:
                    self._protected.add(name)
                    self._tasks.spawn(self._keep_protecting(name, backend))
                await self._observe(name, backend)
            except Exception as error:
                if not failures:
                    logger.warning(
                        "Cannot list the replicas on %s, and assuming nothing: %s", name, describe_error(error)
                    )
                failures += 1
                await asyncio.sleep(back_off(self._settings.retry_delay_seconds, failures))
                continue
            failures = 0
            # A backend that reports change after change must not keep the controller listing without a break.
            await asyncio.sleep(min(1.0, 5 * (self._clock.now() - began)))
            await self._backends.wait_for_change(name, backend.list_interval)

    async def _keep_protecting(self, name: BackendName, backend: Backend) -> None:
        """Tell the backend which workers have jobs. This polls, so that starting a job costs nothing more."""
        while True:
            busy = [each.name for each in self._state.replicas.values() if each.backend == name and each.allocations]
            try:
                await backend.protect(busy)
            except Exception as error:
                logger.warning("Cannot protect the busy workers on %s: %s", name, describe_error(error))
                await asyncio.sleep(backend.list_interval)
            await asyncio.sleep(_PROTECT_SECONDS)

    async def _observe(self, name: BackendName, backend: Backend) -> None:
        now, grace = self._clock.now(), patience(self._settings.agent_lost_seconds)
        known = [each for each in self._state.replicas.values() if each.backend == name]
        # Only a replica whose launch had returned before the listing began must appear in it.
        launched = [replica for replica in known if replica.launched]
        silent = {each.name for each in launched if not each.reporting and now > each.due + grace}
        handles = {replica.name: replica.handle for replica in known}
        seen = await with_timeout(backend.list(handles, silent), _LIST_SECONDS)
        self._promised.intersection_update(self._state.replicas)
        for replica in launched:
            if replica.phase in (ReplicaPhase.RUNNING, ReplicaPhase.DRAINING):
                self._compare(replica, seen.get(replica.name))
        for orphan in sorted(seen.keys() - handles.keys() - self._state.replicas.keys() - self._orphans):
            self._orphans.add(orphan)
            self._tasks.spawn(self._stop_orphan(backend, orphan))

    def _compare(self, replica: Replica, seen: Observation | None) -> None:
        if seen is None or seen.state == "ended":
            self._lose(replica, seen)
            return
        if seen.host and seen.host != replica.granted_host:
            replica.granted_host = seen.host
            self._state.save_replica(replica)
        if replica.phase is ReplicaPhase.DRAINING:
            return
        # The backend's account of a replica matters only while its agent gives none.
        if (
            seen.reason
            and not replica.ready
            and (replica.status is ReplicaStatus.PROVISIONING or not replica.reporting)
        ):
            self._replicas.explain(replica, seen.reason)
        self._limit_wait_for_capacity(replica, seen)

    def _lose(self, replica: Replica, seen: Observation | None) -> None:
        preempted = replica.spot if seen is None else seen.preempted
        failed = ReplicaStatus.FAILED if replica.session else ReplicaStatus.FAILED_PROVISION
        if seen is not None and seen.log_tail and replica.session is None:
            text = mask(seen.log_tail, secret_values(replica.spec))
            self._event_log.append(replica_log(replica.fleet_id, replica.id), text.rstrip("\n") + "\n")
        reason = f"It no longer exists on {replica.infra}." if seen is None else seen.reason or "Its agent exited."
        out_of_memory = seen is not None and seen.out_of_memory
        self._replicas.lose(
            replica,
            ReplicaStatus.PREEMPTED if preempted else failed,
            reason,
            blame_version=not (out_of_memory and replica.allocations),
            out_of_memory=out_of_memory,
        )

    def _limit_wait_for_capacity(self, replica: Replica, seen: Observation) -> None:
        now, waits = self._clock.now(), seen.no_capacity and replica.session is None
        if waits != (replica.no_capacity_since is not None):
            replica.no_capacity_since = now if waits else None
            self._state.save_replica(replica)
        if waits and seen.capacity_coming:
            self._promised.add(replica.name)
            return
        if replica.name in self._promised:
            self._promised.remove(replica.name)
            # The wait begins afresh: a pod that a queue has just admitted may yet cause a scale-up.
            replica.no_capacity_since = now if waits else None
        if replica.no_capacity_since is None or not has_alternative(replica, now):
            return
        give_up_at = replica.no_capacity_since + _CAPACITY_WAIT_FACTOR * self._settings.retry_delay_seconds
        if now == replica.no_capacity_since:
            self._clock.call_at(give_up_at, self._backends.mark_changed, replica.backend)
        elif now >= give_up_at:
            self._replicas.refuse(replica, seen.reason or "There is no room for it.", for_good=False)

    async def _stop_orphan(self, backend: Backend, name: str) -> None:
        try:
            # To a controller that has been replaced, its successor's replicas would look like orphans.
            self._state.journal.touch()
            await self._state.journal.settled(patient=True)
            logger.warning("Stopping %s on %s, which belongs to no fleet.", name, backend.name)
            grace = self._settings.stop_grace_seconds
            await with_timeout(backend.stop(name, {}, grace), grace + STOP_SECONDS)
        except Exception as error:
            logger.warning("Cannot stop %s yet: %s", name, describe_error(error))
            await asyncio.sleep(backend.list_interval)
        finally:
            self._orphans.discard(name)
