import pytest
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
)

from tests.airflow.runner import WORD_SERVICE
from warmfleet.airflow import JobSensor, PoolReadySensor, RegistrationSensor, ServiceReadySensor

both_ways = pytest.mark.parametrize("deferrable", [True, False])
soft_or_hard = pytest.mark.parametrize("soft_fail", [True, False])


def test_registration_waits_for_a_fleet_to_appear(run, client):
    sensor = RegistrationSensor(task_id="wait", name="api")
    handle = run(sensor, deferred=lambda: client.apply_service("api", WORD_SERVICE, wait=False))
    assert handle["endpoint"] == client.status("api").endpoint


@both_ways
def test_readiness(run, client, deferrable):
    client.apply_service("api", WORD_SERVICE)
    handle = run(ServiceReadySensor(task_id="wait", name="api", deferrable=deferrable))
    assert client.status(handle).ready


def test_a_name_stands_for_whichever_version_comes_during_the_wait(run, client):
    client.apply_pool("p", {"pool": {"workers": 1}, "setup": "sleep 300"})
    sensor = PoolReadySensor(task_id="wait", name="p")
    assert run(sensor, deferred=lambda: client.apply_pool("p", {"pool": {"workers": 1}}))["version"] == 2


@both_ways
@soft_or_hard
def test_a_timeout(run, deferrable, soft_fail):
    with pytest.raises(AirflowSkipException if soft_fail else AirflowSensorTimeout) as caught:
        run(RegistrationSensor(task_id="wait", name="api", timeout=0.3, soft_fail=soft_fail, deferrable=deferrable))
    assert "'api' appeared" in str(caught.value.__cause__ or caught.value)


@both_ways
@soft_or_hard
def test_a_failed_job_ends_the_wait_early(run, client, pool, deferrable, soft_fail):
    job = client.submit({"run": "sleep 0.3; echo out of cheese; exit 1"}, pool)
    with pytest.raises(AirflowSkipException if soft_fail else AirflowFailException) as caught:
        run(JobSensor(task_id="wait", job_id=job.id, soft_fail=soft_fail, deferrable=deferrable))
    assert "out of cheese" in str(caught.value.__cause__ or caught.value)


def test_a_failed_fleet_ends_the_wait_early(run, client):
    client.apply_pool("p", {"pool": {"workers": 1}, "setup": "echo out of cheese; exit 1"})
    with pytest.raises(AirflowFailException, match="out of cheese"):
        run(PoolReadySensor(task_id="wait", name="p"))


def test_a_missing_fleet_or_one_of_the_other_kind_fails_at_once(run, pool):
    with pytest.raises(AirflowFailException, match="no pool named 'nowhere'"):
        run(PoolReadySensor(task_id="wait", name="nowhere"))
    with pytest.raises(AirflowFailException, match="is a pool"):
        run(ServiceReadySensor(task_id="wait", name=pool))


def test_a_job_sensor_that_times_out_leaves_the_job(run, client, pool):
    job = client.submit({"run": "sleep 300"}, pool)
    with pytest.raises(AirflowSensorTimeout):
        run(JobSensor(task_id="wait", job_id=job.id, timeout=0.3))
    assert client.job(job).status in ("PENDING", "STARTING", "RUNNING")


def test_reschedule_mode_looks_once_and_never_defers(run, client, tmp_path):
    gate = tmp_path / "go"
    fleet = client.apply_pool("p", {"pool": {"workers": 1}, "setup": f"until [ -e {gate} ]; do sleep 0.1; done"})
    job = client.submit({"run": "echo 4 > $WARMFLEET_RESULT"}, "p")
    on_pool = PoolReadySensor(task_id="pool", name="p", mode="reschedule")
    on_job = JobSensor(task_id="job", job_id=str(job.id), mode="reschedule")

    for sensor in (on_pool, on_job, RegistrationSensor(task_id="absent", name="api", mode="reschedule")):
        with pytest.raises(AirflowRescheduleException):
            run(sensor)
    gate.touch()
    client.wait(job, timeout=120)
    client.wait_ready("p", timeout=120)  # a worker takes jobs at once, but its pool is judged at a measured pace

    assert (run(on_pool)["id"], run(on_job)) == (fleet.fleet.id, 4)
    assert not run.triggers
