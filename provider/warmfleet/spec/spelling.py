"""A loaded spec back in YAML's spelling, so that overrides can be merged into it and the result checked afresh."""

from typing import Any

from pydantic import BaseModel

from warmfleet.spec.fleets import REPLICA_POLICY_KEYS
from warmfleet.spec.models import Bucket, GitRepository, LocalPath, PoolSection, Resources, ServiceSection, Spec, Tls
from warmfleet.spec.tree import Tree
from warmfleet.spec.variables import FILLED_SECTIONS, Settled

_AS_THEY_ARE = {"name", "setup", "run", "envs", "secrets", "num_nodes", "volumes", "config", "timeout"}


def spell(spec: Spec) -> Tree:
    tree = spec.model_dump(include=_AS_THEY_ARE, exclude_defaults=True)
    tree["workdir"] = _source(spec.workdir)
    tree["file_mounts"] = {destination: _source(source) for destination, source in spec.file_mounts.items()}
    tree["resources"] = _resources(spec)
    if spec.service:
        tree["service"] = _service(spec.service)
        if any(each.ports != ((spec.service.port,) * 2,) for each in spec.resources):
            tree["service"]["ports"] = spec.service.port
    if spec.pool:
        tree["pool"] = _pool(spec.pool)
    names = {*spec.envs, *spec.secrets}
    return {key: _settled(value, names) if key in FILLED_SECTIONS else value for key, value in tree.items()}


def _settled(value: Any, names: set[str]) -> Any:
    if isinstance(value, dict):
        return {_settled(key, names): _settled(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_settled(item, names) for item in value]
    if isinstance(value, LocalPath | Tls):
        return value.model_copy(update={key: _settled(item, names) for key, item in value})
    if not (names and isinstance(value, str) and "$" in value):
        return value
    settled = Settled(value)
    settled.names = names
    return settled


def _source(source: BaseModel | None) -> Any:
    """Sources that YAML cannot spell in full (an upload, a path with its folder) stay models."""
    if isinstance(source, GitRepository):
        return {"url": source.url, "ref": source.ref}
    return source.storage if isinstance(source, Bucket) else source


def _resources(spec: Spec) -> Tree:
    """What all the alternatives share stands outside their list, where an override reaches it."""
    first, *_ = entries = [_alternative(alternative) for alternative in spec.resources]
    tree = {key: value for key, value in first.items() if all(entry.get(key) == value for entry in entries)}
    entries = [{key: value for key, value in entry.items() if key not in tree} for entry in entries]
    if len(entries) > 1 and all(entry.keys() == {"accelerators"} for entry in entries):
        names = [entry["accelerators"] for entry in entries]
        tree["accelerators"] = names if spec.resources_ordered else dict.fromkeys(names)
    elif len(entries) > 1 or spec.resources_ordered:
        tree["ordered" if spec.resources_ordered else "any_of"] = entries
    tree["priority"] = spec.priority
    tree["job_recovery"] = spec.job_recovery.model_dump(mode="json", exclude_defaults=True) or None
    return tree


def _alternative(resources: Resources) -> Tree:
    cpus, memory, accelerator = resources.cpus, resources.memory, resources.accelerator
    tree = {
        **resources.infra.model_dump(),
        "cpus": cpus and f"{cpus.count}{'+' * cpus.at_least}",
        "memory": memory and f"{memory.gib}{'x' * memory.per_cpu}{'+' * memory.at_least}",
        "accelerators": accelerator and f"{accelerator.name}:{accelerator.count}",
        "use_spot": resources.use_spot,
        "image_id": resources.image_id,
        "ports": [f"{first}-{last}" for first, last in resources.ports] or None,
        **resources.hardware,
    }
    return {key: value for key, value in tree.items() if value is not None}


def _service(service: ServiceSection) -> Tree:
    tree = service.model_dump(exclude={"port", "tls"}, exclude_defaults=True)
    policy = {key: tree.pop(key) for key in REPLICA_POLICY_KEYS if key in tree}
    if service.min_replicas == service.max_replicas:
        policy.pop("max_replicas", None)
    else:
        policy["max_replicas"] = service.max_replicas
    return tree | {"replica_policy": policy, "tls": service.tls}


def _pool(pool: PoolSection) -> Tree:
    tree = pool.model_dump(exclude={"min_replicas", "max_replicas"}, exclude_defaults=True)
    if pool.min_replicas == pool.max_replicas:
        return tree | {"workers": pool.min_replicas}
    return tree | {"min_workers": pool.min_replicas, "max_workers": pool.max_replicas}
