"""Launch, list and stop pods."""

import asyncio
import builtins
import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Collection, Mapping

from warmfleet.backends.base import (
    Backend,
    BackendContext,
    BackendError,
    BackendUnreachableError,
    Handle,
    Launch,
    Launched,
    NeverFitsError,
    Observation,
)
from warmfleet.backends.kubernetes import hardware, pod_status
from warmfleet.backends.kubernetes.api import KubernetesApi, Object, RefusedError
from warmfleet.backends.kubernetes.creation import create
from warmfleet.backends.kubernetes.credentials import Location, locate
from warmfleet.backends.kubernetes.disruption import DisruptionGuard
from warmfleet.backends.kubernetes.endpoints import KubernetesEndpoints
from warmfleet.backends.kubernetes.manifests import CONTROLLER_LABEL, Manifests, check_fields, wanted_namespace
from warmfleet.backends.kubernetes.scale_up import note_scale_ups
from warmfleet.backends.kubernetes.settings import KubernetesSettings
from warmfleet.backends.kubernetes.watch import LAG_SECONDS, PodWatch
from warmfleet.backends.reachability import check_controller_url
from warmfleet.backends.unfinished import UnfinishedRequests
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Resources, Spec

_REMOVAL_SECONDS = 120
_KUBELET_LAG_SECONDS = 5


class KubernetesBackend(Backend):
    """Runs each replica as one pod. A handle holds the pod's context and namespace and, once it exists, its uid."""

    name = "kubernetes"
    protects = True

    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._settings = context.settings.section("kubernetes", KubernetesSettings)
        self._manifests = Manifests(context, self._settings)
        self._apis: dict[str, KubernetesApi] = {}
        self._watches: dict[Location, PodWatch] = {}
        self._creations = UnfinishedRequests()
        self._disruption = DisruptionGuard()
        self._default_location: Location | None = None
        self.endpoints = self._endpoints = KubernetesEndpoints(
            context, self._settings, self._api, self._default_locations
        )

    def check(self, spec: Spec, resources: Resources) -> builtins.list[str]:
        warnings = check_fields(spec, resources)
        try:
            location = self._locate(spec, resources)
        except BackendError as error:
            raise SpecError(f"resources.infra: {error}") from None
        self._endpoints.check()
        self._manifests.pod("check", "check", spec, resources, location)
        check_controller_url(self.context.controller_url, self.name, self._settings.allow_plain_http)
        return warnings

    async def launch(self, launch: Launch) -> Launched:
        resources = launch.choices[0]
        try:
            location = _location_in(launch.handle) or await asyncio.to_thread(self._locate, launch.spec, resources)
            build = functools.partial(
                self._manifests.pod, launch.name, launch.fleet_name, launch.spec, resources, location
            )
            manifest = await asyncio.to_thread(build)
        except SpecError as error:
            raise NeverFitsError(str(error)) from None
        watch = self._watch(location)
        # Before the handle is saved, so that a cluster which never let us in need not confirm a stop.
        await watch.require_current()
        if not launch.handle:
            await launch.save(dataclasses.asdict(location))
        try:
            pod = await self._creations.send(launch.name, self._create(watch, manifest, launch))
        except RefusedError as error:
            # A namespaced Role cannot read runtime classes, but the server refuses a pod that names a missing one.
            if "runtimeclass" not in error.message.lower():
                raise
            manifest = await asyncio.to_thread(build, nvidia_runtime=False)
            pod = await self._creations.send(launch.name, self._create(watch, manifest, launch))
        # Until the watch has seen it, `list` would leave it out, which means gone.
        await watch.require_seen(launch.name)
        return Launched(
            handle={**dataclasses.asdict(location), "uid": pod["metadata"]["uid"]},
            infra=f"kubernetes/{location.context}",
            cpus=resources.cpus.count if resources.cpus else None,
            memory_gib=hardware.memory_gib(resources),
        )

    async def list(self, known: Mapping[str, Handle], silent: Collection[str]) -> Mapping[str, Observation]:
        names_at: dict[Location, set[str]] = {location: set() for location in await self._locations()}
        for name, handle in known.items():
            if location := _location_in(handle):
                names_at.setdefault(location, set()).add(name)
        answers = await asyncio.gather(
            *(self._list_location(self._watch(location), names, silent) for location, names in names_at.items()),
            return_exceptions=True,
        )
        found: dict[str, Observation] = {}
        for (location, names), answer in zip(names_at.items(), answers, strict=True):
            if not isinstance(answer, BaseException):
                found |= answer
            elif isinstance(answer, RefusedError) and not names and location != self._default_location:
                # A spec named a namespace that is closed to us.
                if closed := self._watches.pop(location, None):
                    await closed.close()
            elif isinstance(answer, BackendError) and any(isinstance(other, dict) for other in answers):
                # One cluster's outage must not hide the pods of the other clusters.
                found |= dict.fromkeys(names, Observation("unreachable", str(answer)))
            else:
                raise answer
        return found

    async def stop(self, name: str, handle: Handle, grace_seconds: float) -> None:
        await self._creations.settle(name)
        seen_at = (location for location, watch in self._watches.items() if name in watch.pods)
        if location := _location_in(handle) or next(seen_at, None):
            await self._remove(self._watch(location), name, handle.get("uid"), grace_seconds)
            return
        # A handle is saved before a pod is made, so there should be no pod, and an outage need not hold this up.
        for location in await self._default_locations():
            watch = self._watch(location)
            with contextlib.suppress(BackendError):
                await watch.require_current()
            if name in watch.pods:
                await self._remove(watch, name, None, grace_seconds)

    async def protect(self, busy: Collection[str]) -> None:
        await self._disruption.update(self._watches.values(), busy, time.monotonic())

    async def close(self) -> None:
        await self._creations.abandon()
        await self._endpoints.close()
        for watch in self._watches.values():
            await watch.close()
        for api in self._apis.values():
            await api.close()
        self._watches.clear()

    def _locate(self, spec: Spec, resources: Resources) -> Location:
        return locate(resources.infra.region or self._settings.context, wanted_namespace(spec, self._settings))

    async def _default_locations(self) -> tuple[Location, ...]:
        """Return the location of a spec that names none, or nothing if the controller has no default cluster."""
        if self._default_location is None:
            with contextlib.suppress(BackendError):
                self._default_location = await asyncio.to_thread(self._locate, Spec(), Resources())
        return (self._default_location,) if self._default_location else ()

    async def _locations(self) -> set[Location]:
        return {*await self._default_locations(), *self._watches}

    def _api(self, context: str) -> KubernetesApi:
        return self._apis.setdefault(context, KubernetesApi(context))

    def _watch(self, location: Location) -> PodWatch:
        if location not in self._watches:
            api, selector = self._api(location.context), f"{CONTROLLER_LABEL}={self.context.controller_id}"
            self._watches[location] = PodWatch(api, location.namespace, selector, self._on_pod_change)
        return self._watches[location]

    def _on_pod_change(self, old: Object | None, new: Object | None) -> None:
        if old is None or new is None or self._observe(old) != self._observe(new):
            self.context.changed()

    def _observe(self, pod: Object, deleted: bool = False) -> Observation:
        return pod_status.observe(pod, time.time(), self._settings.start_error_seconds, deleted=deleted)

    def _is_ours(self, pod: Object) -> bool:
        return bool(pod["metadata"].get("labels", {}).get(CONTROLLER_LABEL) == self.context.controller_id)

    async def _create(self, watch: PodWatch, manifest: Object, launch: Launch) -> Object:
        # A full quota is reported before a name that is taken, so a pod that exists must not be asked for again.
        pod = await watch.api.find(f"{watch.root}/pods/{launch.name}") if launch.handle else None
        if pod is None:
            pod = await _post(watch, "pods", manifest) or await watch.api.call(
                "GET", f"{watch.root}/pods/{launch.name}"
            )
        if not self._is_ours(pod):
            raise BackendError(f"The pod {launch.name} exists and is not this controller's. Rename or remove it.")
        if pod.get("status", {}).get("phase", "Pending") == "Pending":
            await _post(watch, "secrets", self._manifests.secret(pod, launch.token))
        image = manifest["spec"]["containers"][0].get("image")
        launch.log(f"Pod {launch.name} of {image} is in the namespace {manifest['metadata']['namespace']}.\n")
        return pod

    async def _list_location(self, watch: PodWatch, known: set[str], silent: Collection[str]) -> dict[str, Observation]:
        await watch.require_current()
        pods = dict(watch.pods) if known.isdisjoint(silent) else (await watch.fetch())[0]
        found = {name: self._observe(watch.deleted[name].pod, True) for name in known & watch.deleted.keys()}
        for name, pod in pods.items():
            if name in known or not _is_only_a_record(pod):
                found[name] = self._observe(pod)
        found |= await note_scale_ups(watch, pods, found, self._settings.scale_up_seconds)
        # Why a volume will not mount, or a sandbox not start, is told only in events.
        unexplained = {
            pod["metadata"]["uid"]: name
            for name, pod in pods.items()
            if pod_status.is_being_created(pod) and found[name].reason is None
        }
        if unexplained:
            warnings = await _latest_warnings(watch)
            for uid in warnings.keys() & unexplained:
                name = unexplained[uid]
                found[name] = dataclasses.replace(found[name], reason=f"The pod has not started: {warnings[uid]}")
        return found

    async def _remove(self, watch: PodWatch, name: str, uid: str | None, grace_seconds: float) -> None:
        """Delete the pod if it is ours, and return once its containers have stopped."""
        path = f"{watch.root}/pods/{name}"
        pod = await watch.api.find(path)
        if pod is not None and not (self._is_ours(pod) or pod["metadata"]["uid"] == uid):
            return
        if pod is not None:
            # A grace of 0 would drop the pod's record without waiting for its node.
            grace = max(1, math.ceil(grace_seconds))
            body = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod["metadata"]["uid"]}}
            try:
                await watch.api.call("DELETE", path, body=body)
            except RefusedError as error:
                if error.reason != "NotFound":
                    raise
            await _wait_until_stopped(watch, name, grace)
        vanished = pod is None and uid is not None
        await _outwait_forced_deletion(watch, name, self.context.settings.stop_grace_seconds if vanished else None)


def _location_in(handle: Handle) -> Location | None:
    return Location(handle["context"], handle["namespace"]) if "context" in handle else None


def _is_only_a_record(pod: Object) -> bool:
    """Return whether the pod is stopped and deleted. Someone's finalizer may still keep it listed for long."""
    return pod_status.has_finished(pod) and "deletionTimestamp" in pod["metadata"]


async def _post(watch: PodWatch, kind: str, manifest: Object) -> Object | None:
    fix = "Correct the spec's resources, volumes or pod_config."
    return await create(watch.api, f"{watch.root}/{kind}", manifest, fix)


async def _latest_warnings(watch: PodWatch) -> dict[str, str]:
    """Return the message of each pod's latest warning event, by the pod's uid."""
    try:
        selectors = {"fieldSelector": "type=Warning,involvedObject.kind=Pod"}
        events, _ = await watch.api.list(f"{watch.root}/events", selectors)
    except BackendError:
        return {}
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    return {
        event["involvedObject"].get("uid"): event.get("message", "")
        for event in events
        # These two warnings are out of date: the pod has a node, and its token follows it by a moment.
        if event.get("reason") != "FailedScheduling" and '"warmfleet-token"' not in event.get("message", "")
    }


async def _wait_until_stopped(watch: PodWatch, name: str, grace: int) -> None:
    """Wait until a deleted pod has finished or is gone. Raise if its node is lost, or never confirms the end."""

    def settled() -> bool:
        pod = watch.pods.get(name)
        if pod is None:
            return name in watch.deleted
        return (_is_only_a_record(pod) and "finalizers" in pod["metadata"]) or pod_status.node_is_lost(pod)

    deadline = time.monotonic() + grace + _REMOVAL_SECONDS
    while True:
        # The watch only says when to look; the server's own answer decides.
        was_settled = await watch.until(settled, _KUBELET_LAG_SECONDS)
        pod = await watch.api.find(f"{watch.root}/pods/{name}")
        if pod is None or pod_status.has_finished(pod):
            return
        if pod_status.node_is_lost(pod):
            raise BackendError(pod_status.lost_node_reason(pod))
        if time.monotonic() > deadline:
            node = pod["spec"].get("nodeName")
            raise BackendError(f"The node {node} has not confirmed the end of the pod {name}. Check its kubelet.")
        if was_settled:
            await asyncio.sleep(1)


async def _outwait_forced_deletion(watch: PodWatch, name: str, unseen_grace: float | None) -> None:
    """Wait until the containers of a pod whose record is gone must have stopped.

    After `kubectl delete --force` the record is gone while the kubelet is still stopping the containers. Pass
    `unseen_grace` for a pod that once existed and was already gone. It is the grace to assume if the watch never saw
    that pod.
    """
    if not await watch.until(lambda: name not in watch.pods or _is_only_a_record(watch.pods[name]), LAG_SECONDS):
        raise BackendUnreachableError("The Kubernetes API server is slow to report deleted pods.")
    killed_at = None
    if deleted := watch.deleted.get(name):
        if deleted.pod["spec"].get("nodeName") and not pod_status.has_finished(deleted.pod):
            killed_at = deleted.at + deleted.pod["spec"].get("terminationGracePeriodSeconds", 30)
    elif unseen_grace is not None and name not in watch.pods:
        # The pod went before this controller first looked, perhaps by force and only a moment before.
        killed_at = (watch.first_listed_at or time.monotonic()) + unseen_grace
    if killed_at is not None:
        await asyncio.sleep(killed_at + _KUBELET_LAG_SECONDS - time.monotonic())
    watch.deleted.pop(name, None)
