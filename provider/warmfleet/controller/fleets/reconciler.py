"""The loop for each fleet: read its state, take one step, and say when to come back. A step never waits."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

from warmfleet.controller.fleets.executor import PlanExecutor
from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.fleets.removal import FleetRemoval
from warmfleet.controller.fleets.role import Role
from warmfleet.controller.fleets.snapshots import snapshot_taker
from warmfleet.controller.replicas.provisioner import Provisioner
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.event_log import describe_error
from warmfleet.controller.state.events import ReconcileWanted
from warmfleet.controller.state.metrics import Metrics
from warmfleet.model.base import FleetKind
from warmfleet.model.statuses import FleetStatus
from warmfleet.policy.actions import Action, BeginRemoval, SetStatus, WakeAt
from warmfleet.policy.health import plan_health
from warmfleet.policy.progress import plan_progress
from warmfleet.policy.retries import back_off
from warmfleet.policy.sizing import Activity, plan_shutdown
from warmfleet.policy.status import plan_status
from warmfleet.settings import Settings

logger = logging.getLogger(__name__)

# A fleet rests ten times as long as its last step took, so a huge or busy fleet cannot crowd out the jobs.
_REST_FACTOR = 10
_LONGEST_REST_SECONDS = 0.5


@dataclass(eq=False)
class Reconciler:
    _clock: Clock
    _settings: Settings
    _metrics: Metrics
    _provisioner: Provisioner
    _lifetimes: Lifetimes
    _removal: FleetRemoval
    _executor: PlanExecutor
    _roles: Mapping[FleetKind, Role]

    def on_wanted(self, event: ReconcileWanted) -> None:
        self._schedule(event.fleet, event.at)

    def run(self, fleet: Fleet) -> None:
        """Take one step now. A request calls this so that its answer shows the first effects."""
        _unschedule(fleet)
        if fleet.gone:
            return
        began = self._clock.now()
        try:
            self._step(fleet, began)
        except Exception as error:
            self._failed(fleet, error)
        else:
            took = self._clock.now() - began
            fleet.errors, fleet.not_before = 0, began + took + min(took * _REST_FACTOR, _LONGEST_REST_SECONDS)
            self._metrics.reconcile_seconds.observe(took)

    def _step(self, fleet: Fleet, now: float) -> None:
        """Run each planner in turn, on the fleet as the earlier ones have left it."""
        role, apply, look = self._roles[fleet.kind], self._executor.apply, snapshot_taker(fleet)
        fleet.waiting = None
        apply(fleet, _plan_expiry(fleet, now))
        if not fleet.removing:
            apply(fleet, plan_health(look(), now))
        if fleet.removing or fleet.failed:
            apply(fleet, plan_shutdown(look()))
        elif fleet.registered:
            activity = Activity(fleet.trend, fleet.active_at, self._lifetimes.idle_seconds(fleet))
            apply(fleet, role.plan_size(fleet, look(), activity, now))
            apply(fleet, role.plan_replicas(fleet, look(), now))
        role.route_work(fleet)
        if not fleet.removing:
            apply(fleet, plan_progress(look(), now))
        for replica in list(fleet.replicas.values()):
            self._provisioner.advance(replica)
        apply(fleet, plan_status(look()))
        if fleet.removing and not fleet.replicas and role.close(fleet):
            self._removal.finish(fleet)

    def _schedule(self, fleet: Fleet, at: float) -> None:
        at = max(at, fleet.not_before)
        if at < fleet.timer_at and not fleet.gone:
            _unschedule(fleet)
            fleet.timer, fleet.timer_at = self._clock.call_at(at, self.run, fleet), at

    def _failed(self, fleet: Fleet, error: Exception) -> None:
        """Try again after a back-off, so that a bug that one fleet meets harms no other."""
        fleet.errors += 1
        if fleet.errors == 1:
            logger.error("Reconciling %s raised", fleet, exc_info=error)
        fleet.not_before = self._clock.now() + back_off(self._settings.retry_delay_seconds, fleet.errors)
        _unschedule(fleet)
        self._schedule(fleet, fleet.not_before)
        # A single error may be a passing one, such as a full disk.
        if fleet.errors > 1:
            cause = f"{type(error).__name__}: {describe_error(error)}"
            reason = f"The controller fails on this fleet and keeps trying: {cause}"
            self._executor.apply(fleet, [SetStatus(FleetStatus.CONTROLLER_FAILED, reason)])


def _unschedule(fleet: Fleet) -> None:
    if fleet.timer is not None:
        fleet.timer.cancel()
    fleet.timer, fleet.timer_at = None, math.inf


def _plan_expiry(fleet: Fleet, now: float) -> list[Action]:
    if fleet.expires_at is None or fleet.removing:
        return []
    return [
        WakeAt(fleet.expires_at) if now < fleet.expires_at else BeginRemoval(f"The {fleet} reached its max_lifetime.")
    ]
