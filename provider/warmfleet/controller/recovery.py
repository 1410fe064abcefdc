"""Rebuild the controller's memory from its database.

That is all a restart needs. Agents and balancers dial in again, and the usual loops settle what died meanwhile and
finish the launches, updates and teardowns that were under way.
"""

from __future__ import annotations

import logging
import math
import sys
from typing import TYPE_CHECKING, cast

from warmfleet.controller.entities import Fleet, Job, Replica, stored_fields
from warmfleet.controller.fleets.applying import role_for
from warmfleet.controller.fleets.pool_role import pool_of
from warmfleet.controller.fleets.service_role import ServiceRole
from warmfleet.policy.demand import Demand
from warmfleet.policy.retries import back_off
from warmfleet.spec.models import BackendName
from warmfleet.store import queries

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

logger = logging.getLogger(__name__)


async def recover(core: Core) -> None:
    began, state = core.clock.now(), core.state
    snapshot = await state.read(queries.load_snapshot)
    state.ended_runs = {run.key: run for run in snapshot.ended_runs}
    for request_id, ids in snapshot.last_requests.items():
        core.submission.remember(request_id, ids)
    _restore_fleets(core, snapshot)
    _restore_jobs(core, snapshot)
    for name in sorted(core.identity.backends):
        core.observer.watch(cast(BackendName, name))
    for fleet_id in core.balancers.fleet_ids() - state.fleets.keys():
        core.spawn(core.balancers.stop(fleet_id))
    for fleet in state.fleets.values():
        core.reconciler.wake(fleet)
    fleets, replicas = state.fleets.values(), state.replicas.values()
    logger.info(
        "Recovered %d fleets (%d rolling out, %d being removed), %d replicas (%d in mid-launch) "
        "and %d unfinished jobs (%d running) in %.2f s.",
        len(fleets),
        sum(fleet.wanted_version.status.pending for fleet in fleets),
        sum(bool(fleet.removing) for fleet in fleets),
        len(replicas),
        sum(not replica.launched for replica in replicas),
        len(state.jobs),
        core.dispatcher.running,
        core.clock.now() - began,
    )


def _restore_fleets(core: Core, snapshot: queries.Snapshot) -> None:
    # Idleness and silence count from now: the outage was the controller's.
    now, state = core.clock.now(), core.state
    for record in snapshot.fleets:
        fleet = Fleet(**stored_fields(record), revision=core.feed.first, active_at=-math.inf if record.asleep else now)
        fleet.role = role_for(core, fleet)
        if isinstance(fleet.role, ServiceRole):
            fleet.role.link.look_for_survivor()
        state.add_fleet(fleet)
    for version in snapshot.versions:
        # The clock may have been set back since, and a back-off must not last until it has caught up.
        version.failed_at = min(version.failed_at, now)
        state.fleets[version.fleet_id].versions[version.number] = core.versions.restore(version)
    for stored in snapshot.replicas:
        fleet = state.fleets[stored.fleet_id]
        replica = Replica(**stored_fields(stored), fleet=fleet, due=now)
        if replica.gone:
            fleet.past.append(replica)
        else:
            fleet.replicas[replica.id] = state.replicas[replica.name] = replica
        fleet.role.replica_changed(replica)


def _restore_jobs(core: Core, snapshot: queries.Snapshot) -> None:
    definitions = {record.digest: core.definitions.restore(record) for record in snapshot.definitions}
    latest_retry = core.clock.now() + back_off(core.settings.retry_delay_seconds, sys.maxsize)
    waiting = []
    snapshot.jobs.reverse()
    while snapshot.jobs:
        record = snapshot.jobs.pop()
        record.not_before = min(record.not_before, latest_retry)
        definition = definitions[record.digest]
        job = Job(
            **stored_fields(record),
            definition=definition,
            demand=definition.demand if record.pool is not None else Demand(nodes=definition.demand.nodes),
            lane=record.owner.key if record.owner else "",
            revision=core.feed.first,
        )
        core.jobs.register(job)
        if job.attempt is None:
            waiting.append(job)
        elif job.reservation is not None:
            core.attempts.seat(job, core.jobs.reserved[job.reservation])
        else:
            core.attempts.seat(job, pool_of(core.state.fleets[job.pool_id]).schedule)
    for job in waiting:
        core.jobs.proceed(job)
