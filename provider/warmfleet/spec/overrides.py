"""Merges the caller's overrides into a spec's tree, before the tree is read."""

from typing import Any

from warmfleet.model.spec import Infra, InYaml, JobRecovery, ReadinessProbe
from warmfleet.spec.sections.schema import keys_of
from warmfleet.spec.yaml.tree import Tree

Place = tuple[str, ...]  # the keys that lead from the top of a spec to a value

_INFRA_PARTS = tuple(keys_of(Infra))
# The keys that say the same thing as a given key. Overriding the given key removes them.
_OTHER_SPELLINGS: dict[Place, tuple[str, ...]] = {
    ("resources", "accelerators"): ("gpus",),
    ("resources", "gpus"): ("accelerators",),
    ("resources", "infra"): _INFRA_PARTS,
    ("resources", "any_of"): ("ordered",),
    ("resources", "ordered"): ("any_of",),
    ("service", "replicas"): ("replica_policy",),
    ("pool", "workers"): ("min_workers",),
    ("pool", "min_workers"): ("workers",),
}
# A lone value in these places is short for a map with the given key.
_SHORT_FOR: dict[Place, list[str]] = {
    ("service", "readiness_probe"): keys_of(ReadinessProbe, InYaml.SHORTHAND),
    ("resources", "job_recovery"): keys_of(JobRecovery, InYaml.SHORTHAND),
}
# These maps are sets of alternatives, so an override replaces the set instead of adding to it.
_REPLACED_WHOLE = {("resources", "accelerators"), ("resources", "gpus")}
_NULL_MEANS_REQUIRED = {("envs",), ("secrets",)}
_KINDS = {("service",), ("pool",)}


def merge(base: Tree, overrides: Tree, place: Place = ()) -> Tree:
    """Return `base` with `overrides` merged in. Neither argument changes.

    Maps merge key by key, any other value replaces the old value, and null removes the key.
    """
    merged = dict(base)
    if place == ("service",) and overrides.get("replica_policy") and merged.get("replicas") is not None:
        policy = {"min_replicas": merged.pop("replicas")}
        merged.setdefault("replica_policy", policy)
    if place == ("resources",) and overrides.keys() & _INFRA_PARTS and isinstance(merged.get("infra"), str):
        merged |= _split_infra(merged.pop("infra"))
    for key, value in overrides.items():
        for other in _OTHER_SPELLINGS.get((*place, key), ()) if value is not None else ():
            merged.pop(other, None)
    for key, value in overrides.items():
        here = (*place, key)
        old = merged.get(key)
        if here in _SHORT_FOR and old is not None and value is not None:
            old, value = _expand_shorthand(old, here), _expand_shorthand(value, here)
        if isinstance(old, dict) and isinstance(value, dict) and here not in _REPLACED_WHOLE:
            merged[key] = merge(old, value, here)
            continue
        # Remove the file's key as well, or an error in the new value would point to the old value's line.
        merged.pop(key, None)
        # A null that removes nothing is kept, so that a misspelt key is still refused.
        if value is not None or place in _NULL_MEANS_REQUIRED or (key not in base and here not in _KINDS):
            merged[key] = value
    return merged


def _split_infra(infra: str) -> Tree:
    """Rewrite `infra` as `cloud`, `region` and `zone`, so that an override can replace just one of them."""
    has_context = infra.lower().startswith(("k8s/", "kubernetes/"))
    return dict(zip(_INFRA_PARTS, infra.split("/", 1 if has_context else 2), strict=False))


def _expand_shorthand(value: Any, place: Place) -> Any:
    return value if isinstance(value, dict) else dict.fromkeys(_SHORT_FOR[place], value)
