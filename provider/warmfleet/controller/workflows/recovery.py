"""Rebuild the controller's memory from its database.

That is all that a restart needs. Agents and balancers connect again, and the usual loops settle what died meanwhile and
finish the launches, updates and teardowns that were under way.
"""

import logging
import math
import sys
from dataclasses import dataclass
from typing import cast

from warmfleet.controller.fleets.balancer_observer import BalancerObserver
from warmfleet.controller.fleets.balancers import Balancers
from warmfleet.controller.fleets.versions import Versions
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.submission import Submission
from warmfleet.controller.replicas.observer import Observer
from warmfleet.controller.state.balancer_link import BalancerLink
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import Definitions
from warmfleet.controller.state.entities import Fleet, Job, Replica, stored_fields
from warmfleet.controller.state.events import EventBus, ReplicaChanged
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.spec import BackendName
from warmfleet.policy.demand import Demand
from warmfleet.policy.retries import back_off
from warmfleet.settings import Settings
from warmfleet.store import queries

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Recovery:
    _state: State
    _events: EventBus
    _clock: Clock
    _settings: Settings
    _definitions: Definitions
    _resolutions: Resolutions
    _observer: Observer
    _balancer_observer: BalancerObserver
    _versions: Versions
    _balancers: Balancers
    _jobs: Jobs
    _attempts: Attempts
    _submission: Submission

    async def recover(self) -> None:
        began, state = self._clock.now(), self._state
        stored = await state.read(queries.load_snapshot)
        state.ended_runs = {run.key: run for run in stored.ended_runs}
        for request_id, ids in stored.last_requests.items():
            self._submission.remember(request_id, ids)
        self._resolutions.restore(stored.resolutions)
        self._restore_fleets(stored)
        self._restore_jobs(stored)
        for name in sorted(state.identity.backends):
            self._observer.watch(cast(BackendName, name))
            self._balancer_observer.watch(cast(BackendName, name))
        self._balancers.take_stock()
        for fleet in state.fleets.values():
            # Release 0.1.0 masked only each version's own secrets.
            self._versions.mask_secrets(fleet)
            state.wake(fleet)
        self._log_summary(self._clock.now() - began)

    def _restore_fleets(self, stored: queries.Snapshot) -> None:
        # Idleness and silence count from now: the outage was the controller's.
        now, state = self._clock.now(), self._state
        for record in stored.fleets:
            fleet = Fleet(
                **stored_fields(record),
                revision=state.feed.first,
                active_at=-math.inf if record.asleep else now,
                link=BalancerLink.new(now, record.endpoint_place) if record.kind == "service" else None,
            )
            state.add_fleet(fleet)
        for version in stored.versions:
            # The clock may have been set back since, and a back-off must not last until it has caught up.
            version.failed_at = min(version.failed_at, now)
            state.fleets[version.fleet_id].versions[version.number] = self._versions.restore(version)
        for each in stored.replicas:
            replica = Replica(**stored_fields(each), fleet=state.fleets[each.fleet_id], due=now)
            if replica.gone:
                replica.fleet.past.append(replica)
            else:
                state.add_replica(replica)
            self._events.publish(ReplicaChanged(replica))

    def _restore_jobs(self, stored: queries.Snapshot) -> None:
        definitions = {record.digest: self._definitions.restore(record) for record in stored.definitions}
        latest_retry = self._clock.now() + back_off(self._settings.retry_delay_seconds, sys.maxsize)
        waiting = []
        # Each record is dropped as its job is made, so that a deep queue is not held twice.
        stored.jobs.reverse()
        while stored.jobs:
            record = stored.jobs.pop()
            record.not_before = min(record.not_before, latest_retry)
            definition = definitions[record.digest]
            demand = definition.demand if record.pool is not None else Demand(nodes=definition.demand.nodes)
            job = Job(
                **stored_fields(record),
                definition=definition,
                demand=demand._replace(alone=True) if record.must_run_alone else demand,
                run_key=record.owner.key if record.owner else "",
                revision=self._state.feed.first,
            )
            self._jobs.register(job)
            if job.attempt is None:
                waiting.append(job)
            else:
                self._attempts.book(job)
        for job in waiting:
            self._jobs.proceed(job)

    def _log_summary(self, seconds: float) -> None:
        fleets, replicas, jobs = self._state.fleets.values(), self._state.replicas.values(), self._state.jobs.values()
        logger.info(
            "Recovered %d fleets (%d rolling out, %d being removed), %d replicas (%d in mid-launch) "
            "and %d unfinished jobs (%d running) in %.2f s.",
            len(fleets),
            sum(fleet.wanted_version.status.pending for fleet in fleets),
            sum(bool(fleet.removing) for fleet in fleets),
            len(replicas),
            sum(not replica.launched for replica in replicas),
            len(jobs),
            sum(bool(job.allocations) and job.runs_on_agent for job in jobs),
            seconds,
        )
