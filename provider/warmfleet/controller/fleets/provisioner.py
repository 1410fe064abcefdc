"""Carry out launches and stops on the backends, within the controller's limit."""

from __future__ import annotations

import asyncio
import logging
from itertools import chain
from typing import TYPE_CHECKING

from warmfleet.backends.base import (
    BackendError,
    BackendUnreachableError,
    Handle,
    Launch,
    Launched,
    NeverFitsError,
    NoCapacityError,
)
from warmfleet.controller.entities import Replica
from warmfleet.controller.events import describe_error
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.statuses import ReplicaStatus
from warmfleet.policy.admission import may_launch, may_stop
from warmfleet.policy.retries import back_off
from warmfleet.policy.spot import narrow_choices
from warmfleet.spec.redaction import mask, secret_values
from warmfleet.store.logs import replica_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

logger = logging.getLogger(__name__)

# How long a backend may take beyond the grace before a stop counts as failed and is tried again.
STOP_SECONDS = 600
_PURGE_SECONDS = 20
# A stop that takes longer is only waiting, and gives its place to the next.
_SLOW_STOP_SECONDS = 30


class Provisioner:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._to_launch: dict[Replica, None] = {}
        self._to_stop: dict[Replica, None] = {}
        self.launching = 0
        self.stopping = 0

    def advance(self, replica: Replica) -> None:
        core, now = self._core, self._core.clock.now()
        if replica.ending is not None and not replica.stopping:
            if not self._may_go(replica, now):
                return
            replica.stopping, replica.retry_at, replica.retries = True, 0, 0
            self._to_launch.pop(replica, None)
            core.feed.notify(replica)
            if replica.task is not None:
                replica.task.cancel()
        if replica.task is not None or (replica.launched and not replica.stopping):
            return
        if now < replica.retry_at:
            core.reconciler.wake(replica.fleet, replica.retry_at)
        elif replica.stopping and replica.launch_began_at is None:
            core.replicas.bury(replica)
        else:
            (self._to_stop if replica.stopping else self._to_launch)[replica] = None
            self._admit()
            if replica in self._to_launch and replica.status is ReplicaStatus.PENDING:
                limit = core.limits.launches
                reason = f"The controller is at its limit of {limit} launches at once (the setting max_launches)."
                core.replicas.set_status(replica, replica.status, reason)

    def purge(self, replica: Replica) -> None:
        """Try once more, briefly, and then forget it."""
        if not replica.purging:
            replica.purging, replica.retry_at = True, 0
            if replica.stopping and replica.task is not None:
                replica.task.cancel()
            self._core.reconciler.wake(replica.fleet)

    def _may_go(self, replica: Replica, now: float) -> bool:
        if replica.lost or replica.purging or replica.fleet.role.drained(replica):
            return True
        if replica.drain_until is None:
            return False
        self._core.reconciler.wake(replica.fleet, replica.drain_until)
        return now >= replica.drain_until

    def _admit(self) -> None:
        limit = self._core.limits.launches
        # Stops first: they free capacity, cost money while they wait, and hold back the recovery of jobs.
        while self._to_stop and may_stop(self.launching, self.stopping, limit):
            self._begin(self._to_stop, stop=True)
        while self._to_launch and may_launch(self.launching, self.stopping, limit):
            self._begin(self._to_launch, stop=False)

    def _begin(self, line: dict[Replica, None], *, stop: bool) -> None:
        # A job cannot start again until its lost worker is stopped.
        urgent = (replica for replica in line if replica.seats) if stop else ()
        core, replica = self._core, next(chain(urgent, line))
        del line[replica]
        if stop:
            self.stopping += 1
        elif replica.ending is not None:
            return
        else:
            self.launching += 1
            if replica.launch_began_at is None:
                replica.launch_began_at = core.clock.now()
                core.backends.use(replica.backend)
                core.metrics.launches.labels(replica.backend).inc()
                core.replicas.set_status(replica, ReplicaStatus.PROVISIONING, f"Launching on {replica.infra}.")

        counted = True

        def release() -> None:
            nonlocal counted
            if counted:
                counted = False
                self.stopping -= stop
                self.launching -= not stop
                self._admit()

        def done(_: object) -> None:
            replica.task = None
            core.reconciler.wake(replica.fleet)
            release()

        if stop:
            core.clock.call_at(core.clock.now() + core.settings.stop_grace_seconds + _SLOW_STOP_SECONDS, release)
        replica.task = core.spawn(self._stop(replica) if stop else self._launch(replica))
        replica.task.add_done_callback(done)

    async def _launch(self, replica: Replica) -> None:
        core = self._core
        await core.journal.settled(patient=True)
        try:
            backend = await core.backends.get(replica.backend)
            launched = await backend.launch(self._order(replica))
        except BackendUnreachableError as error:
            self._retry(replica)
            if replica.ending is None:
                core.replicas.set_status(replica, replica.status, f"{describe_error(error)} It is tried again.")
        except (NoCapacityError, NeverFitsError) as error:
            if replica.ending is None:
                core.replicas.lose(replica, ReplicaStatus.FAILED_PROVISION, describe_error(error), counts=False)
                core.launcher.refused(replica, for_good=isinstance(error, NeverFitsError))
        except Exception as error:
            core.replicas.lose(replica, ReplicaStatus.FAILED_PROVISION, _explain(error, replica))
        else:
            self._launched(replica, launched)

    def _order(self, replica: Replica) -> Launch:
        core, spec = self._core, replica.spec

        async def save(handle: Handle) -> None:
            replica.handle = dict(handle)
            core.state.save_replica(replica)
            await core.journal.settled(patient=True)

        def log(text: str) -> None:
            text = mask(text, secret_values(spec))
            if replica.session is None:
                core.events.append(replica_log(replica.fleet_id, replica.id), text)
                core.one_off.mirror(replica, text.encode(errors="replace"))
            elif text.strip():
                # The rest of the replica's log is its agent's, at fixed offsets.
                core.events.record(replica.fleet, f"Launch of {replica.id}: {text}")

        return Launch(
            name=replica.name,
            fleet_name=replica.fleet.name,
            token=core.credentials.token_for("agent", replica.name),
            spec=spec,
            choices=tuple(
                spec.resources[each].model_copy(update={"use_spot": replica.spot}) for each in replica.choices
            ),
            handle=replica.handle,
            save=save,
            log=log,
        )

    def _launched(self, replica: Replica, launched: Launched) -> None:
        core = self._core
        replica.launched = True
        replica.due = max(replica.due, core.clock.now())
        if len(replica.choices) > 1:
            replica.choices = narrow_choices(
                replica.spec.resources, replica.choices, launched.infra, launched.accelerator
            )
        replica.handle = dict(launched.handle) or replica.handle
        replica.infra = launched.infra or replica.infra
        replica.granted_accelerator = launched.accelerator
        replica.granted_cpus, replica.granted_memory_gib = launched.cpus, launched.memory_gib
        replica.granted_host, replica.granted_port = launched.host, launched.port
        core.replicas.changed(replica)
        if replica.status is ReplicaStatus.PROVISIONING:
            reason = f"Waiting for its agent to reach the controller at {core.addresses.agent_url}."
            core.replicas.set_status(replica, replica.status, reason)
        core.replicas.refresh(replica)
        core.observer.prompt(replica.backend)

    async def _stop(self, replica: Replica) -> None:
        core = self._core
        await core.journal.settled(patient=True)
        purging, grace = replica.purging, core.settings.stop_grace_seconds
        seconds = grace + (_PURGE_SECONDS if purging else STOP_SECONDS)
        try:
            backend = await core.backends.get(replica.backend)
            await asyncio.wait_for(backend.stop(replica.name, replica.handle, grace), seconds)
        except Exception as error:
            if purging:
                core.replicas.bury(replica, confirmed=False)
                return
            late = isinstance(error, asyncio.TimeoutError)
            cause = f"The backend did not answer within {seconds:g} s." if late else _explain(error, replica)
            reason = f"It cannot be confirmed as stopped: {cause} The controller keeps trying; `--purge` gives up."
            if not replica.purging:
                self._retry(replica)
            core.replicas.set_status(replica, ReplicaStatus.FAILED_CLEANUP, reason)
            core.attempts.worker_lingers(replica)
        else:
            core.replicas.bury(replica)

    def _retry(self, replica: Replica) -> None:
        replica.retries += 1
        replica.retry_at = self._core.clock.now() + back_off(self._core.settings.retry_delay_seconds, replica.retries)


def _explain(error: Exception, replica: Replica) -> str:
    if isinstance(error, BackendError | WarmfleetError):
        return describe_error(error)
    logger.error("The %s backend raised for %s", replica.backend, replica.name, exc_info=error)
    return f"The {replica.backend} backend raised {type(error).__name__}: {describe_error(error)}"
