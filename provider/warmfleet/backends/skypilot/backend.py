"""Launch, list and remove SkyPilot clusters."""

import asyncio
import builtins
import contextlib
import json
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

import tenacity

from warmfleet.backends import bootstrap
from warmfleet.backends.base import (
    Backend,
    BackendContext,
    BackendError,
    BackendUnreachableError,
    Handle,
    Launch,
    Launched,
    NeverFitsError,
    NoCapacityError,
    Observation,
)
from warmfleet.backends.reachability import check_controller_url
from warmfleet.backends.skypilot import task
from warmfleet.backends.skypilot.api import (
    ACTIVE,
    Object,
    RequestFailedError,
    RequestLostError,
    SkyPilotApi,
    in_workspace,
)
from warmfleet.backends.skypilot.settings import SkyPilotSettings
from warmfleet.backends.unfinished import UnfinishedRequests
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Resources, Spec

_ENDPOINT_SECONDS = 600
_ENDPOINT_POLL_SECONDS = 3
_DOWN_SECONDS = 900
_FLUSH_SECONDS = 300
_JOB_CHECK_SECONDS = 90
_LAST_OUTPUT_SECONDS = 5
_LIVE_JOB = ("INIT", "PENDING", "SETTING_UP", "RUNNING")
# SkyPilot raises one exception for both "full" and "impossible". Its optimizer says "impossible" in these words.
_IMPOSSIBLE = ("does not contain any instances", "not enabled")
_BAD_REQUESTS = (
    "ValueError",
    "InvalidSkyPilotConfigError",
    "InvalidClusterNameError",
    "NotSupportedError",
    "NoCloudAccessError",
    "ResourcesMismatchError",
    "StorageSpecError",
    "StorageSourceError",
    "StorageNameError",
    "StorageModeError",
    "UserRequestRejectedByPolicy",
    "VolumeNotFoundError",
    "VolumeTopologyConflictError",
)


class SkyPilotBackend(Backend):
    """Runs each replica as one cluster, whose only job is the agent.

    A handle holds the launch's `request_id` and, once that has succeeded, the `job_id` of the agent. It also holds
    the `workspace` that the launch named, since SkyPilot acts on a cluster only from within its workspace.
    """

    name = "skypilot"
    chooses = True

    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._settings = context.settings.section("skypilot", SkyPilotSettings)
        self._api = SkyPilotApi(self._settings, context.controller_id)
        self._prefix = f"wf-{context.controller_id}-"
        self._submissions = UnfinishedRequests()
        self._lines_logged: dict[str, int] = {}
        self._listed: set[str] = set()

    def check(self, spec: Spec, resources: Resources) -> builtins.list[str]:
        if self._settings.url is None:
            raise SpecError(
                f"resources.infra: {resources.infra.cloud or 'the default backend'} needs a SkyPilot API server. "
                "Set WARMFLEET_SKYPILOT_URL where the controller starts, or use `infra: local` or `infra: k8s`."
            )
        warnings = task.check_fields(spec, resources)
        check_controller_url(self.context.controller_url, self.name, self._settings.allow_plain_http)
        return warnings

    async def launch(self, launch: Launch) -> Launched:
        request_id = launch.handle.get("request_id")
        workspace = launch.handle.get("workspace") if launch.handle else self._settings.workspace
        if not request_id:
            request_id = await self._earlier_launch(launch.name) or await self._submit(launch, workspace)
            await launch.save({"request_id": request_id, "workspace": workspace})
        job_id = launch.handle.get("job_id") or await self._provision(launch, request_id, workspace)
        handle = {
            "request_id": request_id,
            "job_id": job_id,
            "spot": launch.choices[0].use_spot,
            "workspace": workspace,
        }
        await launch.save(handle)

        cluster = (await self._api.clusters([launch.name])).get(launch.name)
        if cluster is None:
            raise NoCapacityError("The cluster was taken away just after its launch.")
        host, port = None, None
        if launch.spec.service and self._settings.open_ports:
            host, port = await self._endpoint(launch.name, launch.spec.service.port, _workspace(handle, cluster))
        return Launched(
            handle=handle,
            infra=task.chosen_infra(cluster, launch.choices),
            accelerator=task.chosen_accelerator(cluster, launch.choices),
            host=host,
            port=port,
            hourly_cost=await self._hourly_cost(launch),
        )

    async def list(self, known: Mapping[str, Handle], silent: Collection[str]) -> Mapping[str, Observation]:
        try:
            clusters = await self._api.clusters([f"{self._prefix}*"])
        except BackendError as error:
            raise BackendUnreachableError(str(error)) from None
        clusters = {name: cluster for name, cluster in clusters.items() if name.startswith(self._prefix)}
        self._listed = set(clusters)
        found = {name: _observe(cluster, known.get(name, {})) for name, cluster in clusters.items()}
        # The server's record says UP long after a machine has gone.
        if in_doubt := {name: known[name] for name in silent if name in found and "job_id" in known.get(name, {})}:
            found |= await self._check_afresh(in_doubt)
        return found

    async def stop(self, name: str, handle: Handle, grace_seconds: float) -> None:
        if not name.startswith(self._prefix):
            return
        await self._submissions.settle(name)
        self._lines_logged.pop(name, None)
        try:
            await self._cancel_launches(name)
            await self._remove(name, handle)
        except BackendError:
            # A handle is saved before a launch is sent. A server that never let us in need not confirm a stop.
            if handle or name in self._listed:
                raise
        if "job_id" in handle:
            # SkyPilot forgets a cluster once its removal is ordered, while the jobs of a dead agent may still run.
            await asyncio.sleep(self._settings.shutdown_seconds)

    async def close(self) -> None:
        await self._submissions.abandon()
        await self._api.close()

    async def _earlier_launch(self, name: str) -> str | None:
        """Return the id of a launch that an earlier call sent, but did not live to save."""
        await self._submissions.settle(name)
        launches = await self._api.launches(name)
        return next((request_id for request_id, status in launches.items() if status in (*ACTIVE, "SUCCEEDED")), None)

    async def _submit(self, launch: Launch, workspace: str | None) -> str:
        self._lines_logged.pop(launch.name, None)
        # JSON is YAML, except that YAML does not join the two escapes of a character beyond U+FFFF.
        text = json.dumps(task.build(launch, self.context, self._settings), ensure_ascii=False)
        await launch.save({"request_id": None, "workspace": workspace})
        body = {"task": text, "cluster_name": launch.name, **in_workspace(workspace)}
        return await self._submissions.send(launch.name, self._api.submit("/launch", body))

    async def _provision(self, launch: Launch, request_id: str, workspace: str | None) -> int:
        """Wait for the launch while copying its output to the replica's log, and return the agent's job id."""
        copying = asyncio.create_task(self._copy_output(launch, request_id))
        try:
            outcome = await self._api.result(request_id)
            await asyncio.wait([copying], timeout=_LAST_OUTPUT_SECONDS)
            return int(outcome["job_id"])
        except RequestFailedError as error:
            await asyncio.wait([copying], timeout=_LAST_OUTPUT_SECONDS)
            raise _launch_failure(error) from None
        except RequestLostError:
            await launch.save({"request_id": None, "workspace": workspace})
            raise
        finally:
            copying.cancel()

    async def _copy_output(self, launch: Launch, request_id: str) -> None:
        """Copy the launch's output. The stream always begins at its start, so lines already copied are skipped."""
        number = 0
        with contextlib.suppress(BackendError):
            async for line in self._api.output(request_id):
                if (number := number + 1) > self._lines_logged.get(launch.name, 0):
                    self._lines_logged[launch.name] = number
                    launch.log(line + "\n")

    async def _hourly_cost(self, launch: Launch) -> float | None:
        try:
            return await self._api.hourly_cost(launch.name)
        except BackendError as error:
            # A machine that runs is not given up for want of its price.
            launch.log(f"SkyPilot has not told this cluster's price. {error}\n")
            return None

    async def _endpoint(self, name: str, port: int, workspace: str | None) -> tuple[str, int]:
        """Return the host and port at which SkyPilot exposes a port of the cluster."""
        # A cloud's load balancer takes a while to get its address.
        until_listed = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(lambda endpoints: not endpoints.get(str(port))),
            wait=tenacity.wait_fixed(_ENDPOINT_POLL_SECONDS),
            stop=tenacity.stop_after_delay(_ENDPOINT_SECONDS),
        )
        body = {"cluster": name, "port": port, **in_workspace(workspace)}
        try:
            endpoints: Object = await until_listed(self._api.call, "/endpoints", body)
        except tenacity.RetryError:
            raise BackendError(
                f"SkyPilot has not opened port {port}. `sky status --endpoints {name}` says why."
            ) from None
        address: str = endpoints[str(port)]
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.path.strip("/") or not parts.hostname:
            raise NeverFitsError(
                f"SkyPilot exposes port {port} under a path, at {address}, and the balancer needs a host and port. "
                "Set its kubernetes.ports to podip or loadbalancer, or use `infra: k8s`."
            )
        return parts.hostname, parts.port or port

    async def _check_afresh(self, handles: Mapping[str, Handle]) -> dict[str, Observation]:
        try:
            clusters = await self._api.clusters(sorted(handles), refresh=True)
        except BackendError as error:
            return dict.fromkeys(handles, Observation("unreachable", str(error)))
        observations = await asyncio.gather(
            *(self._check_agent(name, handle, clusters.get(name)) for name, handle in handles.items())
        )
        return dict(zip(handles, observations, strict=True))

    async def _check_agent(self, name: str, handle: Handle, cluster: Object | None) -> Observation:
        spot = bool(handle.get("spot"))
        if cluster is None:
            return Observation("ended", "The cloud no longer has the cluster.", preempted=spot)
        observation = _observe(cluster, handle)
        if spot and observation.state == "unreachable":
            # A machine that is being taken back is unhealthy for minutes before it is gone.
            return Observation("ended", observation.reason, preempted=True)
        if observation.state != "running":
            return observation
        workspace = _workspace(handle, cluster)
        try:
            body = {"cluster_name": name, "job_ids": [handle["job_id"]], **in_workspace(workspace)}
            status = (await self._api.call("/job_status", body, _JOB_CHECK_SECONDS)).get(str(handle["job_id"]))
        except BackendError as error:
            return Observation("unreachable", f"The cluster {name} does not answer. {error}")
        if status is None or status in _LIVE_JOB:
            return observation
        output = ""
        with contextlib.suppress(BackendError):
            output = await self._api.job_output(name, handle["job_id"], workspace)
        reason = bootstrap.failure_reason(output) or f"The agent has exited; SkyPilot shows its job as {status}."
        # The agent exits cleanly when its machine is told to shut down.
        return Observation("ended", reason, preempted=spot and status == "SUCCEEDED", log_tail=output)

    async def _cancel_launches(self, name: str) -> None:
        """Cancel the cluster's launches. `down` would miss a launch that is still queued, as it has no cluster yet."""
        for _ in range(3):
            active = [request for request, status in (await self._api.launches(name)).items() if status in ACTIVE]
            if not active:
                return
            await self._api.call("/api/cancel", {"request_ids": active})
        raise BackendError(f"SkyPilot does not cancel the launch of {name}. `sky api status` shows it.")

    async def _remove(self, name: str, handle: Handle) -> None:
        clusters = {} if handle.get("workspace") else await self._api.clusters([name])
        # A launch that is being cancelled may still record its cluster, so only an empty answer ends this.
        for _ in range(3):
            await self._down(name, "job_id" in handle, _workspace(handle, clusters.get(name, {})))
            if not (clusters := await self._api.clusters([name])):
                return
        raise BackendError(f"SkyPilot still lists the cluster {name}. Try `sky down {name}`.")

    async def _down(self, name: str, graceful: bool, workspace: str | None) -> None:
        # A graceful removal first flushes cached mounts, and ends the agent and its jobs sooner than the cloud would.
        body = {"cluster_name": name, "graceful": graceful, "graceful_timeout": _FLUSH_SECONDS}
        try:
            await self._api.call("/down", body | in_workspace(workspace), _DOWN_SECONDS)
        except RequestFailedError as error:
            if error.kind != "ClusterDoesNotExist":
                raise BackendError(f"SkyPilot could not remove the cluster {name}: {error.message}") from None


def _workspace(handle: Handle, cluster: Object) -> str | None:
    """Return a cluster's workspace. Only SkyPilot's record has it for an orphan, or if the handle names none."""
    # A server that gives `workspace_name` has an id in `workspace`.
    return handle.get("workspace") or cluster.get("workspace_name") or cluster.get("workspace")


def _observe(cluster: Object, handle: Handle) -> Observation:
    status = cluster["status"]
    if status == "STOPPED":
        return Observation("ended", "The cluster was stopped.", preempted=bool(handle.get("spot")))
    if status == "AUTOSTOPPING":
        return Observation("ended", "The agent has exited, and the cluster is removing itself.")
    if status == "UP":
        return Observation("running")
    detail = cluster.get("init_status_reason")
    if "job_id" in handle:
        return Observation("unreachable", f"SkyPilot finds the cluster unhealthy{f': {detail}' if detail else '.'}")
    return Observation("starting", detail)


def _launch_failure(error: RequestFailedError) -> BackendError:
    if error.kind == "ResourcesUnavailableError":
        impossible = "Failed to provision" not in error.message and any(words in error.message for words in _IMPOSSIBLE)
        return (NeverFitsError if impossible else NoCapacityError)(str(error))
    return (NeverFitsError if error.kind in _BAD_REQUESTS else BackendError)(str(error))
