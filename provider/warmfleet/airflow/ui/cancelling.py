"""Says what cancelling a job leads to, for its batch and for its task."""

from sqlalchemy import select

from warmfleet.airflow.compat import TaskInstance, create_session
from warmfleet.airflow.ui.access import Access
from warmfleet.client import Client
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job

_TASK_HAS_ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")
_TASK_WAITS = ("queued", "running", "deferred")
_FOR_GOOD = "To stop it for good, mark the task as failed in Airflow."


def why_needless(job: Job) -> str | None:
    """Return why a cancel would do nothing to this job, or None if it would stop the job."""
    if job.status.ended:
        return f"Job {job.id} has already ended as {job.status}."
    return f"Job {job.id} is already being stopped." if job.status is JobStatus.CANCELLING else None


def consequences(access: Access, client: Client, job: Job) -> str:
    """Return what follows from cancelling an unfinished job, in words that still hold just after the cancel."""
    sentences, stopped = [_for_the_job(job)], job
    if job.parent_id is not None and (batch := (stopped := client.job(job.parent_id)).batch):
        allowed = client.job_definition(stopped).max_failures or 0
        count = len(batch.items_in(job))
        counted = "Its item counts as failed" if count == 1 else f"Its {count:,} items count as failed"
        limit = f"allows {allowed:,} failed item{'s' * (allowed != 1)}"
        if batch.failed + count <= allowed:
            return " ".join([*sentences, f"{counted}. Batch {stopped.id} goes on, as it {limit}."])
        sentences.append(
            f"{counted}. Batch {stopped.id} {limit}, so the whole batch fails and its unfinished items are cancelled."
        )
    return " ".join(filter(None, [*sentences, _for_the_task(access, stopped)]))


def _for_the_job(job: Job) -> str:
    if job.kind == "reservation":
        return "The reservation ends, and the jobs on its worker are cancelled."
    if job.kind == "batch":
        return "All of its unfinished items are cancelled."
    return "It leaves the queue." if job.status is JobStatus.PENDING else "It is stopped, with all of its processes."


def _for_the_task(access: Access, job: Job) -> str | None:
    if job.owner is None or job.work is None:
        return None
    if not access.is_local(job.owner):
        return "A task that waits for it fails, and runs it again if the task has a retry left."
    names = {"dag_id": job.owner.dag_id, "run_id": job.owner.run_id}
    where = {**names, "task_id": job.work.task_id, "map_index": job.work.map_index}
    with create_session(scoped=False) as session:
        columns = select(TaskInstance.state, TaskInstance.try_number, TaskInstance.max_tries)
        instance = session.execute(columns.filter_by(**where)).first()
    if instance is None or instance.state in _TASK_HAS_ENDED:
        return "Its own task has ended and keeps its state, but a later task that needs the job fails."
    again = "the items that have not succeeded" if job.batch else "the job"
    if instance.state not in _TASK_WAITS or instance.try_number != job.work.try_number:
        return f"The task's next try runs {again} again. {_FOR_GOOD}"
    if (left := instance.max_tries - instance.try_number + 1) > 0:
        retries = "1 retry" if left == 1 else f"{left} retries"
        return f"The task's try fails. The task has {retries} left, so Airflow runs {again} again. {_FOR_GOOD}"
    return "The task fails, as it has no retry left."
