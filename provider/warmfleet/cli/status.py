"""The commands that list services and pools."""

import time
from argparse import Namespace

from warmfleet.cli import terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.tables import print_table
from warmfleet.cli.wording import duration
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import InvalidInputError, WarmfleetError
from warmfleet.model.views import Fleet, Replica

_REPLICAS_SHOWN = 10
_HOW_TO_START = {"service": "warmfleet serve up FILE", "pool": "warmfleet pool apply FILE --pool NAME"}


def show(arguments: Namespace) -> None:
    """Run `serve status` or `pool status`."""
    kind = arguments.kind
    if (arguments.endpoint or arguments.yaml) and len(arguments.names) != 1:
        raise InvalidInputError(f"--{'yaml' if arguments.yaml else 'endpoint'} needs the name of one {kind}.")
    with connect() as client:
        fleets = [client.status(name, kind=kind) for name in arguments.names] or client.fleets(kind=kind)
    if arguments.endpoint or arguments.yaml:
        value = fleets[0].text if arguments.yaml else fleets[0].endpoint
        if value is None:
            raise WarmfleetError(f"{fleets[0].name!r} has no endpoint yet: {fleets[0].reason or fleets[0].status}")
        terminal.print_json(value) if arguments.json else terminal.say(value.rstrip("\n"))
    elif arguments.json:
        terminal.print_json(fleets)
    elif fleets:
        print_fleets(fleets, kind, arguments.all, time.time())
    else:
        terminal.say(f"There is no {kind}. To start one: {_HOW_TO_START[kind]}")


def print_fleets(fleets: list[Fleet], kind: FleetKind, everything: bool, now: float) -> None:
    """Print a table of fleets, any remarks on them, and a table of their replicas."""
    rows = [_fleet_row(fleet, everything, now) for fleet in fleets]
    print_table(rows)
    remarks = [f"{fleet.name}: {fleet.reason}" for fleet in fleets if fleet.reason]
    remarks += [
        f"{fleet.name}: version {fleet.version} has the preview endpoint {fleet.preview_endpoint}"
        for fleet in fleets
        if fleet.preview_endpoint
    ]
    if remarks:
        terminal.say("\n" + "\n".join(remarks))

    most = None if everything else _REPLICAS_SHOWN
    rows = [_replica_row(fleet, replica, now) for fleet in fleets for replica in fleet.replicas[:most]]
    if everything:
        rows += [_replica_row(fleet, replica, now) for fleet in fleets for replica in fleet.past_replicas]
    if rows:
        terminal.say("")
        print_table(rows)
    if hidden := sum(len(fleet.replicas[most:]) for fleet in fleets if most):
        terminal.say(f"... and {hidden} more; --all shows every {'replica' if kind == 'service' else 'worker'}.")


def _fleet_row(fleet: Fleet, everything: bool, now: float) -> dict[str, object]:
    total = sum(replica.status.alive for replica in fleet.replicas)
    row: dict[str, object] = {
        "NAME": fleet.name,
        "VERSIONS": fleet.active_versions or fleet.version,
        "UPTIME": duration(fleet.ready_at, now),
        "STATUS": fleet.status,
        "READY": f"{fleet.ready_replicas}/{total}",
        "TARGET": fleet.target,
    }
    if fleet.kind == "service":
        row["ENDPOINT"] = fleet.endpoint
    else:
        row |= {"RUNNING": fleet.running_jobs, "QUEUED": fleet.queued_jobs}
    if everything:
        row |= {"POLICY": fleet.policy, "REQUESTED_RESOURCES": fleet.requested_resources, "OWNER": fleet.owner}
        row["EXPIRES_IN"] = fleet.expires_at and duration(now, fleet.expires_at)
    return row


def _replica_row(fleet: Fleet, replica: Replica, now: float) -> dict[str, object]:
    return {
        fleet.kind.upper(): fleet.name,
        "ID": replica.id,
        "VERSION": replica.version,
        "AGE": duration(replica.created_at, now),
        "INFRA": replica.infra,
        "RESOURCES": replica.resources,
        "STATUS": "GONE" if replica.gone and replica.status == "SHUTTING_DOWN" else replica.status,
        **({"ADDRESS": replica.address} if fleet.kind == "service" else {"USED_BY": replica.used_by}),
        "REASON": replica.reason,
    }
