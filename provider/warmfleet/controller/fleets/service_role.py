"""A fleet as a service: sized by its traffic, and changing version without dropping a request."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet, Replica, Version
from warmfleet.controller.fleets.balancer_link import BalancerLink
from warmfleet.controller.fleets.role import Role, is_ready
from warmfleet.model.balancer_protocol import BalancerConfig, Route
from warmfleet.model.limits import MIB
from warmfleet.model.views import Sample
from warmfleet.policy.autoscaling import SERVICE_UPSCALE_SECONDS, load_window, replica_weight, replicas_wanted
from warmfleet.policy.rollout import Mix, resize, roll
from warmfleet.spec.models import Accelerator, ServiceSection

if TYPE_CHECKING:
    from warmfleet.controller.core import Core


def service_of(fleet: Fleet) -> ServiceRole:
    assert isinstance(fleet.role, ServiceRole)
    return fleet.role


def _section(version: Version) -> ServiceSection:
    assert version.spec.service is not None
    return version.spec.service


class ServiceRole(Role):
    upscale_seconds = SERVICE_UPSCALE_SECONDS
    settle_seconds = 60
    noun = "replica"

    def __init__(self, core: Core, fleet: Fleet) -> None:
        super().__init__(core, fleet)
        self.link = BalancerLink(core, fleet)

    @property
    def section(self) -> ServiceSection:
        return _section(self.fleet.governing)

    @property
    def registered(self) -> bool:
        return self.fleet.port is not None

    @property
    def problem(self) -> str | None:
        return self.link.problem

    def in_use(self) -> bool:
        return self.link.traffic.waiting

    def desired(self, target: int) -> int:
        section, now = self.section, self.core.clock.now()
        load = self.link.traffic.load(now, load_window(section))
        if load.requests_per_second or load.concurrency:
            # The average falls as time passes, with no event to say so.
            self.core.reconciler.wake(self.fleet, now + 1)
        version = self.fleet.governing
        weights = [self.weight(replica) for replica in self.fleet.alive() if replica.template == version.template]
        weakest = min(self._weight_of(resources.accelerator) for resources in version.spec.resources)
        wanted = replicas_wanted(section, load, weights, weakest)
        return max(wanted, self.trial_size()) if version.status.pending else wanted

    def overprovision(self) -> int:
        return self.section.num_overprovision

    def trial_size(self) -> int:
        wanted, live = self.fleet.wanted_version, self.fleet.live_version
        return int(wanted.gated or (live is not None and live.template != wanted.template))

    def weight(self, replica: Replica) -> float:
        return self._weight_of(replica.granted_accelerator or replica.stated.accelerator)

    def arrange(self) -> None:
        fleet = self.fleet
        wanted, live = fleet.wanted_version, fleet.live_version
        staged = [replica for replica in fleet.alive() if replica.template == wanted.template]
        shares_replicas = live is not None and live.template == wanted.template
        if not wanted.open and not wanted.awaits_promotion:
            enough = sum(map(is_ready, staged)) >= max(wanted.section.min_replicas, self.trial_size())
            if enough or shares_replicas:
                self._switch(wanted, at_once=not shares_replicas)
        if wanted.open:
            self._roll(wanted, fleet.alive(), fleet.target)
        elif live is not None and shares_replicas:
            self._roll(live, fleet.alive(), fleet.target or int(not fleet.asleep))
        else:
            self._stage(wanted, staged)
            others = [replica for replica in fleet.alive() if replica.template != wanted.template]
            if live is not None:
                self._roll(live, others, fleet.target)
            else:
                self._retire((replica for replica in others if not replica.exposed), "Its version was superseded.")

    def rolled_out(self) -> bool:
        wanted = self.fleet.wanted_version
        return wanted.open and all(replica.template == wanted.template for replica in self.fleet.alive())

    def in_step(self) -> bool:
        return self.link.in_step

    def publish(self) -> None:
        fleet, section, settings = self.fleet, self.section, self.core.settings
        wanted = fleet.wanted_version
        ready = [replica for replica in fleet.replicas.values() if is_ready(replica)]
        previewed = wanted.gated and wanted.status.pending
        candidates = self._routes(replica for replica in ready if replica.template == wanted.template)
        balancer, tls = section.load_balancer, section.tls
        hopeless = fleet.removing or fleet.failed or not fleet.governing.open
        self.link.configure(
            BalancerConfig(
                revision="",
                routes=self._routes(replica for replica in ready if replica.exposed),
                preview_routes=candidates if previewed else None,
                policy=section.load_balancing_policy,
                stream_timeout_seconds=balancer.stream_timeout_seconds,
                max_body_bytes=None if balancer.max_body_mb is None else int(balancer.max_body_mb * MIB),
                auth_token=balancer.auth_token,
                tls_key_pem=tls.key_pem if tls else None,
                tls_cert_pem=tls.cert_pem if tls else None,
                hold_seconds=0 if hopeless and not previewed else settings.hold_seconds,
                hold_requests=settings.hold_requests,
            )
        )
        if not fleet.removing and (self.registered or not fleet.failed):
            self.link.keep_running(balancer.port)

    def drain_seconds(self) -> float:
        return self.section.load_balancer.drain_timeout_seconds

    def drained(self, replica: Replica) -> bool:
        return replica.ready_at is None or self.link.has_let_go(replica.id)

    def close(self) -> bool:
        return self.link.close()

    def sample(self, now: float, ready: int) -> Sample:
        return self.link.traffic.sample(now, self.fleet.target, ready)

    def _switch(self, version: Version, *, at_once: bool) -> None:
        version.open = True
        self.core.state.save_version(self.fleet, version)
        self.core.lifetimes.renew(self.fleet)
        self.core.reconciler.wake(self.fleet)
        if at_once:
            others = (replica for replica in self.fleet.alive() if replica.template != version.template)
            self._retire(others, f"Traffic moved to version {version.number}.")

    def _stage(self, version: Version, staged: list[Replica]) -> None:
        """Bring a version up beside the live one, as large as that is, with no traffic."""
        section = _section(version)
        size = max(min(self.fleet.target, section.max_replicas + section.num_overprovision), section.min_replicas, 1)
        steps = resize(self.members(staged), self.mix(version, 0 if self.fleet.asleep else size, staged))
        self._retire((self.fleet.replicas[each] for each in steps.retire), "The candidate needs fewer replicas.")
        self.core.launcher.add(self.fleet, version, steps.launch)
        if self.fleet.live is not None and any(replica.crowded_since is not None for replica in staged):
            self.fleet.waiting = (
                f"Version {version.number} waits for spare capacity beside the live one. "
                "A rolling update with service.update.max_unavailable needs none."
            )

    def _roll(self, version: Version, replicas: list[Replica], size: int) -> None:
        fleet, section = self.fleet, _section(version)
        new = [replica for replica in replicas if replica.template == version.template]
        others = [replica for replica in replicas if replica.template != version.template]
        self._retire((replica for replica in others if not replica.exposed), "Its version is no longer wanted.")
        for replica in others:
            if replica.fixed_port and replica.port == section.port and replica.ending is None:
                self.core.replicas.retire(
                    replica,
                    f"It holds port {section.port} on this machine, so it stops before version {version.number} "
                    "starts. Listen on $WARMFLEET_PORT to update without a gap.",
                )
        for replica in new:
            if is_ready(replica) and not replica.exposed:
                replica.exposed = True
                self.core.state.save_replica(replica)
        old = [replica for replica in others if replica.ending is None]
        leaving = [replica for replica in fleet.replicas.values() if replica.ending is not None]
        mix = self.mix(version, size, new)
        steps = roll(self.members(new), self.members(old), len(leaving), mix, size, section.update)
        for replica in [fleet.replicas[each] for each in steps.retire]:
            surplus = replica.template == version.template
            reason = f"The service needs only {size}." if surplus else f"Version {version.number} replaces it."
            self.core.replicas.retire(replica, reason)
        holder = next((replica for replica in leaving if replica.fixed_port and replica.port == section.port), None)
        if holder is not None and steps.launch.total:
            fleet.waiting = f"Replica {holder.id} is stopping first, as it holds port {section.port} on this machine."
        self.core.launcher.add(fleet, version, Mix() if holder else steps.launch)
        crowded = version.refusal or any(replica.crowded_since is not None for replica in new)
        if old and not steps.retire and (crowded or not (new or leaving or steps.launch.total)):
            fleet.waiting = (
                f"Version {version.number} waits for spare capacity. Raise service.update.max_unavailable to let it "
                f"stop an old replica first{'' if crowded else ', or max_surge to let it start one more'}."
            )

    def _retire(self, replicas: Iterable[Replica], reason: str) -> None:
        for replica in list(replicas):
            self.core.replicas.retire(replica, reason)

    def _weight_of(self, accelerator: Accelerator | None) -> float:
        if accelerator is None:
            return replica_weight(self.section, None, 0)
        return replica_weight(self.section, accelerator.name, accelerator.count)

    def _routes(self, replicas: Iterable[Replica]) -> tuple[Route, ...]:
        return tuple(
            Route(replica_id=replica.id, host=replica.address, port=port, weight=self.weight(replica))
            for replica in replicas
            if replica.address and (port := replica.granted_port or replica.port)
        )
