"""A fleet as a service: it is sized by its traffic, which its balancers hand to its replicas."""

from collections.abc import Iterable
from dataclasses import dataclass

from warmfleet.controller.fleets.balancer_pods import BalancerPods
from warmfleet.controller.fleets.balancers import Balancers
from warmfleet.controller.fleets.role import Role
from warmfleet.controller.state.entities import Fleet, Replica, Version
from warmfleet.controller.state.memory import State
from warmfleet.model.balancer_protocol import BalancerConfig, PortAccess, Route
from warmfleet.model.limits import MIB
from warmfleet.model.spec import ServiceSection
from warmfleet.policy.actions import Action
from warmfleet.policy.autoscaling import load_window, replica_weight
from warmfleet.policy.service_plan import plan_service
from warmfleet.policy.sizing import Activity, plan_service_size
from warmfleet.policy.snapshot import FleetSnapshot
from warmfleet.settings import Settings
from warmfleet.store.sealing import Sealer


@dataclass(eq=False)
class ServiceRole(Role):
    _state: State
    _settings: Settings
    _sealer: Sealer
    _processes: Balancers
    _pods: BalancerPods

    def plan_size(self, fleet: Fleet, snapshot: FleetSnapshot, activity: Activity, now: float) -> list[Action]:
        load = fleet.balancer.traffic.load(now, load_window(_section(fleet)))
        return plan_service_size(snapshot, load, activity, now)

    def plan_replicas(self, fleet: Fleet, snapshot: FleetSnapshot, now: float) -> list[Action]:
        return plan_service(snapshot)

    def route_work(self, fleet: Fleet) -> None:
        self._configure(fleet, self._balancer_config(fleet))
        # A service that failed before it had a port, perhaps for want of one, gets no balancer.
        if not fleet.removing and (fleet.registered or not fleet.failed):
            self._keeper(fleet).keep_running(fleet, _section(fleet).load_balancer.port)

    def close(self, fleet: Fleet) -> bool:
        return self._keeper(fleet).close(fleet)

    def _keeper(self, fleet: Fleet) -> Balancers | BalancerPods:
        return self._pods if fleet.endpoint_place else self._processes

    def _configure(self, fleet: Fleet, config: BalancerConfig) -> None:
        """Make this the configuration that the balancers are sent, if it differs from the present one."""
        link, revision = fleet.balancer, self._sealer.digest("balancer", config.model_dump_json())
        if link.config is None or revision != link.config.revision:
            link.config = config.model_copy(update={"revision": revision})
            self._state.feed.notify(link)

    def _balancer_config(self, fleet: Fleet) -> BalancerConfig:
        section, wanted = _section(fleet), fleet.wanted_version
        balancer, access, candidate_access = section.load_balancer, _access(fleet.governing), _access(wanted)
        ready = [replica for replica in fleet.replicas.values() if replica.ready]
        candidates = (replica for replica in ready if replica.template == wanted.template)
        # A request is held only while a replica may yet come for it.
        can_serve = fleet.governing.open and section.max_replicas > 0 and not (fleet.removing or fleet.failed)
        expects_replicas = wanted.previewed or can_serve
        return BalancerConfig(
            revision="",
            routes=_routes(section, (replica for replica in ready if replica.exposed)),
            preview_routes=_routes(section, candidates) if wanted.previewed else None,
            policy=section.load_balancing_policy,
            stream_timeout_seconds=balancer.stream_timeout_seconds,
            max_body_bytes=None if balancer.max_body_mb is None else int(balancer.max_body_mb * MIB),
            auth_token=access.auth_token,
            tls_key_pem=access.tls_key_pem,
            tls_cert_pem=access.tls_cert_pem,
            preview_access=candidate_access if wanted.previewed and candidate_access != access else None,
            hold_seconds=self._settings.hold_seconds if expects_replicas else 0,
            hold_requests=self._settings.hold_requests,
            trusted_proxies=self._settings.endpoint_trusted_proxies,
        )


def _section(fleet: Fleet) -> ServiceSection:
    section = fleet.governing.spec.service
    assert section is not None
    return section


def _access(version: Version) -> PortAccess:
    section = version.spec.service
    assert section is not None
    return PortAccess(
        auth_token=section.load_balancer.auth_token,
        tls_key_pem=section.tls.key_pem if section.tls else None,
        tls_cert_pem=section.tls.cert_pem if section.tls else None,
    )


def _routes(section: ServiceSection, replicas: Iterable[Replica]) -> tuple[Route, ...]:
    return tuple(
        Route(replica_id=each.id, host=each.address, port=port, weight=replica_weight(section, each.accelerator))
        for each in replicas
        if each.address and (port := each.granted_port or each.port)
    )
