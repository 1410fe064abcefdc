"""A bundle on disk that Airflow parses, and one worker that runs the functions of its DAGs."""

import contextlib
import importlib
import sys
import textwrap
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import DagBag

from tests.support.controller import Controller

HEADER = """\
from airflow.sdk import DAG, dag, task
from warmfleet.airflow import PoolBatchOperator
"""


class Bundle:
    def __init__(self, folder, client):
        self.folder, self.client = folder, client

    def write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))
        return self

    def dag(self, source, name="etl.py", header=HEADER):
        """Write a DAG file. Unless it makes a DAG itself, its function `main` becomes the one task of a DAG."""
        source = header + textwrap.dedent(source).lstrip("\n")
        if "DAG(" not in source and "@dag" not in source:
            source += "\nwith DAG('d'):\n    task.warmfleet(worker_pool='p', task_id='main')(main)()\n"
        return self.write({name: source})

    @contextlib.contextmanager
    def parsed(self, name="etl.py"):
        """Parse a file as a process of Airflow's would, and forget its modules afterwards."""
        path, bytecode = list(sys.path), sys.dont_write_bytecode
        sys.path.append(str(self.folder))
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield DagBag(self.folder / name, safe_mode=False, bundle_path=self.folder)
        finally:
            places = {key: str(getattr(each, "__spec__", None)) for key, each in list(sys.modules.items())}
            for key in [key for key, place in places.items() if str(self.folder) in place]:
                del sys.modules[key]
            sys.path[:], sys.dont_write_bytecode = path, bytecode

    def error(self):
        with self.parsed() as bag:
            (error,) = bag.import_errors.values()
            return error

    def arguments(self, task_id="main", name="etl.py"):
        with self.parsed(name) as bag:
            assert not bag.import_errors, "\n".join(bag.import_errors.values())
            (dag,) = (each for each in bag.dags.values() if each.has_task(task_id))
            operator = dag.get_task(task_id)
            operator = operator.unmap({"op_kwargs": {}}) if operator.is_mapped else operator
            return operator.job_arguments({}, self.client)

    def job(self, task_id="main", name="etl.py", python=None, **options):
        """Run a task. By default the worker's Python has no libraries."""
        arguments = self.arguments(task_id, name)
        if python:
            arguments["spec"] = {"envs": {"WARMFLEET_PYTHON": python}}
        return self.client.wait(self.client.submit(pool="p", **arguments | options), timeout=120)

    def result(self, *args, **options):
        job = self.job(*args, **options)
        assert job.status == "SUCCEEDED", job.reason
        return job.result


@pytest.fixture(scope="package")
def worker(tmp_path_factory):
    """A controller whose pool "p" has one worker."""
    with contextlib.closing(Controller(tmp_path_factory.mktemp("controller"))) as controller:
        with controller.start().client() as client:
            client.wait_ready(client.apply_pool("p", {"pool": {"workers": 1}}), timeout=120)
        yield controller


@pytest.fixture
def new_bundle(worker, tmp_path):
    with worker.client() as client:
        yield lambda name: Bundle(Path(tmp_path, name), client)


@pytest.fixture
def bundle(new_bundle):
    return new_bundle("dags")
