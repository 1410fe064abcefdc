"""The `service` and `pool` sections, and what each demands of the resources."""

import json
import re
from typing import Any

from pydantic import JsonValue

from warmfleet.model.errors import SpecError
from warmfleet.model.limits import MAX_REPLICAS
from warmfleet.spec.fields import Field, Reader
from warmfleet.spec.models import LoadBalancer, PoolSection, ReadinessProbe, ServiceSection, Tls, UpdatePolicy
from warmfleet.spec.quantities import read_delay, read_duration, read_ports
from warmfleet.spec.resources import ResourceSection
from warmfleet.spec.sources import read_local_path
from warmfleet.spec.tree import tree_from_python

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_SPOT_FIELDS = ("base_ondemand_fallback_replicas", "dynamic_ondemand_fallback", "spot_placer")


def read_pool(field: Field, resources: ResourceSection) -> PoolSection:
    fields = field.section(_POOL, _NOT_IN_POOL)
    values = {key: _POOL[key](entry) for key, entry in fields.items()}
    workers = values.pop("workers", None)
    least = values.pop("min_workers", 1 if workers is None else workers)
    most = values.pop("max_workers", max(least, workers or 0))
    _check_range(least, most, fields.get("min_workers") or fields.get("workers"), fields.get("max_workers"))
    if workers is not None and "min_workers" in fields:
        _check_range(least, workers, fields["min_workers"], fields["workers"])
        _check_range(workers, most, fields["workers"], fields.get("max_workers"))
        if least < workers and "max_workers" in fields:
            fields["workers"].warn("has no effect beside `min_workers` and `max_workers`.")
    _check_pool_resources(resources)
    return PoolSection(min_replicas=least, max_replicas=most, **values)


def _check_pool_resources(resources: ResourceSection) -> None:
    for choice in resources.choices:
        if choice.values.get("ports"):
            choice.fields["ports"].refuse("a pool takes no traffic, so it has no ports. Remove them, or use `service`.")
    if resources.ordered_field:
        resources.ordered_field.refuse("a pool's resources cannot be ordered. Use `any_of`.")
    if len({each.accelerator.name.lower() for each in resources.alternatives if each.accelerator}) > 1:
        resources.given("accelerators")[-1].refuse(
            "a pool cannot have more than one accelerator type. Keep one, or make a pool for each."
        )


def read_service(field: Field, resources: ResourceSection) -> ServiceSection:
    fields = field.section({*_SERVICE, "replicas", "replica_policy", "ports"}, _NOT_IN_SERVICE)
    values = {key: _SERVICE[key](entry) for key, entry in fields.items() if key in _SERVICE}
    if "replica_policy" in fields:
        if "replicas" in fields:
            fields["replicas"].refuse("cannot stand beside `replica_policy`. Use `replica_policy.min_replicas`.")
        values |= _read_replica_policy(fields["replica_policy"], resources)
    elif "replicas" in fields:
        values["min_replicas"] = values["max_replicas"] = _read_size(fields["replicas"])
    return ServiceSection(port=_traffic_port(field, fields.get("ports"), resources), **values)


def _read_replica_policy(field: Field, resources: ResourceSection) -> dict[str, Any]:
    fields = field.section(_REPLICA_POLICY)
    values = {key: _REPLICA_POLICY[key](entry) for key, entry in fields.items()}
    least = values.setdefault("min_replicas", 1)
    most = values.setdefault("max_replicas", least)
    _check_range(least, most, fields.get("min_replicas"), fields.get("max_replicas"))
    if least != most and not fields.keys() & {"target_qps_per_replica", "target_concurrency_per_replica"}:
        fields["max_replicas"].refuse(
            "differs from `min_replicas`, but there is no target to scale by. Add `target_qps_per_replica` or"
            " `target_concurrency_per_replica`, or make the two equal."
        )
    for key in _SPOT_FIELDS:
        if values.get(key) and not resources.alternatives[0].use_spot:
            fields[key].refuse("needs spot replicas. Set `resources.use_spot: true`, or remove this field.")
    return values


def _check_range(least: int, most: int, minimum: Field | None, maximum: Field | None) -> None:
    if least > most and maximum:
        if minimum:
            minimum.refuse(f"the minimum ({least}) is above `{maximum.key}` ({most}). Lower it, or raise the maximum.")
        maximum.refuse(f"is below the default minimum of {least}. Raise it, or give a minimum of 0.")


def _traffic_port(service: Field, named: Field | None, resources: ResourceSection) -> int:
    if named:
        port = _only_port(named, read_ports(named), "must be the one port that takes traffic. Name only that one.")
        for choice in resources.choices:
            opened = choice.values.get("ports")
            if opened and not any(first <= port <= last for first, last in opened):
                choice.fields["ports"].refuse("does not include the port in `service.ports`. Add that port here.")
        return port
    opening = [choice for choice in resources.choices if choice.values.get("ports")]
    if not opening:
        service.refuse("has no port. Set `resources.ports` to the port that the server listens on.")
    several = "holds several ports. Set `service.ports` to the one that takes traffic."
    ports = [_only_port(choice.fields["ports"], choice.values["ports"], several) for choice in opening]
    for choice in resources.choices:
        if choice.values.get("ports") != opening[0].values["ports"]:
            choice.fields.get("ports", choice.field).refuse(
                "the alternatives have different ports. Give one port, directly under `resources`."
            )
    return ports[0]


def _only_port(field: Field, ranges: tuple[tuple[int, int], ...], problem: str) -> int:
    if len(ranges) != 1 or ranges[0][0] != ranges[0][1]:
        field.refuse(problem)
    return ranges[0][0]


def _read_size(field: Field) -> int:
    return field.integer(0, MAX_REPLICAS)


def _read_probe(field: Field) -> ReadinessProbe:
    if isinstance(field.value, dict):
        return ReadinessProbe(**field.read(_PROBE))
    return ReadinessProbe(path=_read_probe_path(field))


def _read_probe_path(field: Field) -> str:
    wanted = "a path that starts with `/`, such as /health, with spaces and non-ASCII characters percent-encoded"
    path = field.word(wanted)
    if not path.startswith("/") or " " in path or not path.isascii():
        field.expected(wanted)
    return path


def _read_post_data(field: Field) -> JsonValue:
    """As in SkyPilot, a string holds the body as JSON."""
    if not isinstance(field.value, str):
        return field.json()
    try:
        body: JsonValue = tree_from_python(json.loads(field.value), "")
    except (ValueError, RecursionError, SpecError):
        body = None
    if body is None:
        field.refuse("is text, but not a JSON body within a spec's limits. Write the body as a YAML map.")
    return body


def _read_headers(field: Field) -> dict[str, str]:
    headers = {}
    for entry in field.entries("a map from header name to value"):
        if not _HEADER_NAME.fullmatch(entry.key):
            entry.refuse("is not an HTTP header's name. Write `Name: value`, with letters, digits and `-` in the name.")
        value = entry.text().strip()
        if not (value.isascii() and value.isprintable()):
            entry.refuse("holds a line break, a control character or one outside ASCII. Remove or encode it.")
        headers[entry.key] = value
    return headers


def _read_target_qps(field: Field) -> float | dict[str, float]:
    if not isinstance(field.value, dict):
        return field.positive()
    if not field.value:
        field.refuse("is an empty map. Give a number, or a number for each accelerator.")
    return {entry.key: entry.positive() for entry in field.entries()}


def _read_load_balancer(field: Field) -> LoadBalancer:
    for entry in field.entries():
        # Elsewhere an empty field means its default, which here would leave the service open to all.
        if entry.key == "auth_token" and entry.value is None:
            entry.refuse("has no value. Write `$NAME` for one of the spec's `secrets`, or remove the field.")
    return LoadBalancer(**field.read(_LOAD_BALANCER))


def _read_auth_token(field: Field) -> str:
    token = field.text().strip()
    # Left as it is, a misspelt variable would become a token that anyone who reads the spec knows.
    unfilled = re.fullmatch(r"\$\{?([A-Za-z_]\w*)\}?", token)
    if unfilled and unfilled[1] not in field.origin.awaited and not getattr(field.value, "unfilled", None):
        field.refuse("names a variable that the spec does not have. Add it to `secrets`.")
    if not re.fullmatch(r"[!-~]+", token):
        field.refuse("must be ASCII text with no spaces, and not empty. Give the token alone, without `Bearer`.")
    return token


def _read_update(field: Field) -> UpdatePolicy:
    policy = UpdatePolicy(**field.read(_UPDATE))
    if policy.max_surge == 0 and policy.max_unavailable == 0:
        field.refuse("`max_surge` and `max_unavailable` are both 0, so no update could start. Raise one of them.")
    return policy


def _read_tls(field: Field) -> Tls:
    if isinstance(field.value, Tls):  # from a loaded spec
        return field.value
    files = field.read({"keyfile": read_local_path, "certfile": read_local_path})
    if len(files) < 2:
        field.refuse("needs both `keyfile` and `certfile`. Add the missing one.")
    return Tls(**files)


_LIFETIMES: dict[str, Reader] = {"idle_timeout": read_duration, "max_lifetime": read_duration}
_DELAYS: dict[str, Reader] = {"upscale_delay_seconds": read_delay, "downscale_delay_seconds": read_delay}
_POOL: dict[str, Reader] = {
    "workers": _read_size,
    "min_workers": _read_size,
    "max_workers": _read_size,
    "queue_length_threshold": lambda field: field.integer(0, 10**9),
    **_DELAYS,
    **_LIFETIMES,
}
_REPLICA_POLICY: dict[str, Reader] = {
    "min_replicas": _read_size,
    "max_replicas": _read_size,
    "num_overprovision": _read_size,
    "target_qps_per_replica": _read_target_qps,
    "target_concurrency_per_replica": Field.positive,
    "base_ondemand_fallback_replicas": _read_size,
    "dynamic_ondemand_fallback": Field.boolean,
    "spot_placer": lambda field: field.choice("dynamic_fallback"),
    **_DELAYS,
}
_PROBE: dict[str, Reader] = {
    "path": _read_probe_path,
    "post_data": _read_post_data,
    "headers": _read_headers,
    "initial_delay_seconds": read_delay,
    "timeout_seconds": read_duration,
    "endpoint_probe_interval_seconds": read_duration,
    "consecutive_failure_threshold_timeout": read_delay,
}
_LOAD_BALANCER: dict[str, Reader] = {
    "stream_timeout_seconds": read_duration,
    "port": lambda field: field.integer(1, 65535),
    "auth_token": _read_auth_token,
    "max_body_mb": Field.positive,
    "drain_timeout_seconds": read_delay,
}
_UPDATE: dict[str, Reader] = {
    "max_surge": _read_size,
    "max_unavailable": _read_size,
    "progress_deadline_seconds": read_duration,
}
_SERVICE: dict[str, Reader] = {
    "readiness_probe": _read_probe,
    "load_balancing_policy": lambda field: field.choice("least_load", "round_robin", "instance_aware_least_load"),
    "load_balancer": _read_load_balancer,
    "update": _read_update,
    "tls": _read_tls,
    **_LIFETIMES,
}
_NOT_IN_SERVICE = {
    **dict.fromkeys(_REPLICA_POLICY, "unknown field here. Move it under `service.replica_policy`."),
    **dict.fromkeys(_PROBE, "unknown field here. Move it under `service.readiness_probe`."),
    "workers": "unknown field in a service. Did you mean `replicas`?",
    "pool": "a service cannot be a pool. Write `pool:` at the top level, in place of `service:`.",
}
_NOT_IN_POOL = {
    "replicas": "unknown field in a pool. Did you mean `workers`?",
    "min_replicas": "unknown field in a pool. Did you mean `min_workers`?",
    "max_replicas": "unknown field in a pool. Did you mean `max_workers`?",
    "ports": "a pool takes no traffic, so it has no ports. Remove them, or use `service`.",
}
REPLICA_POLICY_KEYS = frozenset(_REPLICA_POLICY)
