"""Merging a caller's overrides into a spec's tree."""

from typing import Any

from warmfleet.spec.tree import Tree

Place = tuple[str, ...]

_INFRA_PARTS = ("cloud", "region", "zone")
# Two spellings of one thing: an override in either takes the place of the other.
_RIVALS: dict[Place, tuple[str, ...]] = {
    ("resources", "accelerators"): ("gpus",),
    ("resources", "gpus"): ("accelerators",),
    ("resources", "infra"): _INFRA_PARTS,
    ("resources", "any_of"): ("ordered",),
    ("resources", "ordered"): ("any_of",),
    ("service", "replicas"): ("replica_policy",),
    ("pool", "workers"): ("min_workers",),
    ("pool", "min_workers"): ("workers",),
}
# A lone value here is short for a map with this one key.
_SHORT_FOR: dict[Place, str] = {("service", "readiness_probe"): "path", ("resources", "job_recovery"): "strategy"}
# These maps are sets of alternatives, to which an override must not merely add.
_REPLACED_WHOLE = {("resources", "accelerators"), ("resources", "gpus")}
_NULL_MEANS_REQUIRED = {("envs",), ("secrets",)}
_KINDS = {("service",), ("pool",)}


def merge(base: Tree, overrides: Tree, place: Place = ()) -> Tree:
    """Maps merge key by key, anything else replaces, and null removes. Neither argument changes."""
    merged = dict(base)
    if place == ("service",) and overrides.get("replica_policy") and merged.get("replicas") is not None:
        policy = {"min_replicas": merged.pop("replicas")}
        merged.setdefault("replica_policy", policy)
    if place == ("resources",) and overrides.keys() & _INFRA_PARTS and isinstance(merged.get("infra"), str):
        merged |= _in_parts(merged.pop("infra"))
    for key, value in overrides.items():
        for rival in _RIVALS.get((*place, key), ()) if value is not None else ():
            merged.pop(rival, None)
    for key, value in overrides.items():
        here = (*place, key)
        old = merged.get(key)
        if here in _SHORT_FOR and old is not None and value is not None:
            old, value = _in_full(old, here), _in_full(value, here)
        if isinstance(old, dict) and isinstance(value, dict) and here not in _REPLACED_WHOLE:
            merged[key] = merge(old, value, here)
            continue
        # The file's key goes too, or an error in the new value would point to the old one's line.
        merged.pop(key, None)
        # A null that removes nothing stays, to be refused if its key is unknown.
        if value is not None or place in _NULL_MEANS_REQUIRED or (key not in base and here not in _KINDS):
            merged[key] = value
    return merged


def _in_parts(infra: str) -> Tree:
    has_context = infra.lower().startswith(("k8s/", "kubernetes/"))
    return dict(zip(_INFRA_PARTS, infra.split("/", 1 if has_context else 2), strict=False))


def _in_full(value: Any, place: Place) -> Any:
    return value if isinstance(value, dict) else {_SHORT_FOR[place]: value}
