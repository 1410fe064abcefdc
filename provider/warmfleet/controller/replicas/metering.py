"""Keep a timesheet for each replica, and enter it in the ledger at the replica's price.

A job changes only its worker's timesheet in memory, and the jobs of a lane not even that. The timesheets of workers
in use are entered every few seconds, each in one commit with its replica's `metered_until`. A restart goes on from that
time, so a crash loses no time and counts none twice. At worst, those few seconds of work are counted as idle.
"""

import asyncio
import logging
import math
from dataclasses import dataclass, field

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Allocation, Fleet, Job, Replica
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.events import ReplicaChanged
from warmfleet.controller.state.ledger import Ledger
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import UnavailableError
from warmfleet.model.worker_time import UsageQuery, UsageReport
from warmfleet.policy.prices import hourly_cost
from warmfleet.policy.timesheet import Account, Timesheet, account_of, part_of
from warmfleet.settings import Settings

logger = logging.getLogger(__name__)

_ENTRY_SECONDS = 10
_ROUND_SECONDS = 60
_SERVING = "serving"


@dataclass(slots=True, eq=False)
class _Meter:
    replica: Replica
    sheet: Timesheet
    # After a restart, until it is known whether the replica has lived through the outage: when its lifetime ran out.
    expiry: float | None
    price: float | None = None
    serving: bool = False
    waiting: bool = False  # for room on its backend, which costs nothing


@dataclass(eq=False)
class Metering:
    _state: State
    _clock: Clock
    _settings: Settings
    _event_log: EventLog
    _ledger: Ledger
    _meters: dict[Replica, _Meter] = field(default_factory=dict, init=False)
    _changed: dict[_Meter, None] = field(default_factory=dict, init=False)
    _timer: asyncio.Handle | None = field(default=None, init=False)

    def on_replica_changed(self, event: ReplicaChanged) -> None:
        replica = event.replica
        meter = self._meters.get(replica)
        if meter is None:
            # Only a launch that has returned proves that there is a machine.
            if replica.launched and not replica.gone:
                self._start(replica)
            return
        if meter.expiry is not None:
            self._account_for_outage(meter)
        if replica.gone:
            self._enter(meter)
            del self._meters[replica]
            self._changed.pop(meter, None)
        elif meter.expiry is None:
            terms = self._terms(replica)
            # A replica that is ending may be gone by the next start, with no proof of how long it has lived.
            if replica.ending is not None or terms != (meter.price, meter.serving, meter.waiting):
                self._enter(meter)
                self._set_terms(meter, *terms)

    def take(self, allocation: Allocation) -> None:
        """Start charging a job for its share of a worker. The attempt is new, or has been restored."""
        if meter := self._change(allocation.replica):
            job, since = allocation.job, allocation.attempt.started_at
            if job.runs_on_agent:
                self._claim(meter, allocation, job, since)
            else:
                meter.sheet.charge_idle_to(account_of(job.owner, job.work), since)

    def pass_on(self, allocation: Allocation, successor: Job) -> None:
        """Charge a lane's share to the job that follows the one that has ended."""
        if meter := self._change(allocation.replica):
            self._claim(meter, allocation, successor, self._clock.now())

    def release(self, allocation: Allocation) -> None:
        if meter := self._change(allocation.replica):
            if allocation.job.runs_on_agent:
                meter.sheet.release(_claim_name(allocation), self._clock.now())
            else:
                meter.sheet.charge_idle_to(None, self._clock.now())

    async def report(self, query: UsageQuery) -> UsageReport:
        """Answer a query, with the time up to now."""
        self._state.journal.check()
        for meter in self._meters.values():
            owner, dag_id = meter.replica.fleet.owner, query.dag_id
            if dag_id is None or (owner and owner.dag_id == dag_id) or meter.sheet.charges(dag_id):
                self._enter(meter)
        return await self._ledger.report(query)

    async def keep_entering(self) -> None:
        """Now and then, enter the time of the replicas on which nothing changes, and remove the oldest days."""
        while True:
            try:
                await self._ledger.prune(self._settings.usage_retention_days)
            except UnavailableError as error:
                logger.warning("Pruning the worker time is put off: %s", error)
            await asyncio.sleep(_ROUND_SECONDS)
            self.enter_all()
            self._ledger.forget_quiet_rows()

    def enter_all(self) -> None:
        for meter in self._meters.values():
            self._enter(meter)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.enter_all()

    def _start(self, replica: Replica) -> None:
        started_at, expiry = self._clock.started_at, None
        if replica.metered_until is None:
            # Nothing is known of what it did under an earlier run of the controller.
            replica.metered_until = max(replica.launch_began_at or 0, started_at)
            self._state.journal.write(replica)
        else:
            replica.metered_until = min(replica.metered_until, started_at)  # the clock may have been set back
            expiry = replica.fleet.expires_at or math.inf
        meter = self._meters[replica] = _Meter(replica, Timesheet(replica.metered_until), expiry)
        self._set_terms(meter, *self._terms(replica))

    def _terms(self, replica: Replica) -> tuple[float | None, bool, bool]:
        price = hourly_cost(replica, replica.spec.resources, self._settings.hourly_rates.get(replica.backend))
        return price, replica.fleet.kind == "service" and replica.ready, replica.no_capacity_since is not None

    def _set_terms(self, meter: _Meter, price: float | None, serving: bool, waiting: bool) -> None:
        meter.price, meter.serving, meter.waiting = price, serving, waiting
        if serving:
            meter.sheet.claim(_SERVING, None, 1, meter.sheet.counted_until)
        else:
            meter.sheet.release(_SERVING, meter.sheet.counted_until)

    def _account_for_outage(self, meter: _Meter) -> None:
        """Decide how much of the time without a controller counts, once the replica's fate is known."""
        replica, sheet, expiry, back_at = meter.replica, meter.sheet, meter.expiry, self._clock.started_at
        assert expiry is not None
        if replica.reporting:
            pass
        elif replica.no_capacity_since is not None:
            sheet.skip_until(back_at)
        elif not (replica.lost or replica.gone):
            return
        elif expiry < back_at:
            # Its agent has ended itself by then.
            sheet.count_until(expiry)
            sheet.skip_until(back_at)
        elif replica.lost and (unknown := back_at - sheet.counted_until) > 0:
            sheet.skip_until(back_at)
            message = f"{replica.fleet.noun.capitalize()} {replica.id} has not reported since the controller's restart."
            self._event_log.record(replica.fleet, f"{message} Usage leaves out the {unknown:,.0f} s before that.")
        meter.expiry = None

    def _claim(self, meter: _Meter, allocation: Allocation, job: Job, since: float) -> None:
        part = part_of(allocation.node.share, allocation.worker.shape)
        meter.sheet.claim(_claim_name(allocation), account_of(job.owner, job.work), part, min(since, self._clock.now()))

    def _change(self, replica: Replica) -> _Meter | None:
        """Return the replica's meter, and have it entered soon. A reservation can outlast its worker's meter."""
        if meter := self._meters.get(replica):
            self._changed[meter] = None
            if self._timer is None:
                self._timer = self._clock.call_at(self._clock.now() + _ENTRY_SECONDS, self._enter_changed)
        return meter

    def _enter_changed(self) -> None:
        changed, self._changed, self._timer = self._changed, {}, None
        for meter in changed:
            self._enter(meter)
            if meter.replica.allocations:
                self._change(meter.replica)

    def _enter(self, meter: _Meter) -> None:
        if meter.expiry is not None:
            return
        replica, sheet, now = meter.replica, meter.sheet, self._clock.now()
        if meter.waiting:
            sheet.skip_until(now)
        sheet.count_until(now)
        own = self._account_of(replica.fleet)
        for (day, account), entry in sheet.hand_over().items():
            self._ledger.add(day, replica.fleet.name, account or own, entry, meter.price)
        if not replica.gone:
            replica.metered_until = now
            self._state.journal.write(replica)

    def _account_of(self, fleet: Fleet) -> Account | None:
        """Return who pays for what no job of a DAG run has claimed."""
        job = None if fleet.one_off_job is None else self._state.in_memory(fleet.one_off_job)
        return account_of(fleet.owner, job.work if job else None)


def _claim_name(allocation: Allocation) -> str:
    # A lane is named after the allocation that it was opened for.
    return allocation.node.lane or allocation.key
