"""A task that version 0.1.0 deferred resumes under today's code.

The class paths, the trigger arguments and the events here are spelled as 0.1.0 stored them. Never update them.
"""

import asyncio
import pkgutil
from types import SimpleNamespace

import pytest

from tests.airflow.runner import first_event
from warmfleet.airflow import PoolBatchOperator, PoolDownOperator, PoolJobOperator, PoolReadySensor, WarmfleetHook

pytestmark = pytest.mark.usefixtures("run")

START_OF_LOG = {"attempt": 1, "offset": 0, "copied": 0, "in_setup": False, "capped": False}


def fire(class_path, wait):
    return asyncio.run(first_event(pkgutil.resolve_name(class_path)(wait=wait)))


def resume(operator, method, event):
    pushed = {}
    instance = SimpleNamespace(task=operator, xcom_push=lambda key, value: pushed.update({key: value}))
    return operator.resume_execution(method, {"event": event}, {"ti": instance}), pushed


def stored_job_wait(run, operator, client, log):
    """Submit the operator's job, and return the trigger's argument for it."""
    run(operator)
    job = client.job(run.xcoms[operator.task_id]["job_id"])
    work = {"task_id": operator.task_id, "map_index": -1, "generation": 0, "try_number": 1}
    of_job = {"controller_id": job.controller_id, "job_id": job.id, "goal": "ended", "work": work, "epoch": job.epoch}
    return {"conn_id": None, "deadline": None, **of_job, "log": log}


def stored_fleet_wait(fleet, goal):
    handle = {"controller_id": fleet.controller_id, "id": fleet.id, "name": fleet.name, "kind": "pool", "version": 1}
    handle |= {"endpoint": None, "preview_endpoint": None}
    return {"conn_id": None, "deadline": None, "goal": goal, "fleets": [handle], "kind": None}


def test_a_job(run, pool, client):
    script = "echo 42 > $WARMFLEET_RESULT"
    operator = PoolJobOperator(task_id="job", worker_pool=pool, run=script, wait_for_completion=False)
    wait = stored_job_wait(run, operator, client, START_OF_LOG)

    event = fire("warmfleet.airflow.triggers.JobTrigger", wait)

    for each in (event, {"wait": wait}):
        assert resume(operator, "resume_job", each) == (42, {"outputs": None})


def test_a_batch(run, pool, client):
    script = "echo $WARMFLEET_ITEM > $WARMFLEET_RESULT"
    operator = PoolBatchOperator(task_id="job", worker_pool=pool, items=[1, 2], run=script, wait_for_completion=False)
    wait = stored_job_wait(run, operator, client, log=None)

    event = fire("warmfleet.airflow.batch_progress.BatchTrigger", wait)

    for each in (event, {"wait": wait}):
        summary, _ = resume(operator, "resume_job", each)
        assert [item.result for item in WarmfleetHook().results(summary)] == [1, 2]


def test_a_fleet_that_becomes_ready_and_then_goes(pool, client):
    fleet = client.status(pool)
    ready, gone = stored_fleet_wait(fleet, "ready"), stored_fleet_wait(fleet, "gone")
    (handle,) = ready["fleets"]

    event = fire("warmfleet.airflow.triggers.FleetTrigger", ready)
    assert event == {"fleet": handle, "wait": ready}
    sensor = PoolReadySensor(task_id="ready", name=pool)
    assert resume(sensor, "resume_fleet", event) == ({**handle, "conn_id": None}, {"version": 1})

    client.down(pool, wait=False)
    event = fire("warmfleet.airflow.triggers.FleetTrigger", gone)
    assert event == {"wait": gone}
    assert resume(PoolDownOperator(task_id="down", name=pool), "resume_fleet", event) == (None, {})


def test_a_wait_that_ran_out_of_time(client):
    wait = {"conn_id": None, "deadline": 1.0, "goal": "registered", "fleets": ["late"], "kind": None}
    message = "No service or pool named 'late' appeared in time."
    event = fire("warmfleet.airflow.triggers.FleetTrigger", wait)
    assert event == {"error": "wait_timeout", "message": message, "wait": wait}
