"""Short ways to write down the fleet that a planner is given."""

from warmfleet.model.spec import PoolSection, ServiceSection, Spec, UpdatePolicy
from warmfleet.model.statuses import ReplicaStatus, VersionStatus
from warmfleet.policy.snapshot import FleetSnapshot, ReplicaSnapshot, VersionSnapshot

PORT = 80


def service_spec(size=2, maximum=None, update=None, **fields):
    bounds = {"min_replicas": size, "max_replicas": size if maximum is None else maximum}
    return Spec(run="serve", service=ServiceSection(port=PORT, update=UpdatePolicy(**update or {}), **bounds, **fields))


def pool_spec(size=2, maximum=None, **fields):
    return Spec(pool=PoolSection(min_replicas=size, max_replicas=size if maximum is None else maximum, **fields))


def version(number, status="ROLLING_OUT", spec=None, template=None, **fields):
    """Version N has the template N, unless it is given an earlier version's. It is open unless it is a candidate."""
    defaults = {"digest": str(number), "open": not fields.get("gated"), "proven": status in ("LIVE", "RETIRED")}
    spec, template = spec or service_spec(), str(template or number)
    return VersionSnapshot(number, spec, template=template, status=VersionStatus(status), **defaults | fields)


def candidate(number, status="ROLLING_OUT", **fields):
    return version(number, status, gated=True, awaits_promotion=True, **fields)


def replica(number, of, status="READY", **fields):
    status = ReplicaStatus(status)
    defaults = {"active": status.alive, "created_at": 1, "ready_at": 2 if status == "READY" else None}
    return ReplicaSnapshot(number, of, str(of), status, **defaults | fields)


def serving(number, of, **fields):
    return replica(number, of, exposed=True, **fields)


def fleet(versions, replicas=(), target=2, wanted=None, **fields):
    """The last version is the wanted one, unless `wanted` names another."""
    by_number = {each.number: each for each in versions}
    live = next((each for each in versions if each.status == "LIVE"), None)
    chosen = by_number[wanted or max(by_number)]
    return FleetSnapshot(chosen.spec.kind, by_number, chosen, live, tuple(replicas), target, **fields)


def table(cases):
    """Turn a dict of named cases into the arguments of `parametrize`."""
    return {"argvalues": list(cases.values()), "ids": list(cases)}
