"""Picks the main facts about a spec, which `warmfleet validate` shows first."""

from typing import Any

from warmfleet.model.spec import Spec
from warmfleet.spec.redaction import mask, secret_values


def describe(spec: Spec) -> dict[str, Any]:
    """Return a spec's kind, size, accelerators and probe as JSON values, none of them secret."""
    facts: dict[str, Any] = {
        "kind": spec.kind,
        "num_nodes": spec.num_nodes,
        "use_spot": any(alternative.use_spot for alternative in spec.resources),
        "accelerators": sorted({str(each.accelerator) for each in spec.resources if each.accelerator}),
    }
    if fleet := spec.service or spec.pool:
        facts |= {"min_replicas": fleet.min_replicas, "max_replicas": fleet.max_replicas}
    if spec.service:
        probe = spec.service.readiness_probe
        delay = probe.initial_delay_seconds
        facts |= {
            "port": spec.service.port,
            "probe_path": mask(probe.path, secret_values(spec)),
            "initial_delay_seconds": int(delay) if delay == int(delay) else delay,
        }
    return facts
