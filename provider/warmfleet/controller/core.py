"""The running controller: its parts, wired together. It knows nothing of HTTP, so a simulation can drive it."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from warmfleet.backends.registry import create_backend
from warmfleet.controller.addresses import Addresses
from warmfleet.controller.agents import Agents
from warmfleet.controller.balancer_processes import BalancerProcesses
from warmfleet.controller.clock import Clock
from warmfleet.controller.credentials import Credentials
from warmfleet.controller.events import Events
from warmfleet.controller.feed import Feed
from warmfleet.controller.fleets.applying import Applying
from warmfleet.controller.fleets.backends import BackendFactory, Backends
from warmfleet.controller.fleets.launcher import Launcher
from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.fleets.observer import Observer
from warmfleet.controller.fleets.provisioner import Provisioner
from warmfleet.controller.fleets.reconciler import Reconciler
from warmfleet.controller.fleets.removal import FleetRemoval
from warmfleet.controller.fleets.replicas import Replicas
from warmfleet.controller.fleets.service_role import service_of
from warmfleet.controller.fleets.versions import Versions
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.batches import Batches
from warmfleet.controller.jobs.definitions import Definitions
from warmfleet.controller.jobs.dispatcher import Dispatcher
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.one_off import OneOffJobs
from warmfleet.controller.jobs.submission import Submission
from warmfleet.controller.machine import usable_cpus, usable_memory
from warmfleet.controller.metrics import Metrics
from warmfleet.controller.owners import Owners
from warmfleet.controller.recovery import recover
from warmfleet.controller.retention import Retention
from warmfleet.controller.state import State
from warmfleet.home import Home
from warmfleet.model.limits import MIB
from warmfleet.policy.admission import Limits, default_limits
from warmfleet.settings import Settings
from warmfleet.store.database import Database, Identity
from warmfleet.store.files import FileStore
from warmfleet.store.journal import Journal
from warmfleet.store.logs import LogStore
from warmfleet.store.sealing import Sealer

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 5


class Core:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        addresses: Addresses,
        database: Database,
        identity: Identity,
        sealer: Sealer,
        clock: Clock,
        backend_factory: BackendFactory = create_backend,
        balancers_factory: Callable[..., BalancerProcesses] = BalancerProcesses,
    ) -> None:
        self.home, self.settings, self.addresses, self.clock = home, settings, addresses, clock
        self.identity, self.id, self.sealer = identity, identity.id, sealer
        self.started_at = clock.now()
        self.limits = _limits(settings)
        # Set to the error after which this process must exit and start again from its database.
        self.broken: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._networked = database.networked
        self._tasks: set[asyncio.Task[None]] = set()

        self.journal = Journal(database, identity, self.give_up)
        self.feed = Feed(identity.boot)
        self.state = State(database.engine, self.journal, self.feed)
        self.logs = LogStore(home.logs, int(settings.max_log_mb * MIB))
        self.files = FileStore(home.files)
        self.events = Events(self.logs, self.feed, clock)
        self.credentials = Credentials(home, settings, sealer)
        self.metrics = Metrics(self)
        self.retention = Retention(self)
        self.owners = Owners(self)
        self.agents = Agents(self)

        self.backends = Backends(self, backend_factory)
        self.balancers = balancers_factory(home, settings, addresses.url, addresses.ca_pem, self._balancer_exited)
        self.applying = Applying(self)
        self.versions = Versions(self)
        self.reconciler = Reconciler(self)
        self.launcher = Launcher(self)
        self.provisioner = Provisioner(self)
        self.observer = Observer(self)
        self.replicas = Replicas(self)
        self.lifetimes = Lifetimes(self)
        self.removal = FleetRemoval(self)

        self.definitions = Definitions(self)
        self.submission = Submission(self)
        self.jobs = Jobs(self)
        self.dispatcher = Dispatcher(self)
        self.attempts = Attempts(self)
        self.batches = Batches(self)
        self.one_off = OneOffJobs(self)

    async def start(self) -> None:
        await recover(self)
        loops = [self.observer.listen_for_silence(), self.metrics.keep_sampling(), self.retention.keep_pruning()]
        if self._networked:
            loops.append(self._heartbeat())
        for loop in loops:
            # Without any one of these the controller would look well and not be.
            self.spawn(loop).add_done_callback(self._loop_ended)

    async def close(self) -> None:
        """Replicas and balancers keep running."""
        for task in self._tasks:
            task.cancel()
        await self.journal.settled()
        await self.balancers.close()
        await self.backends.close()

    def give_up(self, error: BaseException) -> None:
        if not self.broken.done():
            self.broken.set_result(error)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def next_job_id(self) -> int:
        self.identity.last_job += 1
        return self.identity.last_job

    def random_id(self) -> str:
        return secrets.token_hex(4)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A task of the controller failed", exc_info=error)

    def _loop_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.give_up(error)

    def _balancer_exited(self, fleet_id: str, last_output: str) -> None:
        if fleet := self.state.fleets.get(fleet_id):
            service_of(fleet).link.exited(last_output)

    async def _heartbeat(self) -> None:
        """An idle controller must also notice that it has lost its database, or the lock on it."""
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            self.journal.touch()


def _limits(settings: Settings) -> Limits:
    default = default_limits(usable_memory(), usable_cpus())
    return Limits(
        fleets=settings.max_fleets or default.fleets,
        running_jobs=settings.max_running_jobs or default.running_jobs,
        launches=settings.max_launches or default.launches,
    )
