"""Writes a loaded spec back as a tree in YAML's spelling, so that overrides can be merged in and all read again."""

from typing import Any

from pydantic import BaseModel

from warmfleet.model.spec import (
    Bucket,
    GitRepository,
    InYaml,
    LocalPath,
    PoolSection,
    Resources,
    ServiceSection,
    Spec,
    Tls,
)
from warmfleet.spec.sections.schema import keys_of
from warmfleet.spec.sections.variables import FILLED_SECTIONS, FilledText
from warmfleet.spec.yaml.tree import Tree

# The fields that YAML writes differently from JSON. Every other field is written back as pydantic dumps it.
_SPEC_NOTATIONS = {"requirements", "workdir", "file_mounts", "resources", "service", "pool"}
_RESOURCES_NOTATIONS = {"infra", "cpus", "memory", "ports"}
_PLAIN_SPEC_KEYS = set(keys_of(Spec)) - _SPEC_NOTATIONS
_PLAIN_RESOURCES_KEYS = set(keys_of(Resources)) - _RESOURCES_NOTATIONS
_SHARED_KEYS = set(keys_of(Spec, InYaml.UNDER_RESOURCES))
_PLAIN_SERVICE_KEYS = set(keys_of(ServiceSection)) - {"tls"}
_POOL_KEYS = {*keys_of(PoolSection), *keys_of(PoolSection, InYaml.UNDER_REPLICA_POLICY)}
_REPLICA_POLICY_KEYS = set(keys_of(ServiceSection, InYaml.UNDER_REPLICA_POLICY))


def spell(spec: Spec) -> Tree:
    """Return a tree that reads as `spec` again."""
    tree = _non_defaults(spec, _PLAIN_SPEC_KEYS)
    tree["requirements"] = spec.requirements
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
    return {key: _mark_filled(value, names) if key in FILLED_SECTIONS else value for key, value in tree.items()}


def _non_defaults(model: BaseModel, keys: set[str] | None = None) -> Tree:
    """Return the fields among `keys` that differ from their defaults."""
    return model.model_dump(mode="json", include=keys, exclude_defaults=True)


def _mark_filled(value: Any, names: set[str]) -> Any:
    """Mark the text in `value` so that the variables `names` are not filled in a second time."""
    if isinstance(value, dict):
        return {_mark_filled(key, names): _mark_filled(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_mark_filled(item, names) for item in value]
    if isinstance(value, LocalPath | Tls):
        return value.model_copy(update={key: _mark_filled(item, names) for key, item in value})
    if not (names and isinstance(value, str) and "$" in value):
        return value
    marked = FilledText(value)
    marked.names = names
    return marked


def _source(source: BaseModel | None) -> Any:
    """Write a source back. What YAML cannot spell in full (an upload, a path with its folder) stays a model."""
    if isinstance(source, GitRepository):
        return {"url": source.url, "ref": source.ref}
    return source.storage if isinstance(source, Bucket) else source


def _resources(spec: Spec) -> Tree:
    """Write `resources` back. What all alternatives share stands outside their list, where an override reaches it."""
    first, *_ = entries = [_alternative(alternative) for alternative in spec.resources]
    tree = {key: value for key, value in first.items() if all(entry.get(key) == value for entry in entries)}
    entries = [{key: value for key, value in entry.items() if key not in tree} for entry in entries]
    if len(entries) > 1 and all(entry.keys() == {"accelerators"} for entry in entries):
        names = [entry["accelerators"] for entry in entries]
        tree["accelerators"] = names if spec.resources_ordered else dict.fromkeys(names)
    elif len(entries) > 1 or spec.resources_ordered:
        tree["ordered" if spec.resources_ordered else "any_of"] = entries
    tree |= spec.model_dump(mode="json", include=_SHARED_KEYS)
    tree["job_recovery"] = _non_defaults(spec.job_recovery) or None  # a fleet would refuse even an empty map
    return tree


def _alternative(resources: Resources) -> Tree:
    cpus, memory, accelerator = resources.cpus, resources.memory, resources.accelerator
    tree = {
        **resources.infra.model_dump(),
        "cpus": cpus and f"{cpus.count}{'+' * cpus.at_least}",
        "memory": memory and f"{memory.gib}{'x' * memory.per_cpu}{'+' * memory.at_least}",
        "accelerators": accelerator and f"{accelerator.name}:{accelerator.count}",
        **resources.model_dump(mode="json", include=_PLAIN_RESOURCES_KEYS),
        "ports": [f"{first}-{last}" for first, last in resources.ports] or None,
        **resources.hardware,
    }
    return {key: value for key, value in tree.items() if value is not None}


def _service(service: ServiceSection) -> Tree:
    policy = _non_defaults(service, _REPLICA_POLICY_KEYS)
    if service.min_replicas == service.max_replicas:
        policy.pop("max_replicas", None)
    else:
        policy["max_replicas"] = service.max_replicas
    return _non_defaults(service, _PLAIN_SERVICE_KEYS) | {"replica_policy": policy, "tls": service.tls}


def _pool(pool: PoolSection) -> Tree:
    tree = _non_defaults(pool, _POOL_KEYS - {"min_replicas", "max_replicas"})
    if pool.min_replicas == pool.max_replicas:
        return tree | {"workers": pool.min_replicas}
    return tree | {"min_workers": pool.min_replicas, "max_workers": pool.max_replicas}
