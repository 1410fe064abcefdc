"""What holds for operators before they run."""

import json
import subprocess
import sys
from datetime import datetime

import pytest
from airflow.sdk import DAG
from airflow.serialization.serialized_objects import DagSerialization

import warmfleet.airflow as provider
from warmfleet.airflow.deployment.identity import generation_of

SPEC = {"spec": "spec.yaml", "envs": {"A": "{{ ds }}"}, "secrets": {"B": "{{ var.value.b }}"}, "spec_overrides": {}}
ARGUMENTS = {
    "JobCancelOperator": {"job_id": 1},
    "JobSensor": {"job_id": 1},
    "OneOffJobOperator": {"run": "true", **SPEC},
    "PoolDownOperator": {"name": "p"},
    "PoolJobOperator": {"worker_pool": "p", "run": "true", **SPEC},
    "PoolReadySensor": {"name": "p"},
    "PoolUpOperator": {"name": "p", **SPEC},
    "RegistrationSensor": {"name": "p"},
    "ReplicaDownOperator": {"name": "p", "replica_id": 1},
    "ServiceDownOperator": {"pattern": "s-*"},
    "ServicePromoteOperator": {"update": "s"},
    "ServiceReadySensor": {"name": "s"},
    "ServiceRollbackOperator": {"update": "s", "to_version": 1},
    "ServiceUpOperator": {"name": "s", **SPEC},
    "ServiceUpdateOperator": {"name": "s", **SPEC},
    "WorkerAcquireOperator": {"worker_pool": "p"},
    "WorkerReleaseOperator": {"worker": "{{ handle }}"},
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_operator_survives_serialization_plain_and_mapped(name):
    def stored():
        operator_class, (first, value), *_ = getattr(provider, name), *ARGUMENTS[name].items()
        rest = {key: each for key, each in ARGUMENTS[name].items() if key != first}
        with DAG("d", default_args={"conn_id": "prod"}) as dag:
            operator_class(task_id="plain", **ARGUMENTS[name])
            operator_class.partial(task_id="mapped", **rest).expand(**{first: [value]})
        return json.dumps(DagSerialization.to_dict(dag), sort_keys=True)

    assert stored() == stored(), "every parse would make a new version of the DAG"
    dag = DagSerialization.from_dict(json.loads(stored()))
    assert dag.get_task("mapped").task_type == name
    for argument, value in {**ARGUMENTS[name], "conn_id": "prod"}.items():
        if argument != "secrets":
            assert getattr(dag.get_task("plain"), argument) == value


def test_a_secret_is_in_no_rendered_field():
    from airflow.sdk.execution_time.task_runner import _serialize_rendered_fields

    with DAG("d"):
        operator = provider.PoolJobOperator(
            task_id="job", worker_pool="p", run="echo {{ key }}", secrets={"K": "{{ key }}"}, envs={"E": "{{ key }}"}
        )
    operator.render_template_fields({"key": "open-sesame"})

    assert operator.secrets == {"K": "open-sesame"}
    assert "open-sesame" not in json.dumps(_serialize_rendered_fields(operator))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("PoolJobOperator", {"worker_pool": "p", "resources": {"cpus": 2}}, "job_resources"),
        ("PoolUpOperator", {"spec": {}, "wait_for": "redy"}, "'ready', 'registered', None"),
        ("PoolUpOperator", {"spec": {}, "if_exists": "skip"}, "'update', 'reuse', 'fail'"),
        ("PoolDownOperator", {}, "either"),
        ("PoolDownOperator", {"name": "p", "pattern": "*"}, "either"),
        ("ServiceUpdateOperator", {"name": "s", "spec": "s.yaml", "promote": False}, "blue_green"),
        ("JobCancelOperator", {}, "which jobs"),
    ],
)
def test_a_mistake_shows_when_the_dag_is_parsed(name, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(provider, name)(task_id="t", **arguments)


def test_a_mapped_job_refuses_resources_too():
    with DAG("d"), pytest.raises(TypeError, match="job_resources"):
        provider.PoolJobOperator.partial(task_id="t", worker_pool="p", resources={"accelerators": "L4"})


def test_deferring_is_the_default_unless_configured_otherwise(monkeypatch):
    assert provider.JobSensor(task_id="t", job_id=1).deferrable
    monkeypatch.setenv("AIRFLOW__WARMFLEET__DEFERRABLE", "False")
    assert not provider.JobSensor(task_id="t", job_id=1).deferrable


def test_a_runs_generation_is_the_same_in_any_time_zone():
    assert generation_of(datetime.fromisoformat("2030-01-01T01:00:00.123456+01:00")) == 1_893_456_000_123


def test_importing_the_operators_loads_no_server_code_and_opens_no_socket():
    program = """
import sys
import airflow.sdk.bases.operator
before, connections = set(sys.modules), []
sys.addaudithook(lambda event, arguments: event == "socket.connect" and connections.append(arguments))
from warmfleet.airflow import *
import warmfleet.airflow.plugin
with airflow.sdk.DAG("d"), warm_pool("p", spec="p.yaml") as workers:
    PoolJobOperator(task_id="job", worker_pool=workers, run="true")
print("loaded", len(connections), *set(sys.modules) - before)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    connections, *modules = output.rpartition("loaded ")[2].split()

    assert connections == "0"
    assert "warmfleet.airflow.operators.jobs" in modules
    server = [f"warmfleet.{part}" for part in ("controller", "store", "policy", "backends", "balancer", "cli.")]
    assert [name for name in modules if name.startswith((*server, "aiohttp", "uvicorn", "alembic"))] == []
