"""The agent against the real controller, so that the scripted peer of the other tests cannot drift from it."""

import os
import signal

import pytest
import requests

from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet import JobStatus, WarmfleetError
from warmfleet.model.requests import FunctionCall, FunctionSource


def ready_pool(client, **spec):
    name = unique_name("pool")
    client.apply_pool(name, {"pool": {"workers": 1}, **spec})
    client.wait_ready(name, timeout=60)
    return name


def run(client, pool, **spec):
    return client.wait(client.submit(spec, pool=pool).id, timeout=60)


def test_files_logs_and_results_pass_both_ways(client, make_folder):
    pool = ready_pool(client, workdir=str(make_folder({"number": "7"})), secrets={"KEY": "pool-secret"})
    first = run(client, pool, run='seq 200000; echo $KEY; cp number "$WARMFLEET_OUTPUTS"')
    assert client.logs(first.id).split() == [*map(str, range(1, 200_001)), "***"]
    mounts = {"~/input": f"{first.outputs}/number"}
    second = run(client, pool, run='cat ~/input > "$WARMFLEET_RESULT"; exit 3', file_mounts=mounts)
    assert (second.status, second.exit_code, second.result) == (JobStatus.FAILED, 3, 7)


def test_a_job_never_overlaps_its_copy_on_a_killed_agent(client, tmp_path):
    pool = ready_pool(client)
    script = f"""
    cd {tmp_path}
    if [ "$WARMFLEET_ATTEMPT" = 1 ]; then trap '' TERM; exec python3 -c "$LOCK; open('held', 'w'); time.sleep(600)"; fi
    python3 -c "$LOCK"
    """
    lock = "import fcntl, time; file = open('lock', 'w'); fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    job = client.submit({"run": script, "envs": {"LOCK": lock}}, pool=pool)
    wait_until((tmp_path / "held").exists)
    os.kill(client.status(pool).replicas[0].pid, signal.SIGKILL)
    job = client.wait(job.id, timeout=60)
    assert (job.status, job.attempts) == (JobStatus.SUCCEEDED, 2)


def test_a_worker_that_a_job_has_broken_is_replaced_and_fails_no_other(client):
    pool = ready_pool(client)
    jobs = client.submit_many([{"run": "rm -r ~/sky_workdir"}, *[{"run": "true"}] * 3], pool=pool)
    assert [(job.status, job.replica_id) for job in client.wait_all(jobs, 90)] == [
        ("SUCCEEDED", n) for n in (1, 2, 2, 2)
    ]
    assert "its workdir" in client.fleet_logs(pool, replica=1)


def test_a_warm_value_whose_processes_ended_with_a_call_is_not_kept_broken(client):
    loader = "def load():\n    from concurrent.futures import ProcessPoolExecutor\n    return ProcessPoolExecutor(1)\n"
    call = FunctionCall(
        function=FunctionSource(name="use", source="def use(workers):\n    return workers.submit(abs, -1).result()\n"),
        warm={"workers": FunctionSource(name="load", source=loader)},
    )
    pool = ready_pool(client)
    jobs = [client.wait(client.submit(pool=pool, function=call), timeout=90) for _ in range(3)]
    assert [job.result for job in jobs] == [1, 1, 1]
    assert "loader" in client.logs(jobs[0])


def test_what_a_service_prints_as_it_stops_reaches_its_log(controller, client, declared):
    name = unique_name("service")
    script = "trap 'sleep 0.2; echo farewell; exit' TERM\npython3 -m http.server --bind 127.0.0.1 $PORT &\nwait"
    client.apply_service(name, {"service": {"ports": declared}, "run": script})
    path = f"/v1/fleets/{client.wait_ready(name, timeout=60).id}"
    controller.request("POST", f"{path}/replicas/1/down").raise_for_status()
    wait_until(lambda: "farewell" in controller.request("GET", f"{path}/logs?source=replica&replica=1").json()["text"])


@pytest.mark.slow
def test_outputs_past_the_upload_limit_fail_the_job_and_say_so(start_controller):
    with start_controller(max_upload_mb=1).client() as client:
        job = run(client, ready_pool(client), run='head -c 30000000 /dev/zero > "$WARMFLEET_OUTPUTS/big"')
    assert job.status is JobStatus.FAILED
    assert "max_upload_mb" in job.reason


@pytest.mark.slow
def test_a_second_service_on_the_same_declared_port_fails_with_that_reason(client, declared):
    spec = {"service": {"ports": declared}, "run": f"python3 -m http.server --bind 127.0.0.1 {declared}"}
    first, second = unique_name("first"), unique_name("second")
    client.apply_service(first, spec)
    assert requests.get(client.wait_ready(first, timeout=60).endpoint, timeout=60).ok
    client.apply_service(second, spec)
    with pytest.raises(WarmfleetError, match="only one replica that listens on its declared port"):
        client.wait_ready(second, timeout=60)
