"""The loop for each fleet: read the state, take one step, and say when to come back. It never waits."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet
from warmfleet.controller.events import describe_error
from warmfleet.controller.fleets.status import set_status, update_status
from warmfleet.model.statuses import FleetStatus, ReplicaStatus, VersionStatus
from warmfleet.policy.autoscaling import DOWNSCALE_SECONDS, Trend, follow
from warmfleet.policy.retries import back_off

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

logger = logging.getLogger(__name__)

# A fleet rests ten times as long as its last step took, so a huge or busy one cannot crowd out the jobs.
_REST_FACTOR = 10
_LONGEST_REST_SECONDS = 0.5
# Jobs come and go far faster than a pool's size needs another look.
_JOB_NEWS_SECONDS = 0.05


class Reconciler:
    def __init__(self, core: Core) -> None:
        self._core = core

    def wake(self, fleet: Fleet, at: float = 0) -> None:
        at = max(at, fleet.rested_at)
        if at < fleet.timer_at and not fleet.gone:
            if fleet.timer is not None:
                fleet.timer.cancel()
            fleet.timer_at = at
            fleet.timer = self._core.clock.call_at(at, self.run, fleet)

    def jobs_changed(self, fleet: Fleet) -> None:
        fleet.active_at = now = self._core.clock.now()
        self.wake(fleet, now + _JOB_NEWS_SECONDS)

    def run(self, fleet: Fleet) -> None:
        core = self._core
        if fleet.timer is not None:
            fleet.timer.cancel()
        fleet.timer, fleet.timer_at = None, math.inf
        if fleet.gone:
            return
        began = core.clock.now()
        try:
            self._step(fleet, began)
            fleet.errors = 0
        except Exception as error:
            self._failed(fleet, error)
        else:
            took = core.clock.now() - began
            fleet.rested_at = began + took + min(took * _REST_FACTOR, _LONGEST_REST_SECONDS)
            core.metrics.reconcile_seconds.observe(took)

    def _step(self, fleet: Fleet, now: float) -> None:
        core = self._core
        fleet.waiting = None
        core.lifetimes.enforce(fleet)
        if not fleet.removing:
            core.versions.judge_failures(fleet)
        if fleet.removing or fleet.failed:
            self._set_target(fleet, 0, fleet.asleep)
            for replica in fleet.alive():
                core.replicas.retire(replica, fleet.removing or f"The {fleet.kind} has failed.")
        elif fleet.role.registered:
            self._scale(fleet, now)
            fleet.role.arrange()
        fleet.role.publish()
        if not fleet.removing:
            core.versions.advance(fleet)
        for replica in list(fleet.replicas.values()):
            core.provisioner.advance(replica)
        update_status(core, fleet)
        if fleet.removing and not fleet.replicas and fleet.role.close():
            core.removal.finish(fleet)

    def _scale(self, fleet: Fleet, now: float) -> None:
        role, section = fleet.role, fleet.governing.section
        if role.in_use() or _is_coming_up(fleet):
            fleet.active_at = now
        sleeps_at = fleet.active_at + self._core.lifetimes.idle_seconds(fleet)
        if now >= sleeps_at:
            fleet.trend = Trend(0, 0, now)
            self._set_target(fleet, 0, True)
            return
        self.wake(fleet, sleeps_at)
        trend = fleet.trend
        if trend is None:
            size = max(0, fleet.target - role.overprovision())
            trend = Trend(size, size, now)
        # New bounds apply at once; only the load is subject to delays.
        trend = replace(trend, target=min(max(trend.target, section.min_replicas), section.max_replicas))
        up, down = section.upscale_delay_seconds, section.downscale_delay_seconds
        fleet.trend, again_at = follow(
            trend,
            role.desired(trend.target),
            now,
            role.upscale_seconds if up is None else up,
            DOWNSCALE_SECONDS if down is None else down,
        )
        if again_at is not None:
            self.wake(fleet, again_at)
        size = fleet.trend.target
        self._set_target(fleet, size and size + role.overprovision(), False)

    def _set_target(self, fleet: Fleet, target: int, asleep: bool) -> None:
        if (target, asleep) == (fleet.target, fleet.asleep):
            return
        if not fleet.removing:
            cause = "Idle, so the" if asleep else "Woken, so the" if fleet.asleep else "The"
            self._core.events.record(fleet, f"{cause} target goes from {fleet.target} to {target}.")
        fleet.target, fleet.asleep = target, asleep
        self._core.state.save_fleet(fleet)

    def _failed(self, fleet: Fleet, error: Exception) -> None:
        core = self._core
        fleet.errors += 1
        if fleet.errors == 1:
            logger.error("Reconciling %s raised", fleet, exc_info=error)
        fleet.rested_at = core.clock.now() + back_off(core.settings.retry_delay_seconds, fleet.errors)
        if fleet.timer is not None:
            fleet.timer.cancel()
        fleet.timer_at = math.inf
        self.wake(fleet)
        # One error may be a passing one, such as a full disk.
        if fleet.errors > 1:
            reason = (
                f"The controller fails on this fleet and keeps trying: {type(error).__name__}: {describe_error(error)}"
            )
            set_status(core, fleet, FleetStatus.CONTROLLER_FAILED, reason)


def _is_coming_up(fleet: Fleet) -> bool:
    """A rollout keeps a fleet awake, unless all that it does is wait for capacity."""
    version, alive = fleet.wanted_version, fleet.alive()
    if version.status is not VersionStatus.ROLLING_OUT:
        return False
    crowded = version.refusal is not None or any(replica.crowded_since is not None for replica in alive)
    return not crowded or any(replica.status is ReplicaStatus.STARTING for replica in alive)
