"""`@task.warmfleet` against a real controller and real workers."""

import inspect
import shutil
import subprocess

import psutil
import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tests.airflow.runner import Runner
from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet.airflow import JobTrigger
from warmfleet.airflow.failures import JobFailedError
from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.client import FleetHandle


@pytest.fixture
def log(monkeypatch):
    """What operators and triggers write."""
    records = []
    monkeypatch.setattr(WarmfleetOperator, "write", staticmethod(records.append))
    monkeypatch.setattr(JobTrigger, "_write", staticmethod(records.append))
    return records


def load():
    import uuid

    print("loading")
    return uuid.uuid4().hex


def load_another_way():
    import uuid

    return uuid.uuid4().hex


def whoami(token, then="return"):
    import os
    import time

    if then == "raise":
        raise KeyError("asked to")
    if then == "crash":
        os.kill(os.getpid(), 9)
    if then == "hang":
        print("hanging")
        time.sleep(600)
    return {"token": token, "pid": os.getpid(), "worker": os.environ["WARMFLEET_REPLICA_ID"]}


def called(function, pool, *args, options=None, **kwargs):
    with DAG("d"):
        decorate = task.warmfleet(worker_pool=pool, task_id=unique_name("call"), **options or {})
        return decorate(function)(*args, **kwargs).operator


def warm_call(pool, then="return", loader=load, **options):
    return called(whoami, pool, then=then, options={"warm": {"token": loader}, **options})


def ready_pool(client, name=None, **spec):
    name = name or unique_name("pool")
    client.wait_ready(client.apply_pool(name, {"pool": {"workers": 1}, **spec}), timeout=120)
    return name


@pytest.mark.parametrize("deferrable", [True, False])
def test_a_call_takes_arguments_and_gives_its_result_and_prints(run, pool, deferrable, log):
    def describe(first, token, second, *, third=3, ds=None, params=None, **rest):
        import time

        print("said", first)
        time.sleep(0.6)
        return [first, len(token), second, third, ds, params, rest]

    options = {"warm": {"token": load}, "deferrable": deferrable}
    operator = called(describe, pool, "{{ ds }}é", (1, None), options=options, extra={"a": 1.5})

    result = run(operator, ds="2030-01-01", params={"n": 1})

    assert result == ["2030-01-01é", 32, [1, None], 3, "2030-01-01", {"n": 1}, {"extra": {"a": 1.5}}]
    assert bool(run.triggers) == deferrable
    assert {"loading", "said 2030-01-01é"} <= set(log)


def test_positional_only_starred_and_async_functions_work(run, pool):
    async def gather(first, /, *others, conn):
        import asyncio

        await asyncio.sleep(0)
        return [first, others, len(conn)]

    assert run(called(gather, pool, 1, 2, 3, options={"warm": {"conn": load}})) == [1, [2, 3], 32]


def test_a_loader_runs_once_across_tasks_functions_and_runs(run, pool, log):
    def another(token):
        return token

    first = run(warm_call(pool))

    assert Runner()(warm_call(pool)) == first
    assert run(called(another, pool, options={"warm": {"token": load}})) == first["token"]
    assert log.count("loading") == 1


def test_changed_loader_code_or_a_new_pool_version_loads_again(run, pool, client):
    tokens = [run(warm_call(pool))["token"], run(warm_call(pool, loader=load_another_way))["token"]]
    ready_pool(client, pool, envs={"VERSION": "2"})
    tokens.append(run(warm_call(pool))["token"])

    assert len(set(tokens)) == 3


def test_a_call_goes_to_the_worker_that_has_its_value_loaded(run, client):
    pool = ready_pool(client, pool={"workers": 2})
    holder = client.submit(None, pool, reserve=True)
    held = wait_until(lambda: client.job(holder).replica_id)
    on_the_other = run(warm_call(pool))
    on_the_held = run(warm_call({**handle_of(client, pool), "reservation": holder.id}, loader=load_another_way))
    client.wait(client.cancel(holder))
    assert on_the_held["worker"] == str(held) != on_the_other["worker"]

    for _ in range(3):
        assert run(warm_call(pool)) == on_the_other
        assert run(warm_call(pool)) == on_the_other
        assert run(warm_call(pool, loader=load_another_way)) == on_the_held


def handle_of(client, pool):
    return FleetHandle.of(client.status(pool)).to_json()


def test_resident_processes_are_bounded_and_end_when_unused(run, client):
    bounded = ready_pool(client, envs={"WARMFLEET_MAX_RESIDENTS": "1"})
    first, second = run(warm_call(bounded)), run(warm_call(bounded, loader=load_another_way))
    assert (psutil.pid_exists(first["pid"]), psutil.pid_exists(second["pid"])) == (False, True)

    brief = ready_pool(client, envs={"WARMFLEET_RESIDENT_IDLE_SECONDS": "0.2"})
    unused = run(warm_call(brief))
    wait_until(lambda: not psutil.pid_exists(unused["pid"]))
    assert run(warm_call(brief))["token"] != unused["token"]


def test_a_function_sees_the_workdir_and_what_setup_installed_but_not_airflow(run, client, tmp_path):
    def look():
        import importlib.util

        import installed
        import shipped

        return [shipped.VALUE, installed.VALUE, importlib.util.find_spec("airflow") is not None]

    (tmp_path / "shipped.py").write_text("VALUE = 1")
    setup = """echo 'VALUE = 2' > "$(python3 -c 'import site; print(site.getsitepackages()[0])')/installed.py\""""

    assert run(called(look, ready_pool(client, workdir=str(tmp_path), setup=setup))) == [1, 2, False]


def test_a_worker_may_have_another_python(run, client):
    def version(path: list[int] | None = None):
        import sys

        return sys.version_info[:2]

    program = "import sys; print(sys.executable)"
    found = shutil.which("python3.9") and subprocess.run(["python3.9", "-c", program], capture_output=True, text=True)
    if not found or found.returncode:
        pytest.skip("needs python3.9 on the PATH")

    assert run(called(version, ready_pool(client, envs={"WARMFLEET_PYTHON": found.stdout.strip()}))) == [3, 9]


def test_an_exception_shows_the_dag_files_line_and_keeps_the_process_warm(run, pool):
    lines, first = inspect.getsourcelines(whoami)
    number = first + next(at for at, line in enumerate(lines) if "raise KeyError" in line)
    before = run(warm_call(pool))

    with pytest.raises(JobFailedError) as failure:
        run(warm_call(pool, "raise"))

    assert f'test_function_tasks.py", line {number}, in whoami\n    raise KeyError("asked to")' in str(failure.value)
    assert str(failure.value).count("Traceback") == 1
    assert run(warm_call(pool)) == before


@pytest.mark.parametrize(
    ("ending", "message"), [("crash", "SIGKILL"), ("timeout", "time limit"), ("cancel", "CANCELLED")]
)
def test_a_crash_timeout_or_cancel_ends_only_that_process(run, pool, client, ending, message):
    def cancel():
        (job,) = client.jobs(pool, active=True).jobs
        wait_until(lambda: "hanging" in client.logs(job))
        client.cancel(job)

    bystander, before = run(warm_call(pool, loader=load_another_way)), run(warm_call(pool))
    options = {"spec": {"timeout": 1}} if ending == "timeout" else {}

    with pytest.raises(JobFailedError, match=message):
        run(
            warm_call(pool, "crash" if ending == "crash" else "hang", **options),
            deferred=cancel if ending == "cancel" else None,
        )

    assert not psutil.pid_exists(before["pid"])
    assert run(warm_call(pool))["token"] != before["token"]
    assert run(warm_call(pool, loader=load_another_way)) == bystander


def test_a_loader_that_fails_is_named_and_tried_again(run, pool):
    def flaky():
        import os

        if not os.path.exists("tried"):
            os.mkdir("tried")
            raise OSError("no model yet")
        return "loaded"

    with pytest.raises(JobFailedError, match="warm loader of 'token' raised OSError: no model yet"):
        run(warm_call(pool, loader=flaky))
    assert run(warm_call(pool, loader=flaky))["token"] == "loaded"


def test_a_value_that_cannot_travel_is_named(run, pool, client):
    def tags(rows):
        return {"tags": [iter(rows)]}

    with pytest.raises(AirflowFailException, match=r"argument rows\[1\] is of type object"):
        run(called(tags, pool, [1, object()]))
    assert not client.jobs(pool).jobs

    with pytest.raises(JobFailedError, match=r"result\['tags'\]\[0\] is of type list_iterator"):
        run(called(tags, pool, [1]))


def test_a_function_can_skip_its_task(run, pool):
    def nothing_new():
        raise SystemExit(99)

    with pytest.raises(AirflowSkipException):
        run(called(nothing_new, pool, options={"skip_on_exit_code": 99}))


def test_a_secret_reaches_the_function_and_not_its_traceback(run, pool, log):
    def leak():
        import os

        raise ValueError(f"refused {os.environ['KEY']} of {len(os.environ['KEY'])}")

    with pytest.raises(JobFailedError, match=r"refused \*\*\* of 14") as failure:
        run(called(leak, pool, options={"secrets": {"KEY": "{{ key }}"}}), key="swordfish-1234")
    assert "swordfish" not in str(failure.value) + str(log) + str(run.triggers)
