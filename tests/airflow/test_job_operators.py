import asyncio
import contextlib
import json
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralTimeout,
    TaskDeferred,
)

from tests.support.waiting import wait_until
from warmfleet.airflow import (
    JobCancelOperator,
    JobSensor,
    JobTrigger,
    OneOffJobOperator,
    PoolJobOperator,
    PoolUpOperator,
    WarmfleetHook,
    WorkerAcquireOperator,
    WorkerReleaseOperator,
)
from warmfleet.airflow.failures import JobFailedError

both_ways = pytest.mark.parametrize("deferrable", [True, False])


def job(pool, run, task_id="job", **arguments):
    return PoolJobOperator(task_id=task_id, worker_pool=pool, run=run, **arguments)


@pytest.fixture
def log(monkeypatch):
    """What operators and triggers write."""
    records = []
    monkeypatch.setattr(PoolJobOperator, "write", staticmethod(records.append))
    monkeypatch.setattr(JobTrigger, "_write", staticmethod(records.append))
    return records


class Died(BaseException):
    pass


def die():
    raise Died


@both_ways
def test_a_job_gives_its_result_outputs_and_log(run, pool, client, deferrable, log):
    script = 'echo one; sleep 0.7; printf two; echo "[$N]" > $WARMFLEET_RESULT; touch $WARMFLEET_OUTPUTS/file'
    spec = {"setup": "echo preparing"}

    assert run(job(pool, script, spec=spec, envs={"N": "{{ n }}"}, deferrable=deferrable), n=7) == [7]

    job_id = run.xcoms["job"]["job_id"]
    assert run.xcoms["job"] == {"job_id": job_id, "outputs": f"job://{job_id}", "return_value": [7]}
    assert bool(run.triggers) == deferrable
    output = ["::group::Setup", "preparing", "::endgroup::", "one", "two"]
    assert [line for line in log if line in output] == output


def test_a_job_that_ends_within_a_moment_never_defers(run, pool, monkeypatch):
    monkeypatch.setenv("AIRFLOW__WARMFLEET__WORKER_WAIT_SECONDS", "60")
    run(job(pool, "sleep 0.7"))
    assert not run.triggers


@both_ways
def test_a_failure_shows_the_exit_code_and_the_last_line(run, pool, deferrable):
    with pytest.raises(JobFailedError, match=r"(?s)\b7\b.*last words"):
        run(job(pool, "sleep 0.2; echo last words; exit 7", deferrable=deferrable))


def test_only_the_given_exit_codes_skip(run, pool):
    with pytest.raises(AirflowSkipException):
        run(job(pool, "exit 99", skip_on_exit_code=99))
    with pytest.raises(JobFailedError):
        run(job(pool, "exit 98", "other", skip_on_exit_code=[97, 99]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"worker_pool": "nowhere"}, "nowhere"),
        ({"worker_pool": "{{ '' }}"}, "`worker_pool` is empty"),
        ({"spec": {"timeout": "{{ 'soon' }}"}}, "timeout: must be"),
        ({"spec": "missing.yaml"}, "missing.yaml"),
        ({"conn_id": "absent"}, "no Airflow connection 'absent'"),
        ({"job_resources": {"accelerators": "H100:64"}}, "H100"),
        ({"priority": "high"}, "priority"),
    ],
)
def test_what_no_retry_can_cure_is_not_retried(run, pool, arguments, message):
    with pytest.raises(AirflowFailException, match=message):
        run(PoolJobOperator(**{"task_id": "job", "worker_pool": pool, "run": "true", **arguments}))


def test_a_handle_from_another_controller_is_refused(run, pool, client):
    handle = {**client.status(pool).model_dump(mode="json"), "controller_id": "another"}
    with pytest.raises(AirflowFailException, match="controller"):
        run(job(handle, "true"))


def test_a_retry_takes_the_result_of_a_job_that_succeeded_meanwhile(run, pool, client):
    operator = job(pool, "sleep 0.2; echo $WARMFLEET_JOB_ID > $WARMFLEET_RESULT")
    with pytest.raises(Died):
        run(operator, max_tries=1, deferred=die)
    first = client.wait(run.xcoms["job"]["job_id"], timeout=60)

    assert run(operator, try_number=2, max_tries=1) == first.id


def test_a_changed_spec_cancels_the_old_job_first(run, pool, client):
    with pytest.raises(Died):
        run(job(pool, "sleep 300"), max_tries=1, deferred=die)
    old = run.xcoms["job"]["job_id"]

    run(job(pool, "true"), try_number=2, max_tries=1)

    assert client.job(old).status == "CANCELLED"
    assert client.job(old).ended_at <= client.job(run.xcoms["job"]["job_id"]).started_at


@both_ways
def test_the_execution_timeout_stops_the_job(run, pool, client, deferrable):
    with pytest.raises(AirflowTaskTimeout):
        run(job(pool, "sleep 300", execution_timeout=timedelta(seconds=1), deferrable=deferrable))
    assert client.wait(run.xcoms["job"]["job_id"], timeout=60).status != "SUCCEEDED"


def test_airflows_alarm_cancels_a_reservation_that_has_no_deadline_of_its_own(run, pool, client):
    class Interrupted(WorkerAcquireOperator):
        def wait_for_job(self, context, job, wait):
            raise AirflowTaskTimeout

    with pytest.raises(AirflowTaskTimeout):
        run(Interrupted(task_id="get", worker_pool=pool))
    assert client.wait(run.xcoms["get"]["job_id"], timeout=60).status == "CANCELLED"


@pytest.mark.parametrize("arguments", [{}, {"wait_for_completion": False}], ids=["deferred", "not waited for"])
def test_a_signal_leaves_alone_a_job_that_the_process_has_handed_on(run, pool, client, arguments):
    class Signalled(PoolJobOperator):
        def execute(self, context):
            with contextlib.suppress(TaskDeferred):
                super().execute(context)
            self.on_kill()

    run(Signalled(task_id="job", worker_pool=pool, run="sleep 300", **arguments))
    assert client.job(run.xcoms["job"]["job_id"]).status in ("PENDING", "STARTING", "RUNNING")


def test_a_deferral_that_no_triggerer_took_cancels_the_job(run, pool, client):
    class Abandoned(PoolJobOperator):
        def execute(self, context):
            try:
                return super().execute(context)
            except TaskDeferred:
                return self.resume_execution("__fail__", {"error": "Trigger timeout"}, context)

    with pytest.raises(TaskDeferralTimeout):
        run(Abandoned(task_id="job", worker_pool=pool, run="sleep 300"))
    assert client.wait(run.xcoms["job"]["job_id"], timeout=60).status == "CANCELLED"


def test_a_replaced_watcher_cannot_cancel(run, pool, client):
    with pytest.raises(Died):
        run(job(pool, "sleep 300"), deferred=die)
    job_id, stalled = run.xcoms["job"]["job_id"], JobTrigger(**run.triggers[0])
    epoch = client.watch_job(job_id).epoch

    asyncio.run(stalled.on_kill())
    assert client.job(job_id).status in ("PENDING", "STARTING", "RUNNING")

    asyncio.run(JobTrigger({**run.triggers[0]["wait"], "epoch": epoch}).on_kill())
    assert client.wait(job_id, timeout=60).status == "CANCELLED"


def test_a_cancel_goes_through_although_airflow_interrupts_on_kill(run, pool, client):
    async def interrupted(trigger):
        on_kill = asyncio.create_task(trigger.on_kill())
        await asyncio.sleep(0)
        on_kill.cancel()
        return await asyncio.to_thread(client.wait, trigger.wait.job_id, timeout=60)

    with pytest.raises(Died):
        run(job(pool, "sleep 300"), deferred=die)

    assert asyncio.run(interrupted(JobTrigger(**run.triggers[0]))).status == "CANCELLED"


def test_a_trigger_paces_a_flood_and_the_resumed_task_copies_the_rest(run, pool, monkeypatch):
    in_trigger, on_worker = [], []
    monkeypatch.setattr(JobTrigger, "_write", staticmethod(in_trigger.append))
    monkeypatch.setattr(PoolJobOperator, "write", staticmethod(on_worker.append))

    run(job(pool, "seq 1000000; sleep 1"))

    first, rest = (
        [int(line) for line in "\n".join(part).split("\n") if line.isdecimal()] for part in (in_trigger, on_worker)
    )
    assert first + rest == list(range(1, 1_000_001))
    assert len(first) < len(rest)


def test_a_trigger_follows_a_token_that_was_rotated(run, pool, controller, monkeypatch):
    right = WarmfleetHook.aoptions

    async def outdated_once(hook):
        monkeypatch.setattr(WarmfleetHook, "aoptions", right)
        return {**await right(hook), "token": "the-one-before"}

    monkeypatch.setattr(WarmfleetHook, "aoptions", outdated_once)
    assert run(job(pool, "sleep 0.2; echo 1 > $WARMFLEET_RESULT")) == 1
    assert WarmfleetHook.aoptions is right


@both_ways
def test_past_the_size_limit_the_log_says_where_the_rest_is(run, pool, monkeypatch, log, deferrable):
    monkeypatch.setenv("AIRFLOW__WARMFLEET__MAX_TASK_LOG_MB", "0.1")
    run(job(pool, "seq 200000; sleep 0.5", deferrable=deferrable))

    text = "\n".join(log)
    assert text.count(f"warmfleet jobs logs {run.xcoms['job']['job_id']}") == 1
    assert 100_000 < len(text) < 400_000


def test_each_attempt_of_a_job_reaches_the_log(run, pool, log):
    resources = {"job_recovery": {"max_restarts_on_errors": 1}}
    run(job(pool, 'echo "try $WARMFLEET_ATTEMPT"; [ $WARMFLEET_ATTEMPT = 2 ]', job_resources=resources))
    assert [line for line in log if line.startswith("try ")] == ["try 1", "try 2"]


def test_a_spec_is_found_beside_the_dag_file_and_values_stay_values(run, pool, tmp_path):
    (tmp_path / "job.yaml").write_text('run: echo "[\\"$A\\", \\"$B\\"]" > $WARMFLEET_RESULT')
    with DAG("d") as dag:
        operator = job(pool, None, spec="job.yaml", envs={"A": "a.yaml", "B": "b.sh"})
    dag.fileloc = str(tmp_path / "dag.py")

    assert run(operator) == ["a.yaml", "b.sh"]


def test_a_secret_reaches_the_job_but_no_trigger(run, pool):
    script = 'sleep 0.2; printf %s "$KEY" | wc -c > $WARMFLEET_RESULT'
    assert run(job(pool, script, secrets={"KEY": "{{ key }}"}), key="open-sesame") == 11
    assert run.triggers
    assert "open-sesame" not in json.dumps(run.triggers)


def test_a_one_off_job_leaves_no_worker(run, client):
    assert run(OneOffJobOperator(task_id="job", run="echo 5 > $WARMFLEET_RESULT")) == 5
    wait_until(lambda: not client.fleets(), what="the job's worker to go")


def test_cancelling_by_id_and_by_name(run, pool, client):
    first, second, third = (client.submit({"run": "sleep 300"}, pool, name=name).id for name in "abc")

    assert run(JobCancelOperator(task_id="by_id", job_id="{{ id }}"), id=first) == [first]
    assert run(JobCancelOperator(task_id="by_name", job_name="b", worker_pool=pool)) == [second]
    with pytest.raises(AirflowFailException, match="`job_name` is empty"):
        run(JobCancelOperator(task_id="empty", job_name="{{ '' }}", worker_pool=pool))
    assert client.job(third).status in ("PENDING", "STARTING", "RUNNING")


def test_a_tasks_job_id_leads_to_that_tasks_controller(run, start_controller, monkeypatch):
    other = start_controller()
    connection = {"conn_type": "warmfleet", "host": other.url, "password": other.token}
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps(connection))
    with DAG("d"):
        quick = job("p", "echo 5 > $WARMFLEET_RESULT", "quick", conn_id="other", wait_for_completion=False)
        slow = job("p", "sleep 300", "slow", conn_id="other", wait_for_completion=False)
        sensor = JobSensor(task_id="wait", job_id=quick.job_id)
        cancel = JobCancelOperator(task_id="cancel", job_id=[quick.job_id, slow.job_id])

    with other.client() as client:
        client.apply_pool("p", {"pool": {"workers": 1}})
        run(quick), run(slow)
        assert run(sensor) == 5
        assert run(cancel) == [run.xcoms["slow"]["job_id"]]
        assert client.wait(run.xcoms["slow"]["job_id"], timeout=60).status == "CANCELLED"


def test_a_task_whose_runs_pool_has_gone_says_how_to_bring_it_back(run, client):
    handle = run(PoolUpOperator(task_id="up", spec={"pool": {"min_workers": 0, "max_workers": 1}}))
    client.down(handle)
    with pytest.raises(AirflowFailException, match="clear this task with the one that made it"):
        run(job(handle, "true"))


def test_the_outputs_of_a_job_that_left_none_are_none():
    with DAG("d"):
        outputs = job("p", "true").outputs
    assert outputs.resolve({"ti": SimpleNamespace(dag_id="d", xcom_pull=lambda default, **_: default)}) is None


def test_a_reserved_worker_serves_only_its_tasks_until_it_is_released(run, pool, client):
    busy = client.submit({"run": "sleep 300"}, pool)
    with DAG("d"):
        worker = WorkerAcquireOperator(task_id="get", worker_pool=pool)
        write = job(worker.handle, "echo 3 > ~/kept", "write")
        read = job(worker.handle, "cat ~/kept > $WARMFLEET_RESULT", "read")
        release = WorkerReleaseOperator(task_id="free", worker=worker.handle)

    run(worker, deferred=lambda: client.cancel(busy))
    outsider = client.submit({"run": "true"}, pool)
    run(write)
    assert run(read) == 3
    assert client.job(outsider).status == "PENDING"

    run(release)
    run(release)
    assert client.wait(outsider, timeout=60).status == "SUCCEEDED"


def test_a_reservation_ends_with_its_time_limit(run, pool, client):
    handle = run(WorkerAcquireOperator(task_id="get", worker_pool=pool, hold_for=timedelta(seconds=3)))
    assert client.wait(handle["reservation"], timeout=60).status.ended
    with pytest.raises(AirflowFailException, match="no longer holds a worker"):
        run(job(handle, "true"))
