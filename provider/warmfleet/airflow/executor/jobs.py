"""Turns a workload into a job."""

import json
import math
import os
from collections.abc import Mapping

from warmfleet.airflow.deployment.database import deployment_name
from warmfleet.airflow.executor.bundles import bundle_for
from warmfleet.airflow.executor.environment import worker_files, worker_variables
from warmfleet.airflow.executor.local_variables import LocalVariables
from warmfleet.airflow.executor.tickets import Ticket
from warmfleet.airflow.executor.uploads import Uploads
from warmfleet.client import Client
from warmfleet.model.base import MAX_NAME_LENGTH
from warmfleet.model.errors import SpecError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import NewJob, Workload
from warmfleet.spec import Spec, load_spec

_MAX_PRIORITY = 1000
_EXACT_WEIGHTS = 500
_MAX_WEIGHT = 2**31
# The keys that the Kubernetes executor reads. A DAG may carry them for its other tasks, in `default_args`.
_OTHER_EXECUTORS_KEYS = ("pod_override", "pod_template_file")


class JobBuilder:
    """Builds the jobs for one controller, and sends it the files that they need."""

    def __init__(self, client: Client, embedded: bool) -> None:
        self.uploads = Uploads(client)
        self._local = LocalVariables() if embedded else None
        self._envs, self._secrets = worker_variables(self._local)
        self._deployment = deployment_name()

    def owner_of(self, ticket: Ticket) -> Owner | None:
        task = ticket.task
        return task and Owner(deployment=self._deployment, dag_id=task.dag_id, run_id=task.run_id)

    def build(self, ticket: Ticket) -> NewJob:
        workload, task = ticket.workload, ticket.task
        spec, priority = Spec(), _MAX_PRIORITY  # Airflow too puts callbacks before tasks
        if task is not None:
            spec, priority = read_executor_config(workload.ti.executor_config, workload.ti.priority_weight)
        if self._local is not None:
            self._local.restore()
        bundle = None
        if hasattr(workload, "bundle_info"):
            bundle = bundle_for(workload.bundle_info.name, os.fspath(workload.dag_rel_path))
        environment = {
            "workdir": self.uploads.of(bundle.folder) if bundle and bundle.folder else None,
            "file_mounts": {place: self.uploads.of(path) for place, path in worker_files().items()},
            "envs": self._envs,
            "secrets": self._secrets,
        }
        body = {
            "workload": workload.model_dump(mode="json", exclude={"token"}),
            "bundle": bundle and bundle.config,
            "is_dags_folder": bundle and bundle.is_dags_folder,
        }
        return NewJob(
            spec=spec.model_copy(update=environment),
            workload=Workload(body=json.dumps(body), token=workload.token),
            name=(task.task_id if task else workload.display_name)[:MAX_NAME_LENGTH],
            priority=priority,
            key=ticket.job_key,
            work=task and Work(task_id=task.task_id, map_index=task.map_index, try_number=task.try_number),
        )


def read_executor_config(executor_config: Mapping[str, object] | None, weight: int) -> tuple[Spec, int]:
    """Return a spec with the task's resources, and the priority of its job."""
    given = {key: value for key, value in (executor_config or {}).items() if key not in _OTHER_EXECUTORS_KEYS}
    resources, priority = given.pop("resources", None), given.pop("priority", None)
    if given:
        raise SpecError(
            f"executor_config: unknown key {next(iter(given))!r}. The Warmfleet executor takes `resources` and "
            "`priority`, as in {'resources': {'cpus': 2}, 'priority': 10}."
        )
    if priority is not None and (type(priority) is not int or abs(priority) > _MAX_PRIORITY):
        raise SpecError(f"executor_config: `priority` is {priority!r}. Give a whole number from -1000 to 1000.")
    try:
        spec = Spec() if resources is None else load_spec({"resources": resources}, kind="job")
    except SpecError as error:
        raise SpecError(f"executor_config: {error}") from None
    return spec, (spec.priority or priority_of(weight)) if priority is None else priority


def priority_of(weight: int) -> int:
    """Return the priority for a `priority_weight`. Weights beyond 500 keep their order if they differ by 4%."""
    size = min(abs(weight), _MAX_WEIGHT)
    if size > _EXACT_WEIGHTS:
        share = math.log(size / _EXACT_WEIGHTS, _MAX_WEIGHT / _EXACT_WEIGHTS)
        size = _EXACT_WEIGHTS + math.ceil(share * (_MAX_PRIORITY - _EXACT_WEIGHTS))
    return size if weight > 0 else -size
