"""The example DAG under a real Airflow, with nothing changed but where its specs run."""

import contextlib

import yaml

from tests.support.airflow import ROOT, Airflow
from tests.support.controller import Controller


@contextlib.contextmanager
def search_index_run(folder, resources, **controller_options):
    airflow = Airflow(folder, dags=[ROOT / "dags"])
    airflow.controller = Controller(folder / "cluster-controller", **controller_options)
    for name in ("indexer", "search"):
        path = folder / f"dags/specs/{name}.yaml"
        path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), "resources": resources}))
    with airflow.running():
        yield airflow.run("search_index")
