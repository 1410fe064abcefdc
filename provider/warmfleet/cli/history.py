"""The commands that show services and pools that have been taken down."""

import time
from argparse import Namespace
from datetime import datetime
from itertools import islice

from warmfleet.cli import terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.jobs import all_jobs
from warmfleet.cli.tables import print_facts, print_table
from warmfleet.cli.terminal import command
from warmfleet.cli.wording import duration, listed
from warmfleet.client import Client
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.views import Event, Fleet, Job, VersionDetail

_GROUPS = {"pool": "pool", "service": "serve"}
_MOST_EVENTS = 10_000
_JOBS_PER_PAGE = 1000


def show(arguments: Namespace) -> None:
    """Run `serve history` or `pool history`."""
    if arguments.name is None:
        if arguments.yaml or arguments.version:
            raise InvalidInputError(f"--yaml and --version need the name or the id of a {arguments.kind}.")
        _list(arguments)
        return
    if arguments.version and not arguments.yaml:
        raise InvalidInputError("--version chooses the spec that --yaml prints. Give both.")
    with connect() as client:
        fleet = _choose(client, arguments.name, arguments.kind)
        versions = client.versions(fleet)
        if arguments.yaml:
            text = _spec_text(fleet, versions, arguments.version or fleet.version)
            terminal.print_json(text) if arguments.json else terminal.say(text.rstrip("\n"))
            return
        events = client.events(fleet, min(arguments.limit, _MOST_EVENTS))
        found = all_jobs(client, min(arguments.limit, _JOBS_PER_PAGE), pool_id=fleet.id)
        jobs = list(islice(found, arguments.limit))[::-1]
    if arguments.json:
        terminal.print_json({"fleet": fleet, "versions": versions, "events": events, "jobs": jobs})
        return
    _print_fleet(fleet, versions, events, jobs)
    if arguments.limit in (len(events), len(jobs)):
        terminal.note(f"These are the last {arguments.limit} jobs and events at most; --limit shows more.")


def by_name_or_id(client: Client, text: str, kind: FleetKind) -> Fleet:
    """Return the fleet that has this name now, else the last one that had it, else the one with this id."""
    try:
        return client.last_known(text, kind=kind)
    except NotFoundError:
        found = [each for each in client.fleets(kind=kind) if each.id == text]
        found = found or client.removed_fleets(ids=[text], kind=kind)
        if not found:
            raise
    return client.last_known(found[0])


def _choose(client: Client, text: str, kind: FleetKind) -> Fleet:
    """Return the last removed fleet of this name, even if another has the name now, and note the earlier ones."""
    named = client.removed_fleets(text, kind=kind)
    if len(named) > 1:
        terminal.note(f"Earlier {kind}s of this name have the ids {listed([each.id for each in named[1:]])}.")
    return client.last_known(named[0]) if named else by_name_or_id(client, text, kind)


def _list(arguments: Namespace) -> None:
    fleets: list[Fleet] = []
    with connect() as client:
        while page := client.removed_fleets(kind=arguments.kind, before=fleets[-1].removed_at if fleets else None):
            fleets += page
            if len(fleets) > arguments.limit:
                break
    shown, now = fleets[: arguments.limit], time.time()
    if arguments.json:
        terminal.print_json(shown)
    elif shown:
        print_table([_listed_row(fleet, now) for fleet in shown])
    else:
        terminal.say(f"No {arguments.kind} has been taken down within `retention_days`.")
    if len(fleets) > len(shown):
        terminal.note(f"These are the last {arguments.limit}; --limit shows more.")


def _listed_row(fleet: Fleet, now: float) -> dict[str, object]:
    return {
        "ID": fleet.id,
        "NAME": fleet.name,
        "REMOVED": _moment(fleet.removed_at),
        "LIFETIME": duration(fleet.created_at, fleet.removed_at or now),
        "OWNER": fleet.owner,
        "REASON": fleet.reason,
    }


def _spec_text(fleet: Fleet, versions: list[VersionDetail], number: int) -> str:
    for version in versions:
        if version.number == number:
            return version.text
    kept = listed([version.number for version in reversed(versions)])
    raise NotFoundError(f"The {fleet.kind} {fleet.name!r} has no version {number}. It has {kept}.")


def _print_fleet(fleet: Fleet, versions: list[VersionDetail], events: list[Event], jobs: list[Job]) -> None:
    noun, now = "WORKER" if fleet.kind == "pool" else "REPLICA", time.time()
    facts = {"id": fleet.id, "name": fleet.name, "status": fleet.status, "reason": fleet.reason, "owner": fleet.owner}
    print_facts({**facts, "created": _moment(fleet.created_at), "removed": _moment(fleet.removed_at)})
    version_rows = [
        {"VERSION": each.number, "APPLIED": _moment(each.created_at), "STATUS": each.status, "REASON": each.reason}
        for each in versions
    ]
    replica_rows = [
        {
            noun: each.id,
            "VERSION": each.version,
            "CREATED": _moment(each.created_at),
            "LIFETIME": duration(each.created_at, each.ended_at or now),
            "STATUS": "GONE" if each.gone and each.status == "SHUTTING_DOWN" else each.status,
            "REASON": each.reason,
        }
        for each in sorted((*fleet.past_replicas, *fleet.replicas), key=lambda each: each.id)
    ]
    job_rows = [
        {
            "JOB": each.id,
            "NAME": each.name,
            "WORKER": each.replica_id,
            "STARTED": _moment(each.started_at),
            "DURATION": duration(each.started_at, each.ended_at or now),
            "STATUS": each.status,
        }
        for each in jobs
    ]
    event_rows = [{"TIME": _moment(each.at), "LEVEL": each.level, "EVENT": each.message} for each in events]
    for rows in (version_rows, replica_rows, job_rows, event_rows):
        if rows:
            terminal.say("")
            print_table(rows)
    if replica_rows:
        terminal.note(f"To read a log: {command(_GROUPS[fleet.kind], 'logs', fleet.id)} {noun}_ID")


def _moment(at: float | None) -> str | None:
    """Return a time in this machine's zone, as one word."""
    return None if at is None else datetime.fromtimestamp(at).astimezone().isoformat(timespec="seconds")
