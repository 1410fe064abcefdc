"""Run services' balancers as pods, behind a Kubernetes Service for each."""

import builtins
import contextlib
import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from warmfleet.backends.base import BackendContext, BackendError, BackendUnreachableError, NoCapacityError
from warmfleet.backends.endpoints import BalancerObservation, Endpoint, EndpointHost, EndpointObservation, Handle
from warmfleet.backends.kubernetes import pod_status
from warmfleet.backends.kubernetes.api import KubernetesApi, Object, RefusedError
from warmfleet.backends.kubernetes.balancer_manifests import (
    CONTROLLER_LABEL,
    FLEET_ID_LABEL,
    TEMPLATE_KEY,
    BalancerManifests,
)
from warmfleet.backends.kubernetes.creation import create
from warmfleet.backends.kubernetes.credentials import Location
from warmfleet.backends.kubernetes.settings import KubernetesSettings
from warmfleet.backends.kubernetes.watch import LAG_SECONDS, PodWatch
from warmfleet.model.errors import SpecError

_SERVICES_SECONDS = 30  # between two listings of the Services
_FIX = "Correct the setting kubernetes.balancer_pod_config."


@dataclass
class _Namespace:
    """What is known of the endpoints in one namespace."""

    watch: PodWatch
    opened: set[str] = field(default_factory=set)  # the ids of the fleets that have a Service
    listed_at: float = -math.inf  # on the monotonic clock


class KubernetesEndpoints(EndpointHost):
    """A handle holds the endpoint's context and namespace."""

    def __init__(
        self,
        context: BackendContext,
        settings: KubernetesSettings,
        api_of: Callable[[str], KubernetesApi],
        default_locations: Callable[[], Awaitable[tuple[Location, ...]]],
    ) -> None:
        self.size = settings.balancer_replicas
        self._settings = settings
        self._changed = context.changed
        self._selector = f"{CONTROLLER_LABEL}={context.controller_id}"
        self._manifests = BalancerManifests(context, settings)
        self._api_of = api_of
        self._default_locations = default_locations
        self._namespaces: dict[Location, _Namespace] = {}

    def check(self) -> None:
        """Raise `SpecError` if the settings cannot make a balancer's pod."""
        try:
            self._manifests.pod(Endpoint("check", "check", {}, "", 0, 0, 0), "check")
        except (AttributeError, KeyError, TypeError):
            raise SpecError("The setting kubernetes.balancer_pod_config does not have the shape of a pod.") from None

    async def place(self) -> Handle:
        for location in await self._default_locations():
            handle = dataclasses.asdict(location)
            # A Role that may not see Services could not even confirm that a failed service has left none.
            with contextlib.suppress(BackendUnreachableError):
                await self._refresh_services(self._namespace(handle))
            return handle
        raise BackendError("The balancers have no cluster to run in. Set kubernetes.context.")

    async def open(self, endpoint: Endpoint) -> str:
        namespace, name = self._namespace(endpoint.handle), self._manifests.name(endpoint.fleet_id)
        api, root = namespace.watch.api, namespace.watch.root
        # A full quota is reported before a name that is taken, so a Service that exists must not be asked for again.
        found = await api.find(f"{root}/services/{name}")
        service = found or await create(api, f"{root}/services", self._manifests.service(endpoint), _FIX)
        if service is None:
            raise BackendUnreachableError(f"An earlier request for the Service {name} has only now arrived.")
        # The Role cannot look for what the Service owns, so there a full quota must not hold up a new balancer.
        harmless = [NoCapacityError] if found and endpoint.opened_before else []
        with contextlib.suppress(*harmless):
            await create(api, f"{root}/secrets", self._manifests.secret(endpoint, service), _FIX)
        budgets = f"/apis/policy/v1/namespaces/{endpoint.handle['namespace']}/poddisruptionbudgets"
        if self.size > 1:
            with contextlib.suppress(*harmless):
                await create(api, budgets, self._manifests.budget(endpoint, service), _FIX)
        else:
            # The budget of a single pod would never let its node be drained.
            await _delete(api, f"{budgets}/{name}")
        namespace.opened.add(endpoint.fleet_id)
        return f"{name}.{endpoint.handle['namespace']}.svc"

    async def launch(self, endpoint: Endpoint, name: str) -> None:
        if not self._settings.balancer_image:
            raise BackendError("It has its balancers in pods, so it needs the setting kubernetes.balancer_image.")
        watch = self._namespace(endpoint.handle).watch
        await create(watch.api, f"{watch.root}/pods", self._manifests.pod(endpoint, name), _FIX)
        await watch.require_seen(name)

    async def list(self, known: Mapping[str, Handle]) -> Mapping[str, EndpointObservation]:
        locations = {Location(**handle) for handle in known.values()}
        if self.size:
            locations.update(await self._default_locations())
        found: dict[str, EndpointObservation] = {}
        for location in locations | self._namespaces.keys():
            handle = dataclasses.asdict(location)
            try:
                found |= await self._list_namespace(handle)
            except BackendError as error:
                unseen = EndpointObservation(handle, False, {}, str(error))
                found |= {fleet_id: unseen for fleet_id in known if known[fleet_id] == handle}
        return found

    async def stop(self, handle: Handle, name: str) -> None:
        watch = self._namespace(handle).watch
        await _delete(watch.api, f"{watch.root}/pods/{name}")

    async def remove(self, fleet_id: str, handle: Handle) -> None:
        namespace = self._namespace(handle)
        watch = namespace.watch
        await _delete(watch.api, f"{watch.root}/services/{self._manifests.name(fleet_id)}")
        namespace.opened.discard(fleet_id)
        names = [name for name, pod in (await watch.fetch())[0].items() if _fleet_id(pod) == fleet_id]
        for name in names:
            # A grace of 0 would drop the pod's record without waiting for its node.
            await _delete(watch.api, f"{watch.root}/pods/{name}", {"gracePeriodSeconds": 1})

        def left() -> builtins.list[str]:
            # With its Service gone, a balancer on a lost node can do no harm.
            pods = ((name, watch.pods[name]) for name in names if name in watch.pods)
            return [
                name for name, pod in pods if not (pod_status.node_is_lost(pod) or pod["metadata"].get("finalizers"))
            ]

        if not await watch.until(lambda: not left(), LAG_SECONDS):
            raise BackendError(f"The pod {left()[0]} is slow to end. Check the kubelet of its node.")

    async def close(self) -> None:
        """Drop the watches. The balancers keep running."""
        for namespace in self._namespaces.values():
            await namespace.watch.close()
        self._namespaces.clear()

    def _namespace(self, handle: Handle) -> _Namespace:
        if (location := Location(**handle)) not in self._namespaces:
            api = self._api_of(location.context)
            watch = PodWatch(api, location.namespace, self._selector, lambda *_: self._changed())
            self._namespaces[location] = _Namespace(watch)
        return self._namespaces[location]

    async def _refresh_services(self, namespace: _Namespace) -> None:
        if time.monotonic() > namespace.listed_at + _SERVICES_SECONDS:
            watch = namespace.watch
            services, _ = await watch.api.list(f"{watch.root}/services", {"labelSelector": self._selector})
            namespace.opened, namespace.listed_at = set(map(_fleet_id, services)), time.monotonic()

    async def _list_namespace(self, handle: Handle) -> dict[str, EndpointObservation]:
        namespace = self._namespace(handle)
        watch = namespace.watch
        await watch.require_current()
        await self._refresh_services(namespace)
        balancers: defaultdict[str, dict[str, BalancerObservation]] = defaultdict(dict)
        for name, pod in watch.pods.items():
            current = pod["metadata"].get("annotations", {}).get(TEMPLATE_KEY) == self._manifests.template
            balancers[_fleet_id(pod)][name] = pod_status.observe_balancer(pod, current=current)
        return {
            fleet_id: EndpointObservation(handle, fleet_id in namespace.opened, balancers[fleet_id])
            for fleet_id in namespace.opened | balancers.keys()
        }


def _fleet_id(found: Object) -> str:
    return str(found["metadata"]["labels"].get(FLEET_ID_LABEL))


async def _delete(api: KubernetesApi, path: str, options: Object | None = None) -> None:
    try:
        await api.call("DELETE", path, body=options)
    except RefusedError as error:
        if error.reason != "NotFound":
            raise
