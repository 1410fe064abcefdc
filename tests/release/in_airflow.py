"""Describe what Airflow is told of and what it stores: class paths, options, XComs and deferred tasks."""

import json
import pkgutil
from importlib.metadata import distribution

import pytest
from airflow.sdk import DAG, task
from airflow.sdk.bases.operator import BaseOperator

import warmfleet.airflow as ours
from tests.airflow.runner import WORD_SERVICE, Runner
from tests.release.snapshot import argument
from tests.support.board import Board
from warmfleet.airflow.decorators.task import PoolFunctionOperator
from warmfleet.airflow.plugin import WarmfleetPlugin
from warmfleet.airflow.provider_info import get_provider_info


def provider():
    """Describe what Airflow reads through the package's entry points."""
    points = distribution("airflow-provider-warmfleet").entry_points
    (info,) = [point.load()() for point in points.select(group="apache_airflow_provider")]
    (plugin,) = [point.load() for point in points.select(group="airflow.plugins")]
    (connection,) = info["connection-types"]
    options = info["config"]["warmfleet"]["options"]
    return {
        "entry points": [f"{point.group}/{point.name}={point.value}" for point in points if "airflow" in point.group],
        "options": [argument(name, option["default"]) for name, option in options.items()],
        f"connection type {connection['connection-type']}": list(connection["conn-fields"]),
        "decorators": [decorator["name"] for decorator in info["task-decorators"]],
        "commands": [command.name for path in info["cli"] for command in pkgutil.resolve_name(path)()],
        "link keys": [pkgutil.resolve_name(path)().xcom_key for path in info["extra-links"]],
        f"plugin {plugin.name} listens to": [n for each in plugin.listeners for n in dir(each) if n.startswith("on_")],
        f"plugin {plugin.name} views": [f"{view['destination']}/{view['url_route']}" for view in plugin.external_views],
    }


def stored_paths():
    """Return the import paths that Airflow keeps in its database or reads from the provider's description."""
    info = get_provider_info()
    exported = [getattr(ours, name) for name in ours.__all__]
    classes = [PoolFunctionOperator, WarmfleetPlugin, *(each for each in exported if isinstance(each, type))]
    named = [*info["extra-links"], *info["cli"], *(each["class-name"] for each in info["task-decorators"])]
    return sorted({*named, *map(_path_of, classes)})


def _path_of(cls):
    return f"{cls.__module__}.{cls.__name__}"


def answer():
    return 42


def run_every_task(controller, folder):
    """Run each operator and sensor once. Return the shapes of their XComs, and the triggers that they deferred to."""
    connection = {"conn_type": "warmfleet", "host": controller.url, "password": controller.token}
    deferrals = {}
    defer = BaseOperator.defer

    def note_deferral(self, *, trigger, method_name, **options):
        path, arguments = trigger.serialize()
        operator = _path_of(type(self))
        deferrals[operator] = {"operator": operator, "method": method_name, "trigger": path, "kwargs": arguments}
        defer(self, trigger=trigger, method_name=method_name, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_WARMFLEET_DEFAULT", json.dumps(connection))
        patch.setenv("AIRFLOW__WARMFLEET__WORKER_WAIT_SECONDS", "0")
        patch.setenv("AIRFLOW__WARMFLEET__MIN_DEFERRAL_SECONDS", "0")
        patch.setattr(BaseOperator, "defer", note_deferral)
        run = Runner()
        _run_job_tasks(run, Board(folder))
        _run_service_tasks(run)
    return {name: _shape(xcoms) for name, xcoms in run.xcoms.items()}, list(deferrals.values())


def _task(name, /, **arguments):
    return getattr(ours, name)(task_id=name, **arguments)


def _run_job_tasks(run, board):
    result = "echo 1 > $WARMFLEET_RESULT; touch $WARMFLEET_OUTPUTS/file"
    pool = run(_task("PoolUpOperator", spec={"pool": {"workers": 1}}))
    run(_task("PoolReadySensor", name=pool))
    with DAG("d"):
        # A job task pushes its handle only if a task downstream may read it.
        job = _task("PoolJobOperator", worker_pool=pool, run=board.hold("job", result))
        _task("JobSensor", job_id=job.job_id)
        function = task.warmfleet(answer, task_id="task.warmfleet", worker_pool=pool)().operator
    run(job, deferred=lambda: board.open("job"))
    run(_task("JobSensor", job_id=run.xcoms["PoolJobOperator"]["warmfleet_job"]))
    run(function)
    batch = _task("PoolBatchOperator", worker_pool=pool, items=[1], run=board.hold("batch", result))
    run(batch, deferred=lambda: board.open("batch"))
    run(_task("OneOffJobOperator", run=result))
    worker = run(_task("WorkerAcquireOperator", worker_pool=pool))
    queued = ours.PoolJobOperator(task_id="not_waited_for", worker_pool=pool, run="true", wait_for_completion=False)
    run(queued)
    run(_task("JobCancelOperator", job_id=run.xcoms["not_waited_for"]["job_id"]))
    run(_task("WorkerReleaseOperator", worker=worker))
    run(_task("ReplicaDownOperator", name=pool, replica_id=worker["replica_id"]))
    run(_task("PoolDownOperator", name=pool, cancel_jobs=True))


def _run_service_tasks(run):
    run(_task("ServiceUpOperator", name="api", spec=WORD_SERVICE))
    run(_task("RegistrationSensor", name="api"))
    run(_task("ServiceReadySensor", name="api"))
    changed = {**WORD_SERVICE, "envs": {"WORD": "two"}}
    update = run(_task("ServiceUpdateOperator", name="api", spec=changed, mode="blue_green", promote=False))
    run(_task("ServicePromoteOperator", update=update))
    run(_task("ServiceRollbackOperator", update="api", to_version=1))
    run(_task("ServiceDownOperator", name="api"))


def _shape(value, path=""):
    """Return `path=type` for each leaf of a JSON value."""
    if isinstance(value, dict):
        return [leaf for key, part in sorted(value.items()) for leaf in _shape(part, f"{path}.{key}".lstrip("."))]
    if isinstance(value, list) and value:
        return _shape(value[0], f"{path}[]")
    return [f"{path}={'None' if value is None else type(value).__name__}"]
