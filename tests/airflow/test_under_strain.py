"""Airflow's own parts restart, stall and are crowded."""

import re
from datetime import datetime

import pytest

from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until
from warmfleet.model.identity import Owner

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.slow, pytest.mark.timeout(1200)]


def restart(airflow, part):
    airflow.stop(part)
    airflow.launch(part)


def wait_for_next_watcher(run, epoch):
    wait_until(lambda: run.jobs("job")[0]["epoch"] > epoch, PATIENCE, "another trigger to watch the job")


def watched(run):
    """Return the job's epoch once its first trigger has raised it, which is some time after that trigger starts."""
    run.wait_triggered("job")
    run.wait_started("job")
    return wait_until(lambda: run.jobs("job")[0]["epoch"], PATIENCE, "a trigger to watch the job")


def test_a_job_and_its_flood_of_output_survive_a_restart_of_the_triggerer(airflow, start):
    def memory():
        return sum(process.memory_info().rss for process in airflow.family("triggerer"))

    before = memory()
    quiet, flood = start("one_job"), start("flood")
    epoch = watched(quiet)
    wait_until(lambda: "line 60000\n" in flood.log("job"), PATIENCE, "the flood")
    assert memory() - before < 100 * 2**20

    restart(airflow, "triggerer")
    wait_for_next_watcher(quiet, epoch)
    quiet.go()
    wait_until(lambda: "line 100000" in flood.log("job"), PATIENCE, "the next trigger to go on with the log")
    flood.go().wait()

    assert quiet.wait().starts("job") == [quiet.xcom("job")]
    assert re.findall("^(before|after)$", quiet.log("job"), re.MULTILINE) == ["before", "after"]
    numbers = [int(number) for number in re.findall(r"^line (\d+)$", flood.log("job"), re.MULTILINE)]
    assert list(dict.fromkeys(numbers)) == list(range(1, 200_001))
    assert len(numbers) < 220_000
    assert "warmfleet_log_position" not in flood.xcoms("job")


def test_a_stalled_triggerer_that_wakes_up_leaves_the_job_alone(airflow, start):
    run = start("one_job")
    epoch = watched(run)
    with airflow.no_writer():  # or it could be paused holding SQLite's lock
        stalled = airflow.family("triggerer")
        for process in stalled:
            process.suspend()
    try:
        airflow.launch("triggerer", "second")
        wait_for_next_watcher(run, epoch)
    finally:
        for process in stalled:
            process.resume()
    wait_until(
        lambda: re.search("(?s)invoking on_kill.*trigger completed", run.log("job")), PATIENCE, "the wrong on_kill"
    )

    run.go().wait()

    assert (run.statuses(), run.starts("job")) == (["SUCCEEDED"], [run.xcom("job")])
    airflow.stop("second")


def test_a_task_marked_failed_while_no_triggerer_runs_loses_its_job(airflow, start):
    run = start("execution_timeout")
    run.wait_for("outlasts_it", "deferred")
    airflow.stop("triggerer")
    try:
        run.mark("failed", "outlasts_it")
        run.wait_statuses("outlasts_it", "CANCELLED")
    finally:
        airflow.launch("triggerer")
    run.wait("failed")


def test_jobs_that_fail_just_as_their_tasks_defer(airflow, start):
    run = start("fails_as_it_defers").wait("failed")

    assert list(run.states.values()) == ["failed"] * 20
    for step in range(20):
        assert re.search(f"(?s)JobFailedError.*last line of {step}$", run.log("job", step), re.MULTILINE)
    assert airflow.query("select * from log where event = 'state mismatch' and run_id = ?", run.run_id) == []


def test_a_timer_rings_on_time_beside_fifty_jobs_and_a_flood(airflow, start):
    crowd = start("crowd")
    wait_until(lambda: list(crowd.states.values()) == ["deferred"] * 50, PATIENCE, "fifty deferred tasks")
    (crowd.folder / "talk").touch()
    wait_until(lambda: "\n20000\n" in crowd.log("job", 0), PATIENCE, "the flood")

    timer = start("timer").wait()

    # Not from the trigger's log, whose last lines can be missing beside a flood.
    ((rang,),) = airflow.query(
        "select scheduled_dttm from task_instance where run_id = ? and dag_id = 'timer'", timer.run_id
    )
    late = datetime.fromisoformat(f"{rang}+00:00").timestamp() - timer.xcom("timer")
    crowd.mark("failed")
    crowd.wait_nothing_left()
    assert late < 3  # the timer looks at its clock once a second


def test_the_sweep_catches_runs_that_ended_or_were_deleted_during_an_outage(airflow, start):
    marked, deleted, live = (start("owns_a_pool") for _ in range(3))
    for run in (marked, deleted, live):
        watched(run)
    foreign = Owner(deployment="another Airflow", dag_id="owns_a_pool", run_id="unknown here")
    airflow.client.apply_pool("foreign", {"pool": {"min_workers": 0, "max_workers": 1}}, owner=foreign, owned=True)

    airflow.stop("scheduler")
    airflow.controller.kill()
    for run in (marked, deleted):
        run.mark("failed")
    airflow.api("DELETE", deleted.path)
    airflow.stop("api-server")
    airflow.controller.start()
    assert marked.fleets()
    assert deleted.fleets()
    airflow.launch("api-server")
    airflow.launch("scheduler")

    marked.wait_nothing_left()
    deleted.wait_nothing_left()
    assert not airflow.client.status("foreign").removing
    airflow.wait_healthy(PATIENCE)
    assert live.go().wait().starts("job") == [live.xcom("job")]
    airflow.client.down("foreign")
