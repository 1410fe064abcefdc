"""The operators that reserve one worker for several tasks, which then share its disk."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import Context, XComArg

from warmfleet.airflow.graph.references import ScopedArg
from warmfleet.airflow.operators.base import WarmfleetOperator, as_seconds
from warmfleet.airflow.operators.job_base import WorkerPoolOperator
from warmfleet.airflow.ui.links import JobLink
from warmfleet.client import Client, FleetHandle
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job


class WorkerAcquireOperator(WorkerPoolOperator):
    """Reserve a whole worker of a pool. Jobs that take `.handle` as their `worker_pool` all run on that worker.

    A `WorkerReleaseOperator` or the end of the DAG run frees the worker.

    :param worker_pool: the pool's name or handle; by default the pool of the enclosing `warm_pool` block
    :param hold_for: free the worker after this long in any case, in seconds or as a timedelta
    """

    goal = "running"
    copies_log = False

    def __init__(self, *, hold_for: float | timedelta | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if self.run is not None or not self.wait_for_completion:
            raise ValueError("A reservation takes neither `run` nor `wait_for_completion`. Give them to its jobs.")
        if self.requirements is not None:
            raise ValueError("A reservation runs nothing, so it takes no `requirements`. Give them to its jobs.")
        self.hold_for = hold_for

    @property
    def handle(self) -> XComArg:
        """The handle of the reserved worker."""
        # A task that uses the worker uses its pool, and must come before that pool's teardown.
        return ScopedArg(self.worker_pool.scope, self) if isinstance(self.worker_pool, ScopedArg) else self.output

    def job_arguments(self, context: Context, client: Client) -> dict[str, Any]:
        timeout = None if self.hold_for is None else as_seconds(self.hold_for)
        return {"spec": self.load_spec("job", resources=self.job_resources, timeout=timeout), "reserve": True}

    def job_reached(self, context: Context, job: Job) -> Any:
        if job.status is not JobStatus.RUNNING:
            raise self.job_failure(job)
        self.write(f"Reserved worker {job.replica_id} of the pool {job.pool!r}.")
        pool = FleetHandle(controller_id=job.controller_id, id=job.pool_id or "", name=job.pool or "", kind="pool")
        return {**pool.to_json(), "conn_id": self.hook.conn_id, "reservation": job.id, "replica_id": job.replica_id}


class WorkerReleaseOperator(WarmfleetOperator):
    """Free a reserved worker. A worker that is free already is not an error.

    :param worker: the `.handle` of a `WorkerAcquireOperator`
    """

    template_fields: Sequence[str] = ("worker", *WarmfleetOperator.template_fields)
    operator_extra_links = (JobLink(),)

    def __init__(self, *, worker: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.worker = worker

    def start(self, context: Context) -> None:
        if self.worker is None:
            self.write("No worker was reserved, so there is none to free.")
            return
        if not isinstance(self.worker, Mapping) or "reservation" not in self.worker:
            raise InvalidInputError("`worker` must be the `.handle` of a WorkerAcquireOperator.")
        self.connect(self.worker).cancel(self.worker["reservation"], f"Released by task {self.task_id!r}.")
        JobLink().show(context, self.hook.conn_id, self.worker["reservation"])
        self.write(f"Freed worker {self.worker['replica_id']} of the pool {self.worker['name']!r}.")
