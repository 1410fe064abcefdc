import os
import signal

import psutil
import pytest

from tests.support.waiting import wait_until
from warmfleet.model.errors import ConflictError


def kill_agent(client, pool):
    os.kill(client.status(pool).replicas[0].pid, signal.SIGKILL)


def test_a_lost_worker_is_replaced_and_its_job_starts_again_alone(client, make_pool, board, tmp_path):
    pool = make_pool()
    previous = f'[ -e {tmp_path}/pid ] && ps -o stat= -p "$(cat {tmp_path}/pid)" | grep -qv Z && exit 99'
    run = f"{previous}; echo $$ > {tmp_path}/pid; trap '' TERM; echo attempt $WARMFLEET_ATTEMPT; {board.hold('job')}"
    job = client.submit({"run": run}, pool=pool)
    wait_until(lambda: board.said and client.logs(job))
    kill_agent(client, pool)
    board.wait_for("job", times=2)
    board.open("job")
    job = client.wait(job, timeout=60)
    assert (job.status, job.attempts, job.replica_id) == ("SUCCEEDED", 2, 2)
    assert "Worker 1 was lost" in job.history[0].reason
    assert [client.logs(job, attempt=n).splitlines()[0] for n in (1, 2)] == ["attempt 1", "attempt 2"]


def test_with_job_recovery_none_it_does_not_start_again(client, make_pool, board):
    pool = make_pool()
    job = client.submit({"run": board.hold("job"), "resources": {"job_recovery": "none"}}, pool=pool)
    board.wait_for("job")
    kill_agent(client, pool)
    job = client.wait(job, timeout=60)
    assert (job.status, job.attempts) == ("FAILED", 1)
    assert "job_recovery is none" in job.reason


def test_restarts_and_recoveries_are_bounded_and_back_off(client, make_pool):
    recoveries = [{"max_restarts_on_errors": 2}, {"recover_on_exit_codes": [5]}, {"recover_on_exit_codes": [6]}]
    specs = [{"run": "exit 5", "resources": {"job_recovery": each}} for each in recoveries]
    jobs = client.wait_all(client.submit_many(specs, pool=make_pool()), timeout=90)
    assert [(job.status, job.attempts) for job in jobs] == [("FAILED", 3), ("FAILED", 6), ("FAILED", 1)]
    first, second, third = jobs[0].history
    assert second.started_at - first.ended_at >= 0.1
    assert third.started_at - second.ended_at >= 0.2


def test_a_cancel_ends_all_descendants_before_the_slot_is_used_again(client, make_pool, board, tmp_path):
    pool, pids = make_pool(), tmp_path / "pids"
    child = f"bash -c 'trap \"\" TERM; echo $$ >> {pids}; sleep 600 & echo $! >> {pids}; wait'"
    job = client.submit({"run": f"(set -m; {child} &) ; {child} & {board.hold('job')}"}, pool=pool)
    wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 4)
    survivors = f"for pid in $(cat {pids}); do kill -0 $pid 2>/dev/null && exit 1; done; true"
    following = client.submit({"run": survivors}, pool=pool)
    client.cancel(job)
    assert [each.status for each in client.wait_all([job, following], timeout=60)] == ["CANCELLED", "SUCCEEDED"]


def test_a_time_limit_counts_from_the_start_and_a_deadline_from_the_submission(client, make_pool):
    pool = make_pool()
    slow = client.submit({"run": "sleep 600", "timeout": 1}, pool=pool)
    late = client.submit({"run": "true"}, pool=pool, deadline_seconds=0.1)
    slow, late = client.wait_all([slow, late], timeout=60)
    assert (slow.status, slow.timed_out, slow.attempts) == ("FAILED", True, 1)
    assert (late.status, late.timed_out, late.attempts) == ("FAILED", True, 0)


def test_the_controller_ends_an_overdue_job_whose_agent_cannot(own_controller, board):
    with own_controller(agent_poll_seconds=1, agent_lost_seconds=5).client() as client:
        client.apply_pool("pool", {"pool": {}})
        job = client.submit({"run": board.hold("job"), "timeout": 3}, pool="pool")
        board.wait_for("job")
        psutil.Process(client.status("pool").replicas[0].pid).suspend()
        job = client.wait(job, timeout=60)
        assert (job.status, job.timed_out, job.attempts) == ("FAILED", True, 1)


def test_a_reserved_worker_serves_only_its_jobs_until_it_is_released(client, make_pool):
    pool = make_pool()
    reservation = client.submit(pool=pool, reserve=True)
    outsider = client.submit({"run": "true"}, pool=pool)
    runs = ["echo 42 > note", "cp note $WARMFLEET_RESULT"]
    jobs = client.submit_many([{"run": run} for run in runs], reservation=reservation)
    assert client.wait_all(jobs, timeout=60)[1].result == 42
    assert (reservation.status, client.job(outsider).status) == ("RUNNING", "PENDING")
    client.cancel(reservation)
    assert client.wait(outsider, timeout=60).status == "SUCCEEDED"


def test_a_time_limit_frees_a_reserved_worker(client, make_pool):
    pool = make_pool()
    reservation = client.submit({"timeout": 0.3}, pool=pool, reserve=True)
    assert client.wait(client.submit({"run": "true"}, pool=pool), timeout=60).status == "SUCCEEDED"
    assert client.job(reservation).timed_out


def test_the_jobs_of_a_lost_reserved_worker_fail_and_say_so(client, make_pool, board):
    pool = make_pool()
    reservation = client.submit(pool=pool, reserve=True)
    jobs = client.submit_many([{"run": board.hold("job")}] * 2, reservation=reservation)
    board.wait_for("job")
    kill_agent(client, pool)
    for job in client.wait_all([*jobs, reservation], timeout=60):
        assert job.status == "FAILED"
        assert "The reserved worker 1 was lost" in job.reason
    with pytest.raises(ConflictError, match="worker 1 was lost"):
        client.submit({"run": "true"}, reservation=reservation)
