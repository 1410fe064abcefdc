"""The command that submits jobs and follows them."""

import os
import shlex
from argparse import Namespace

from warmfleet.cli import specs, terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.exit_status import FAILED
from warmfleet.cli.logs import detached, print_pages, report_end
from warmfleet.cli.terminal import command
from warmfleet.cli.wording import counted, listed
from warmfleet.client import Client, describe_wait
from warmfleet.client.deadline import Deadline
from warmfleet.client.waiting.waiters import (
    JobWaiter,
)
from warmfleet.model.errors import SpecError, WaitTimeoutError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job
from warmfleet.spec import SpecInput

_REPORT_SECONDS = 1.0
_FAILURES_SHOWN = 10
_IDS_SUGGESTED = 20
_JOBS_PER_POLL = 1000


def launch(arguments: Namespace) -> int | None:
    """Run `jobs launch`: submit a job or several copies of it, and return the exit status for how they ended."""
    spec = specs.read(_spec_source(arguments.entrypoint), "job", arguments, timeout=arguments.time_limit)
    if not spec.run:
        raise SpecError("The job has nothing to run. Add a `run` field to its spec.")
    with connect() as client:
        if arguments.num_jobs is None:
            jobs = [client.submit(spec, arguments.pool, arguments.priority, arguments.key, name=arguments.name)]
        else:
            copies = [spec] * arguments.num_jobs
            jobs = client.submit_many(copies, arguments.pool, arguments.priority, name=arguments.name, ranked=True)
        specs.warn_unless_shown(jobs[0].warnings, spec.warnings)
        if arguments.num_jobs is None:
            return _follow_job(client, jobs[0], arguments)
        return _follow_jobs(client, jobs, arguments)


def _spec_source(words: list[str]) -> SpecInput:
    """Return the spec that the command's words stand for.

    One word is a spec file or a line of shell. Several words are a command and its arguments, each kept as it is.
    """
    if len(words) > 1:
        return {"run": shlex.join(words)}
    word = words[0]
    named_like_spec = word.lower().endswith((".yaml", ".yml", ".json")) and (os.path.isfile(word) or " " not in word)
    is_plain_file = os.path.exists(word) and not os.access(word, os.X_OK)
    return word if named_like_spec or is_plain_file else {"run": word}


def _follow_job(client: Client, job: Job, arguments: Namespace) -> int | None:
    """Show a job's wait in the queue and then its log, and report how it ended."""
    if arguments.detach:
        terminal.print_json(job) if arguments.json else terminal.say(f"Submitted job {job.id}.")
        terminal.note(f"To follow it: {command('jobs', 'logs', job.id)}")
        return None
    deadline = Deadline(arguments.timeout)
    with terminal.on_interrupt(detached(job)):
        terminal.note(f"Submitted job {job.id}. Ctrl-C detaches from it.")
        # A job that starts at once needs no word on why it waits.
        job = client.poll_job(job, after=job.revision, wait=deadline.poll(_REPORT_SECONDS)) if _is_pending(job) else job
        if _is_pending(job) and job.pool is None:
            terminal.note(describe_wait(job))  # its log shows the making of its worker
        elif _is_pending(job):
            with terminal.progress() as show:
                while _is_pending(job) and not deadline.passed:
                    show(describe_wait(job))
                    job = client.poll_job(job, after=job.revision, wait=deadline.poll(_REPORT_SECONDS))
        if not arguments.json:
            print_pages(client.follow_logs(job, timeout=deadline.remaining))
        try:
            job = client.wait(job, deadline.remaining)
        except WaitTimeoutError:
            # The error of `wait` would count only the last part of the time, and repeat the log that was just shown.
            overdue = JobWaiter(job, "ended", deadline).timeout_error(client.job(job))
            raise WaitTimeoutError(f"{overdue}\n{detached(job)}") from None
    if arguments.json:
        terminal.print_json(job)
    return report_end(job)


def _is_pending(job: Job) -> bool:
    return job.status is JobStatus.PENDING


def _selection(jobs: list[Job]) -> list[object]:
    """Return the narrowest arguments of `jobs cancel` that cover these jobs and fit on a line."""
    if len(jobs) <= _IDS_SUGGESTED:
        return [job.id for job in jobs]
    name, pool = jobs[0].name, jobs[0].pool
    return [*(["--name", name] if name else []), *(["--pool", pool] if pool else [])] or ["--all"]


def _follow_jobs(client: Client, jobs: list[Job], arguments: Namespace) -> int | None:
    """Count the jobs as they end, and report those that failed."""
    ids = [job.id for job in jobs]
    submitted = f"Submitted {counted(len(ids), 'job')}: {listed(ids)}."
    if arguments.detach:
        terminal.print_json(jobs) if arguments.json else terminal.say(submitted)
        return None
    cancel = command("jobs", "cancel", *_selection(jobs))
    carry_on = f"Detached; the jobs carry on.\nTo see them:    {command('jobs', 'queue')}\nTo cancel them: {cancel}"
    deadline, ended = Deadline(arguments.timeout), dict[int, Job]()
    with terminal.on_interrupt(carry_on):
        terminal.note(f"{submitted} Ctrl-C detaches from them.")
        with terminal.progress() as show:
            while waiting := [job for job in jobs if job.id not in ended][:_JOBS_PER_POLL]:
                show(f"{len(ended)} of {len(ids)} jobs have ended.")
                found = client.poll_jobs(waiting, wait=deadline.poll(_REPORT_SECONDS), only_ended=True)
                ended.update((job.id, job) for job in found)
                if deadline.passed and len(ended) < len(ids):
                    raise WaitTimeoutError(f"{len(ended)} of {len(ids)} jobs ended in time.\n{carry_on}")
    jobs = [ended[each] for each in ids]
    failed = [job for job in jobs if job.status is not JobStatus.SUCCEEDED]
    if arguments.json:
        terminal.print_json(jobs)
    else:
        terminal.say(f"{len(jobs) - len(failed)} of {counted(len(jobs), 'job')} succeeded.")
    for job in failed[:_FAILURES_SHOWN]:
        terminal.error(f"{describe_wait(job)} For its log: {command('jobs', 'logs', job.id)}")
    return FAILED if failed else None
