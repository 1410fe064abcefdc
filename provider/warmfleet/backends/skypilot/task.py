"""Build the SkyPilot task of a replica: the spec's hardware and storage, with our agent as its only job."""

import ast
import contextlib
from collections.abc import Sequence
from typing import Any

from warmfleet.backends import bootstrap
from warmfleet.backends.base import BackendContext, Launch
from warmfleet.backends.skypilot.settings import SkyPilotSettings
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Accelerator, Bucket, Infra, Resources, Spec

Object = dict[str, Any]

# The agent is the cluster's job, so the cluster removes itself once the agent has exited, with no help from us.
_AUTODOWN = {"idle_minutes": 1, "down": True, "wait_for": "jobs"}
# SkyPilot needs these before there is an agent, to pull a private image.
_REGISTRY_LOGIN = (
    "SKYPILOT_DOCKER_USERNAME",
    "SKYPILOT_DOCKER_PASSWORD",
    "SKYPILOT_DOCKER_SERVER",
    "SKYPILOT_RUNPOD_DOCKER_USERNAME",
)


def check_fields(spec: Spec, resources: Resources) -> list[str]:
    """Raise `SpecError` for a field that SkyPilot cannot honour, and return a warning for each that has no effect."""
    for destination, mount in spec.file_mounts.items():
        if isinstance(mount, Bucket) and isinstance(mount.storage, dict):
            source = mount.storage.get("source")
            if source is not None and not (isinstance(source, str) and "://" in source):
                raise SpecError(
                    f"file_mounts.{destination}.source is a local path, which the SkyPilot server cannot see. "
                    f"Write `{destination}: PATH` to send it through the controller, or upload it to the bucket first."
                )
    if "active_workspace" in spec.config:
        raise SpecError("config.active_workspace: a controller works in one workspace. Set skypilot.workspace instead.")
    if "autostop" in resources.hardware:
        return ["resources.autostop has no effect: a cluster goes with its replica. Use idle_timeout or max_lifetime."]
    return []


def build(launch: Launch, context: BackendContext, settings: SkyPilotSettings) -> Object:
    spec = launch.spec
    given = {**spec.envs, **spec.secrets}
    folder = f"~/.warmfleet-{launch.name}"
    task = {
        "name": launch.name,
        "resources": _resources(launch, settings),
        "file_mounts": {path: mount.storage for path, mount in spec.file_mounts.items() if isinstance(mount, Bucket)},
        "volumes": spec.volumes,
        "config": spec.config,
        "envs": bootstrap.variables(context, folder),
        "secrets": {
            "WARMFLEET_AGENT_TOKEN": launch.token,
            **{name: given[name] for name in _REGISTRY_LOGIN if name in given},
        },
        # A launch whose answer was lost is sent again, and must not start a second agent.
        "run": f"mkdir -m 700 {folder} || exit 0\n{bootstrap.script()}",
    }
    return {key: value for key, value in task.items() if value}


def chosen_infra(cluster: Object, choices: Sequence[Resources]) -> str | None:
    """Return the cluster's `cloud/region`, with the zone if the spec leaves only one zone possible."""
    if not cluster.get("cloud"):
        return None
    found = Infra(cloud=cluster["cloud"].lower(), region=cluster.get("region"))
    zones = {
        choice.infra.zone
        for choice in choices
        if choice.infra.cloud in (None, found.cloud) and choice.infra.region in (None, found.region)
    }
    return str(found.model_copy(update={"zone": zones.pop() if len(zones) == 1 else None}))


def chosen_accelerator(cluster: Object, choices: Sequence[Resources]) -> Accelerator | None:
    """Return the cluster's accelerator, in the spec's spelling. The server gives it as the text of a Python dict."""
    with contextlib.suppress(ValueError, SyntaxError, AttributeError, TypeError):
        for name, count in ast.literal_eval(cluster.get("accelerators") or "{}").items():
            spelt = (choice.accelerator.name for choice in choices if choice.accelerator)
            return Accelerator(name=next((ours for ours in spelt if ours.lower() == name.lower()), name), count=count)
    return None


def _resources(launch: Launch, settings: SkyPilotSettings) -> Object:
    spec = launch.spec
    alternatives = [_alternative(choice, spec, settings) for choice in launch.choices]
    if len(alternatives) == 1:
        return {**alternatives[0], "autostop": _AUTODOWN}
    # Left to itself SkyPilot takes the cheapest, which is right unless the spec or the controller has a preference.
    written = [choice.model_copy(update={"use_spot": launch.choices[0].use_spot}) for choice in spec.resources]
    ordered = spec.resources_ordered or list(launch.choices) != [each for each in written if each in launch.choices]
    return {"ordered" if ordered else "any_of": alternatives, "autostop": _AUTODOWN}


def _alternative(resources: Resources, spec: Spec, settings: SkyPilotSettings) -> Object:
    fields: Object = {key: value for key, value in resources.hardware.items() if key != "autostop"}
    # SkyPilot has folded this into `disk_size`, and drops it in silence.
    if "ephemeral_storage" in fields:
        fields["disk_size"] = fields.get("disk_size") or fields["ephemeral_storage"]
        del fields["ephemeral_storage"]
    if resources.infra != Infra():
        fields["infra"] = str(resources.infra)
    if cpus := resources.cpus:
        fields["cpus"] = _amount(cpus.count) + ("+" if cpus.at_least else "")
    if memory := resources.memory:
        fields["memory"] = _amount(memory.gib) + ("x" if memory.per_cpu else "+" if memory.at_least else "")
    if resources.accelerator:
        fields["accelerators"] = str(resources.accelerator)
    if resources.image_id:
        fields["image_id"] = resources.image_id
    if settings.open_ports and (ports := _ports(resources, spec)):
        fields["ports"] = ports
    return {**fields, "use_spot": resources.use_spot}


def _ports(resources: Resources, spec: Spec) -> list[str]:
    ranges = list(resources.ports)
    if spec.service and not any(first <= spec.service.port <= last for first, last in ranges):
        ranges.append((spec.service.port, spec.service.port))
    return [str(first) if first == last else f"{first}-{last}" for first, last in ranges]


def _amount(number: float) -> str:
    return f"{number:f}".rstrip("0").rstrip(".")
