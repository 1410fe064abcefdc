"""The commands that print the logs of jobs and fleets."""

import time
from argparse import Namespace
from collections.abc import Iterable

from warmfleet.cli import terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.exit_status import FAILED
from warmfleet.cli.history import by_name_or_id
from warmfleet.cli.terminal import command
from warmfleet.cli.wording import duration
from warmfleet.client import Client, describe_wait
from warmfleet.client.http.calls import LogSource
from warmfleet.client.waiting.readiness import replica_to_quote
from warmfleet.model.errors import NotFoundError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job, LogPage


def of_fleet(arguments: Namespace) -> None:
    """Run `serve logs` or `pool logs`."""
    follow, replica = _follows(arguments), arguments.replica
    source: LogSource = arguments.source or "replica"
    with connect() as client:
        fleet = by_name_or_id(client, arguments.name, arguments.kind)
        if fleet.removed_at is not None:
            terminal.note(f"The {fleet.kind} {fleet.name!r} was removed {duration(fleet.removed_at, time.time())} ago.")
        if source == "replica" and replica is None:
            replica = replica_to_quote(fleet)
            if replica is None:
                source = "controller"
                terminal.note(f"{fleet.name!r} has had no replica yet. This is the controller's log for it.")
            else:
                terminal.note(f"This is the log of {'replica' if fleet.kind == 'service' else 'worker'} {replica}.")
        pages = client.follow_fleet_logs(fleet, replica, source=source, tail=arguments.tail, follow=follow)
        print_pages(pages, arguments.json, follow)


def of_job(arguments: Namespace) -> int | None:
    """Run `jobs logs`. If it follows the job to its end, it returns the exit status for how the job ended."""
    follow = _follows(arguments)
    with connect() as client:
        job = _chosen_job(client, arguments)
        if arguments.attempt and arguments.attempt > max(job.attempts, 1):
            raise NotFoundError(f"Job {job.id} has no attempt {arguments.attempt}. Its latest is {job.attempts}.")
        attempt, offset = arguments.attempt or 1, 0
        if arguments.tail is not None:
            last = client.log_page(job, attempt=arguments.attempt, rank=arguments.rank, tail=arguments.tail)
            attempt, offset = last.attempt or attempt, last.offset
        if job.attempts == 0 and not job.status.ended:
            terminal.note(describe_wait(job))
        pages = client.follow_logs(
            job, attempt=attempt, offset=offset, rank=arguments.rank, follow=follow, one_attempt=bool(arguments.attempt)
        )
        with terminal.on_interrupt(detached(job)):
            print_pages(pages, arguments.json, follow)
            if follow and not arguments.attempt:
                return report_end(client.wait(job))
    return None


def print_pages(pages: Iterable[LogPage], as_json: bool = False, follow: bool = True) -> None:
    """Print the pages of a log, and note where an attempt begins or rotation has left a gap."""
    if as_json and not follow:
        terminal.print_json({"text": "".join(page.text for page in pages)})
        return
    last = None
    for page in pages:
        if as_json:
            terminal.print_json(page, one_line=True)
            continue
        if last and page.attempt != last.attempt:
            terminal.note(f"Attempt {page.attempt} begins.")
        elif last and page.offset > last.next_offset:
            terminal.warn(f"{page.offset - last.next_offset} bytes were rotated out of the log here.")
        terminal.say(page.text, end="")
        last = page


def report_end(job: Job) -> int | None:
    """Say how a job ended, and return the exit status for that."""
    if job.status is JobStatus.SUCCEEDED:
        terminal.note(f"Job {job.id} succeeded.")
        return None
    terminal.error(describe_wait(job))
    return FAILED


def detached(job: Job) -> str:
    """Return the message for a user who has stopped following a job."""
    return (
        f"Detached; job {job.id} carries on.\n"
        f"To follow it: {command('jobs', 'logs', job.id)}\n"
        f"To cancel it: {command('jobs', 'cancel', job.id)}"
    )


def _follows(arguments: Namespace) -> bool:
    return not arguments.json if arguments.follow is None else bool(arguments.follow)


def _chosen_job(client: Client, arguments: Namespace) -> Job:
    if arguments.id is not None:
        return client.job(arguments.id)
    for job in client.jobs(name=arguments.name, limit=1).jobs:
        return job
    raise NotFoundError(f"There is no job named {arguments.name!r}." if arguments.name else "There is no job yet.")
