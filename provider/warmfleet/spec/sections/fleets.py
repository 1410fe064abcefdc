"""Reads the `service` and `pool` sections, and checks what each demands of the resources."""

import json
import re
from typing import Any

from pydantic import JsonValue

from warmfleet.model.errors import SpecError
from warmfleet.model.limits import MAX_QUANTITY
from warmfleet.model.spec import (
    FleetSection,
    InYaml,
    LoadBalancer,
    PoolSection,
    ReadinessProbe,
    ServiceSection,
    Tls,
    UpdatePolicy,
)
from warmfleet.spec.sections.quantities import read_ports
from warmfleet.spec.sections.resources import ResourceSection
from warmfleet.spec.sections.schema import keys_of, model_reader, readers_of
from warmfleet.spec.sections.sources import read_local_path
from warmfleet.spec.yaml.fields import Field
from warmfleet.spec.yaml.tree import tree_from_python

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_SPOT_FIELDS = ("base_ondemand_fallback_replicas", "dynamic_ondemand_fallback", "spot_placer")
_DEFAULT_MINIMUM = FleetSection.model_fields["min_replicas"].default


def read_pool(field: Field, resources: ResourceSection) -> PoolSection:
    """Read the `pool` section, in which `workers` is a fixed size or, beside `max_workers`, the minimum."""
    fields = field.section(_POOL, _NOT_IN_POOL)
    values = {key: _POOL[key](entry) for key, entry in fields.items()}
    workers = values.pop("workers", None)
    least = values.pop("min_workers", _DEFAULT_MINIMUM if workers is None else workers)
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
    for entry in resources.entries:
        if entry.values.get("ports"):
            entry.fields["ports"].refuse("a pool takes no traffic, so it has no ports. Remove them, or use `service`.")
    if resources.ordered_field:
        resources.ordered_field.refuse("a pool's resources cannot be ordered. Use `any_of`.")
    if len({each.accelerator.name.lower() for each in resources.alternatives if each.accelerator}) > 1:
        resources.given("accelerators")[-1].refuse(
            "a pool cannot have more than one accelerator type. Keep one, or make a pool for each."
        )


def read_service(field: Field, resources: ResourceSection) -> ServiceSection:
    """Read the `service` section. The keys under `replica_policy` become fields of the section itself."""
    fields = field.section({*_SERVICE, "replicas", "replica_policy", "ports"}, _NOT_IN_SERVICE)
    values = {key: _SERVICE[key](entry) for key, entry in fields.items() if key in _SERVICE}
    if "replica_policy" in fields:
        if "replicas" in fields:
            fields["replicas"].refuse("cannot stand beside `replica_policy`. Use `replica_policy.min_replicas`.")
        values |= _read_replica_policy(fields["replica_policy"], resources)
    elif "replicas" in fields:
        values["min_replicas"] = values["max_replicas"] = _REPLICA_POLICY["min_replicas"](fields["replicas"])
    return ServiceSection(port=_traffic_port(field, fields.get("ports"), resources), **values)


def _read_replica_policy(field: Field, resources: ResourceSection) -> dict[str, Any]:
    fields = field.section(_REPLICA_POLICY)
    values = {key: _REPLICA_POLICY[key](entry) for key, entry in fields.items()}
    least = values.setdefault("min_replicas", _DEFAULT_MINIMUM)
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
    """Refuse a minimum above the maximum. `minimum` and `maximum` are their fields, if the user wrote them."""
    if least > most and maximum:
        if minimum:
            minimum.refuse(f"the minimum ({least}) is above `{maximum.key}` ({most}). Lower it, or raise the maximum.")
        maximum.refuse(f"is below the default minimum of {least}. Raise it, or give a minimum of 0.")


def _traffic_port(service: Field, named: Field | None, resources: ResourceSection) -> int:
    """Return the port that `service.ports` names, or else the only port in `resources.ports`."""
    if named:
        port = _only_port(named, read_ports(named), "must be the one port that takes traffic. Name only that one.")
        for entry in resources.entries:
            opened = entry.values.get("ports")
            if opened and not any(first <= port <= last for first, last in opened):
                entry.fields["ports"].refuse("does not include the port in `service.ports`. Add that port here.")
        return port
    opening = [entry for entry in resources.entries if entry.values.get("ports")]
    if not opening:
        service.refuse("has no port. Set `resources.ports` to the port that the server listens on.")
    several = "holds several ports. Set `service.ports` to the one that takes traffic."
    ports = [_only_port(entry.fields["ports"], entry.values["ports"], several) for entry in opening]
    for entry in resources.entries:
        if entry.values.get("ports") != opening[0].values["ports"]:
            entry.fields.get("ports", entry.field).refuse(
                "the alternatives have different ports. Give one port, directly under `resources`."
            )
    return ports[0]


def _only_port(field: Field, ranges: tuple[tuple[int, int], ...], problem: str) -> int:
    if len(ranges) != 1 or ranges[0][0] != ranges[0][1]:
        field.refuse(problem)
    return ranges[0][0]


def _read_probe_path(field: Field) -> str:
    wanted = "a path that starts with `/`, such as /health, with spaces and non-ASCII characters percent-encoded"
    path = field.word(wanted)
    if not path.startswith("/") or " " in path or not path.isascii():
        field.expected(wanted)
    return path


def _read_post_data(field: Field) -> JsonValue:
    """Read the probe's body. As in SkyPilot, a string holds the body as JSON."""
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
    if unfilled and unfilled[1] not in field.origin.missing_secrets and not getattr(field.value, "unfilled", None):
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
    files = field.read(dict.fromkeys(keys_of(Tls), read_local_path))
    if len(files) < 2:
        field.refuse("needs both `keyfile` and `certfile`. Add the missing one.")
    return Tls(**files)


_POOL = {
    **readers_of(PoolSection, queue_length_threshold=lambda field: field.integer(0, MAX_QUANTITY)),
    **readers_of(PoolSection, InYaml.UNDER_REPLICA_POLICY),
}
_POOL["min_workers"] = _POOL["workers"] = _POOL.pop("min_replicas")
_POOL["max_workers"] = _POOL.pop("max_replicas")
_REPLICA_POLICY = readers_of(ServiceSection, InYaml.UNDER_REPLICA_POLICY, target_qps_per_replica=_read_target_qps)
_LOAD_BALANCER = readers_of(LoadBalancer, auth_token=_read_auth_token)
_UPDATE = readers_of(UpdatePolicy)
_SERVICE = readers_of(
    ServiceSection,
    readiness_probe=model_reader(
        ReadinessProbe, path=_read_probe_path, post_data=_read_post_data, headers=_read_headers
    ),
    load_balancer=_read_load_balancer,
    update=_read_update,
    tls=_read_tls,
)
_NOT_IN_SERVICE = {
    **dict.fromkeys(_REPLICA_POLICY, "unknown field here. Move it under `service.replica_policy`."),
    **dict.fromkeys(keys_of(ReadinessProbe), "unknown field here. Move it under `service.readiness_probe`."),
    "workers": "unknown field in a service. Did you mean `replicas`?",
    "pool": "a service cannot be a pool. Write `pool:` at the top level, in place of `service:`.",
}
_NOT_IN_POOL = {
    "replicas": "unknown field in a pool. Did you mean `workers`?",
    "min_replicas": "unknown field in a pool. Did you mean `min_workers`?",
    "max_replicas": "unknown field in a pool. Did you mean `max_workers`?",
    "ports": "a pool takes no traffic, so it has no ports. Remove them, or use `service`.",
}
