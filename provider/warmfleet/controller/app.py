"""The controller's parts, wired from the bottom up. Nothing here knows of HTTP, so a simulation can drive it."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from warmfleet.backends.registry import create_backend
from warmfleet.controller.exchanges.agents import AgentExchanges
from warmfleet.controller.exchanges.assignments import Assignments
from warmfleet.controller.exchanges.balancers import BalancerExchanges
from warmfleet.controller.exchanges.runs import RunOrders
from warmfleet.controller.exchanges.sessions import Sessions
from warmfleet.controller.exchanges.watchdog import Watchdog
from warmfleet.controller.fleets.applying import Applier
from warmfleet.controller.fleets.balancer_observer import BalancerObserver
from warmfleet.controller.fleets.balancer_pods import BalancerPods
from warmfleet.controller.fleets.balancer_processes import BalancerProcesses
from warmfleet.controller.fleets.balancers import Balancers
from warmfleet.controller.fleets.executor import PlanExecutor
from warmfleet.controller.fleets.failures import Failures
from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.fleets.pool import PoolRole
from warmfleet.controller.fleets.reconciler import Reconciler
from warmfleet.controller.fleets.releases import Releases
from warmfleet.controller.fleets.removal import FleetRemoval
from warmfleet.controller.fleets.role import Role
from warmfleet.controller.fleets.service import ServiceRole
from warmfleet.controller.fleets.versions import Versions
from warmfleet.controller.jobs.allocator import Allocator
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.cache.keys import CacheKeys
from warmfleet.controller.jobs.cache.lookup import CacheLookup
from warmfleet.controller.jobs.cache.recording import CacheRecorder
from warmfleet.controller.jobs.checks import Preparer
from warmfleet.controller.jobs.control import JobControl
from warmfleet.controller.jobs.dispatcher import Dispatcher
from warmfleet.controller.jobs.keys import Keys
from warmfleet.controller.jobs.kind import Kind
from warmfleet.controller.jobs.kinds.batch import BatchKind
from warmfleet.controller.jobs.kinds.one_off import OneOffKind
from warmfleet.controller.jobs.kinds.reservation import ReservationKind
from warmfleet.controller.jobs.lanes import Lanes
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.pool_changes import PoolChanges
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.jobs.submission import Submission
from warmfleet.controller.replicas.backends import BackendFactory, Backends
from warmfleet.controller.replicas.calls import BackendCalls
from warmfleet.controller.replicas.factory import ReplicaFactory
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.replicas.metering import Metering
from warmfleet.controller.replicas.observer import Observer
from warmfleet.controller.replicas.provisioner import Provisioner
from warmfleet.controller.state import events as event
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import Definitions
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.ledger import Ledger
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.metrics import Metrics
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.controller.state.sources import Sources
from warmfleet.controller.state.tasks import Tasks
from warmfleet.controller.workflows.history import History
from warmfleet.controller.workflows.monitoring import Monitoring
from warmfleet.controller.workflows.one_off import OneOffPools
from warmfleet.controller.workflows.owners import Owners
from warmfleet.controller.workflows.prewarming import Prewarming
from warmfleet.controller.workflows.recovery import Recovery
from warmfleet.controller.workflows.retention import Retention
from warmfleet.controller.workflows.teardown import Teardown
from warmfleet.controller.workflows.views import Views
from warmfleet.home import Home
from warmfleet.model.base import FleetKind
from warmfleet.model.limits import MIB
from warmfleet.policy.admission import Limits
from warmfleet.settings import Settings
from warmfleet.store.database import Database, Identity
from warmfleet.store.files import FileStore
from warmfleet.store.journal import Journal
from warmfleet.store.logs import LogStore
from warmfleet.store.sealing import Sealer


@dataclass(frozen=True)
class Addresses:
    url: str  # of the API, from this machine
    agent_url: str  # of the API, from a replica
    endpoint_host: str  # of the services' endpoints
    ca_pem: str | None = None


class Controller:
    """Only the API's wiring, the server and the simulation hold this. Each part gets the few others that it uses."""

    def __init__(
        self,
        home: Home,
        settings: Settings,
        limits: Limits,
        addresses: Addresses,
        database: Database,
        identity: Identity,
        sealer: Sealer,
        clock: Clock,
        *,
        make_backend: BackendFactory = create_backend,
        make_balancer_processes: Callable[..., BalancerProcesses] = BalancerProcesses,
        random_id: Callable[[], str] = lambda: secrets.token_hex(4),
    ) -> None:
        self.settings, self.limits, self.addresses, self.clock = settings, limits, addresses, clock
        self._database = database

        # state/
        self.tasks = tasks = Tasks()
        events, metrics = event.EventBus(), Metrics()
        journal = Journal(database, identity, tasks.give_up)
        self.logs = logs = LogStore(home.logs, int(settings.max_log_mb * MIB))
        self.state = state = State(database.engine, identity, journal, events, logs, random_id)
        self.files = files = FileStore(home.files)
        self.event_log = event_log = EventLog(logs, state.feed, clock)
        sources = Sources(state, files)
        self.definitions = definitions = Definitions(journal, sealer, settings.max_recoveries)
        self.resolutions = resolutions = Resolutions(state, clock, sealer)

        # replicas/
        self._backends = backends = Backends(state, settings, home, addresses.agent_url, addresses.ca_pem, make_backend)
        factory = ReplicaFactory(state, clock, settings, backends)
        replicas = Replicas(state, events, clock, settings, logs, event_log, metrics)
        observer = Observer(state, clock, tasks, settings, event_log, backends, replicas)
        calls = BackendCalls(state, events, clock, settings, event_log, sealer, backends, replicas)
        self.provisioner = provisioner = Provisioner(state, clock, tasks, settings, limits, replicas, calls, observer)
        self.metering = metering = Metering(state, clock, settings, event_log, Ledger(state, clock))

        # fleets/. A pool is sized from a snapshot of its load, which the queues in jobs/ provide.
        self.queues = queues = Queues(state, events, clock)
        lifetimes = Lifetimes(state, clock, settings)
        removal = FleetRemoval(state, events, event_log, replicas)
        versions = Versions(state, clock, event_log, sealer, lifetimes, resolutions)
        executor = PlanExecutor(state, events, clock, event_log, logs, factory, replicas, removal, versions)
        failures = Failures(clock, executor)
        self._balancer_processes = make_balancer_processes(
            home, settings, addresses.url, addresses.ca_pem, lambda *how: events.publish(event.BalancerExited(*how))
        )
        balancers = Balancers(state, clock, tasks, settings, event_log, sealer, self._balancer_processes, executor)
        pod_observer = BalancerObserver(state, clock, tasks, event_log, backends)
        pods = BalancerPods(state, clock, tasks, settings, event_log, sealer, backends, pod_observer, executor)
        roles: dict[FleetKind, Role] = {
            "pool": PoolRole(events, queues.load),
            "service": ServiceRole(state, settings, sealer, balancers, pods),
        }
        reconciler = Reconciler(clock, settings, metrics, provisioner, lifetimes, removal, executor, roles)
        self.applier = Applier(state, clock, limits, sources, backends, lifetimes, versions, reconciler)
        self.releases = Releases(state, clock, versions, executor, reconciler)

        # jobs/
        allocator = Allocator(state, queues, metering)
        jobs = Jobs(state, events, clock, queues)
        attempts = Attempts(state, clock, settings, logs, metrics, queues, allocator, jobs)
        plain = (state, clock, queues, allocator)
        jobs.kinds["command"] = jobs.kinds["function"] = Kind(*plain)
        jobs.kinds["batch"] = BatchKind(*plain, tasks, files, jobs)
        jobs.kinds["reservation"] = ReservationKind(*plain, jobs, attempts)
        jobs.kinds["one_off"] = one_off_kind = OneOffKind(*plain, events, event_log, logs)
        pool_changes = PoolChanges(state, queues, allocator, jobs, attempts)
        lanes = Lanes(state, queues, allocator, attempts)
        self.dispatcher = dispatcher = Dispatcher(state, limits, queues, attempts, lanes)
        preparer = Preparer(state, files, sources, definitions, backends)
        keys = Keys(state, jobs)
        cache_keys = CacheKeys(sealer, resolutions)
        cache, cache_recorder = CacheLookup(state, clock, files, cache_keys), CacheRecorder(state, files, cache_keys)
        self.submission = Submission(
            state, clock, settings, definitions, lifetimes, preparer, keys, cache, jobs, dispatcher
        )
        self.control = JobControl(state, clock, queues, jobs)

        # workflows/
        one_off_pools = OneOffPools(state, limits, lifetimes, removal, self.applier, queues, jobs)
        self.teardown = Teardown(state, clock, replicas, provisioner, removal, reconciler, queues)
        self.owners = Owners(state, clock, lifetimes, removal, executor, jobs)
        self.monitoring = Monitoring(state, clock, metrics, queues)
        self.prewarming = Prewarming(state, clock, limits, event_log, definitions, queues, jobs, attempts)
        self.views = Views(state, logs, queues, dispatcher, resolutions, addresses.endpoint_host)
        self.history = History(state, clock, self.views, self.monitoring)
        self._retention = Retention(state, clock, settings, logs, files, resolutions, cache)
        self._recovery = Recovery(
            state,
            events,
            clock,
            settings,
            definitions,
            resolutions,
            observer,
            pod_observer,
            versions,
            balancers,
            jobs,
            attempts,
            self.submission,
        )

        # exchanges/
        assignments = Assignments(identity.id, settings, files, backends, resolutions, definitions)
        runs = RunOrders(attempts, lanes, assignments)
        self.sessions = sessions = Sessions(state, clock, event_log)
        self.agent_exchanges = AgentExchanges(
            state,
            events,
            clock,
            logs,
            replicas,
            lifetimes,
            attempts,
            dispatcher,
            assignments,
            runs,
            resolutions,
            sessions,
        )
        self.balancer_exchanges = BalancerExchanges(state, clock, event_log, lifetimes)
        self._watchdog = Watchdog(state, clock, settings, backends, replicas, balancers)

        # Every way in which a part reaches one above it.
        events.subscribe(event.ReplicaChanged, metering.on_replica_changed, pool_changes.on_replica_changed)
        events.subscribe(event.ReplicaLogged, one_off_kind.on_replica_logged)
        events.subscribe(event.ReplicaFailed, resolutions.on_replica_failed, failures.on_replica_failed)
        events.subscribe(event.NoAlternativeFits, failures.on_no_alternative)
        events.subscribe(event.ReplicaLost, pool_changes.on_replica_lost)
        events.subscribe(event.ReplicaStopFailed, pool_changes.on_replica_stop_failed)
        events.subscribe(event.ReplicaStopped, pool_changes.on_replica_stopped)
        events.subscribe(event.ReplicaForgotten, self.history.on_replica_forgotten)
        events.subscribe(event.BalancerExited, balancers.on_exit)
        events.subscribe(event.ReconcileWanted, reconciler.on_wanted)
        events.subscribe(event.PoolArranged, pool_changes.on_pool_arranged, self.prewarming.on_pool_arranged)
        events.subscribe(event.PoolRefusesJobs, pool_changes.on_pool_refuses_jobs)
        events.subscribe(
            event.FleetRemoved,
            queues.on_fleet_removed,
            self.history.on_fleet_removed,
            one_off_pools.on_fleet_removed,
        )
        events.subscribe(event.JobMayStart, dispatcher.on_job_may_start)
        events.subscribe(event.JobNeedsPool, one_off_pools.on_job_needs_pool)
        events.subscribe(
            event.JobEnded,
            cache_recorder.on_job_ended,
            self.monitoring.on_job_ended,
            self.prewarming.on_job_ended,
            one_off_pools.on_job_ended,
        )

    async def start(self) -> None:
        await self._recovery.recover()
        self.tasks.spawn_essential(self._watchdog.keep_watching())
        self.tasks.spawn_essential(self.monitoring.keep_sampling())
        self.tasks.spawn_essential(self._retention.keep_pruning())
        self.tasks.spawn_essential(self.metering.keep_entering())
        if self._database.networked:
            self.tasks.spawn_essential(self.state.journal.keep_touching())

    async def close(self) -> None:
        """Stop the controller's own work. Replicas and balancers keep running."""
        self.tasks.cancel_all()
        self.metering.close()
        await self.state.journal.settled()
        await self._balancer_processes.close()
        await self._backends.close()
