"""What mypy makes of a DAG that takes `task` from `warmfleet.airflow`."""

import inspect
import re
import subprocess
import sys

import airflow.sdk
import pytest

import warmfleet.airflow
from tests.support.airflow import ROOT
from warmfleet.airflow.decorators.options import TaskOptions
from warmfleet.airflow.decorators.task import PoolFunctionOperator

# A line that mypy must refuse ends in a comment with the error's code.
DAG_FILE = """
from airflow.sdk import DAG
from warmfleet.airflow import task, warm_pool

def load_model() -> list[str]:
    return []

with DAG("typed"), warm_pool("p", workers=2) as pool:

    @task.warmfleet(worker_pool=pool, warm={"model": load_model}, connections=["db"], retries=2)
    def embed(text: str, model: list[str]) -> int:
        return len(model)

    @task.warmfleet
    def double(number: int) -> int:
        return 2 * number

    @task(retries=1)
    def ordinary(number: int) -> None: ...

    double(embed("text")) >> ordinary(1)
    embed.override(task_id="many").expand(text=["a"])
    count: int = embed.function("text", [])
    text: str = embed.function("text", [])  # assignment
    ordinary()  # call-arg
    task.warmfleet(conections=["db"])  # call-overload
    task.warmfleet(retries="two")  # call-overload
"""


def test_the_typed_task_is_airflows_own():
    assert warmfleet.airflow.task is airflow.sdk.task


def test_the_typed_options_are_the_operators_arguments():
    constructors = [
        each.__init__ for each in PoolFunctionOperator.__mro__ if issubclass(each, airflow.sdk.BaseOperator)
    ]
    arguments = {name for each in constructors for name in inspect.signature(each).parameters}
    supplied = {"self", "kwargs", "python_callable", "op_args", "op_kwargs", "kwargs_to_upstream", "multiple_outputs"}
    refused = {"run", "resources"}

    assert arguments - supplied - refused == TaskOptions.__optional_keys__


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_mypy_accepts_a_call_without_the_warm_parameters_and_refuses_a_misspelt_option(tmp_path):
    (tmp_path / "typed_dag.py").write_text(DAG_FILE)
    expected = {(at, line.partition("# ")[2]) for at, line in enumerate(DAG_FILE.split("\n"), 1) if "# " in line}

    # The project's own settings, so that the cache of `make lint` serves.
    command = [sys.executable, "-m", "mypy", tmp_path / "typed_dag.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    errors = re.findall(r"typed_dag\.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    assert {(int(at), code) for at, code in errors} == expected, output
