"""What the scheduler loads for the tasks that it forks."""

import os
import subprocess
import sys

import pytest

PRELOAD = """
import sys
from warmfleet.airflow.preloading import preload_for_local_tasks
preload_for_local_tasks()
"""


def last_line_of(program, **variables):
    command, env = [sys.executable, "-c", program], {**os.environ, **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.splitlines()[-1]


@pytest.mark.parametrize(("executor", "loads"), [("CeleryExecutor", False), ("CeleryExecutor,LocalExecutor", True)])
def test_only_a_scheduler_with_the_local_executor_preloads(executor, loads):
    program = f"{PRELOAD}print('warmfleet.client' in sys.modules)"
    assert last_line_of(program, AIRFLOW__CORE__EXECUTOR=executor) == str(loads)


def test_a_job_task_imports_nothing_more_of_warmfleet_or_its_libraries(run, pool):
    program = f"""
import airflow.sdk.execution_time.task_runner
from tests.airflow.runner import Runner
{PRELOAD}
before = set(sys.modules)
from warmfleet.airflow import PoolJobOperator
Runner()(PoolJobOperator(task_id="job", worker_pool={pool!r}, run="true", deferrable=False))
libraries = ("warmfleet", "requests", "urllib3", "tenacity", "pydantic", "yaml")
print(sorted(name for name in set(sys.modules) - before if name.startswith(libraries)))
"""
    assert last_line_of(program, PYTHONPATH=os.pathsep.join(sys.path)) == "[]"
