"""List, show and cancel jobs."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from typing import Any

from warmfleet.cli import terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.items import list_items, show_items
from warmfleet.cli.tables import print_facts, print_table
from warmfleet.cli.wording import counted, duration, listed
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError, WarmfleetError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job

_JOBS_PER_PAGE = 1000


def queue(arguments: Namespace) -> None:
    """Run `jobs queue`: list jobs, newest first."""
    known = [status.value for status in JobStatus]
    if unknown := set(arguments.status) - set(known):
        raise InvalidInputError(f"{min(unknown)!r} is not a job status. Choose from {', '.join(known)}.")
    filters = {"pool": arguments.pool, "name": arguments.name, "status": arguments.status}
    limit = None if arguments.all else arguments.limit
    if arguments.batch is not None:
        list_items(arguments, limit)
        return
    with connect() as client:
        matching = all_jobs(
            client,
            min(_JOBS_PER_PAGE, (limit or _JOBS_PER_PAGE) + 1),
            active=arguments.skip_finished or None,
            **filters,
        )
        jobs = list(islice(matching, limit))
        more = next(matching, None) is not None
    if arguments.json:
        terminal.print_json(jobs)
    elif jobs:
        rows = [_row(job, time.time()) for job in jobs]
        print_table(rows)
    else:
        terminal.say("No job matches. To start one: warmfleet jobs launch FILE --pool NAME")
    if more:
        terminal.note(f"These are the newest {limit}; --all shows every job.")


def show(arguments: Namespace) -> None:
    """Run `jobs show`: print one job, with its attempts and result."""
    with connect() as client:
        job = client.job(arguments.id)
        if arguments.json:
            terminal.print_json(job)
            return
        _print_job(job)
        show_items(client, job)


def _print_job(job: Job) -> None:
    now = time.time()
    facts = {name.lower(): value for name, value in _row(job, now).items()}
    facts |= {"priority": job.priority, "exit code": job.exit_code, "owner": job.owner, "outputs": job.outputs}
    facts["usage"] = job.usage and str(job.usage)
    print_facts({**facts, "result": None if job.result is None else json.dumps(job.result, ensure_ascii=False)})
    if job.history:
        terminal.say("")
        rows = [
            {
                "ATTEMPT": each.number,
                "WORKERS": each.replica_ids,
                "DURATION": duration(each.started_at, each.ended_at or now),
                "EXIT_CODE": each.exit_code,
                "REASON": each.reason,
            }
            for each in job.history
        ]
        print_table(rows)


def outputs(arguments: Namespace) -> None:
    """Run `jobs outputs`: download the files that a job left."""
    with connect() as client:
        job = client.job(arguments.id)
        if not job.outputs:
            raise WarmfleetError(f"Job {job.id} is {job.status}, and has left no files in $WARMFLEET_OUTPUTS.")
        folder = client.download_outputs(job, arguments.folder).absolute()
    if arguments.json:
        terminal.print_json({"id": job.id, "folder": str(folder)})
    else:
        terminal.say(f"The outputs of job {job.id} are in {folder}")


def cancel(arguments: Namespace) -> None:
    """Run `jobs cancel`: ask for confirmation, cancel the matching jobs, and wait for them to end."""
    if bool(arguments.ids or arguments.name or arguments.pool) == arguments.all:
        raise InvalidInputError("Say what to cancel: ids, --name or --pool; or --all alone.")
    filters = {"pool": arguments.pool, "name": arguments.name}
    with connect() as client:
        chosen = [job.id for job in _cancellable(client, arguments.ids, **filters)]
        cancelled = []
        if chosen:
            terminal.confirm(f"Cancel {counted(len(chosen), 'job')} ({listed(chosen)})?", arguments.yes)
            # By id, so that a job submitted after the question is not among them.
            cancelled = client.cancel_jobs(chosen, reason="Cancelled from the command line.")
        if cancelled and not arguments.detach:
            with terminal.on_interrupt("Detached; the jobs are still being cancelled."), terminal.progress() as report:
                report(f"Waiting for {counted(len(cancelled), 'job')} to end.")
                client.wait_all(cancelled, arguments.timeout)
    if arguments.json:
        terminal.print_json({"ids": cancelled})
    elif cancelled:
        verb = "Cancelling" if arguments.detach else "Cancelled"
        terminal.say(f"{verb} {counted(len(cancelled), 'job')}: {listed(cancelled)}.")
    else:
        terminal.say("No unfinished job matches, so none was cancelled.")


def _cancellable(client: Client, ids: list[int], pool: str | None, name: str | None) -> list[Job]:
    """Return the unfinished jobs that match all of the filters given."""
    if not ids:
        return list(all_jobs(client, _JOBS_PER_PAGE, active=True, pool=pool, name=name))[::-1]
    jobs = [client.job(each) for each in dict.fromkeys(ids)]
    return [job for job in jobs if not job.status.ended and pool in (None, job.pool) and name in (None, job.name)]


def all_jobs(client: Client, page_size: int, **filters: Any) -> Iterator[Job]:
    before = None
    while True:
        page = client.jobs(before=before, limit=page_size, **filters)
        yield from page.jobs
        if (before := page.next) is None:
            return


def _row(job: Job, now: float) -> dict[str, object]:
    details = [f"number {job.queue_position} in the queue"] if job.queue_position else []
    if job.batch:
        details.append(f"{job.batch.succeeded} of {job.batch.total} items done, {job.batch.failed} failed")
    return {
        "ID": job.id,
        "NAME": job.name,
        "POOL": job.pool,
        "WORKER": job.replica_id,
        "RESOURCES": job.resources,
        "AGE": duration(job.submitted_at, now),
        "DURATION": duration(job.started_at, job.ended_at or now),
        "ATTEMPTS": job.attempts,
        "STATUS": job.status,
        "REASON": "; ".join([*details, job.reason] if job.reason else details),
    }
