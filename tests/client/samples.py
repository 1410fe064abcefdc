"""Answers of a controller, to vary."""

from warmfleet.model.views import Fleet, Job, Replica, Version


def job(**changes):
    fields = {"id": 1, "controller_id": "c1", "kind": "command", "status": "PENDING", "submitted_at": 0, "revision": 1}
    return Job(**fields | changes)


def version(number, status, **changes):
    return Version(number=number, status=status, mode="rolling", created_at=0, **changes)


def replica(number, **changes):
    fields = {"name": f"r{number}", "status": "READY", "version": 1, "created_at": 0}
    return Replica(**fields | {"id": number, "backend": "local", "infra": "local", "resources": "2 CPUs"} | changes)


def fleet(**changes):
    identity = {"id": "f1", "controller_id": "c1", "name": "api", "kind": "service", "created_at": 0, "revision": 1}
    state = {"status": "READY", "registered": True, "ready": True, "version": 1, "versions": [version(1, "LIVE")]}
    size = {"ready_replicas": 1, "target": 1, "min_replicas": 1, "max_replicas": 1}
    return Fleet(**identity | state | size | {"policy": "fixed", "requested_resources": "any"} | changes)


def ok(view):
    return 200, view.model_dump(mode="json")
