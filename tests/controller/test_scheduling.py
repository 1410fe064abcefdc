import json

import pytest

from tests.support.waiting import wait_until
from warmfleet.model.errors import SpecError
from warmfleet.model.identity import Owner


def run_of(name):
    return Owner(deployment="here", dag_id="dag", run_id=name)


def test_a_job_fails_with_its_true_code_or_signal(client, make_pool):
    pool = make_pool()
    jobs = client.submit_many([{"run": "exit 7"}, {"run": "kill -SEGV $$"}], pool=pool)
    exited, killed = client.wait_all(jobs, timeout=60)
    assert (exited.status, exited.exit_code, exited.signal) == ("FAILED", 7, None)
    assert (killed.status, killed.exit_code, killed.signal) == ("FAILED", 139, "SIGSEGV")


def test_priority_first_then_runs_take_turns_then_submission_order(client, make_pool, board):
    pool = make_pool()
    client.submit({"run": board.hold("first")}, pool=pool)
    board.wait_for("first")
    plan = [("a1", "a", 0), ("a2", "a", 0), ("a3", "a", 0), ("low", "b", -1), ("b1", "b", 0), ("high", "a", 9)]
    jobs = {
        word: client.submit({"run": board.say(word)}, pool=pool, priority=priority, owner=run_of(run))
        for word, run, priority in plan
    }
    expected = ["high", "a1", "b1", "a2", "a3", "low"]
    waiting = [client.job(jobs[word]) for word in expected]
    assert [job.queue_position for job in waiting] == [1, 2, 3, 4, 5, 6]
    head = client.jobs(pool_id=waiting[0].pool_id, queue_order=True, limit=3).jobs
    assert [job.id for job in head] == [job.id for job in waiting[:3]]
    assert all("No worker is free" in job.reason for job in waiting)
    board.open("first")
    client.wait_all(jobs.values(), timeout=60)
    assert board.said[1:] == expected


def test_a_full_pool_holds_up_no_other_and_a_queued_job_is_cancelled_at_once(client, make_pool, board):
    full, other = make_pool(), make_pool()
    busy = client.submit({"run": board.hold("busy")}, pool=full)
    queued = client.submit({"run": board.say("never")}, pool=full)
    assert client.wait(client.submit({"run": "true"}, pool=other), timeout=60).status == "SUCCEEDED"
    assert client.logs(queued) == ""
    assert client.cancel(queued).status == "CANCELLED"
    board.open("busy")
    client.wait_all([busy, client.submit({"run": "true"}, pool=full)], timeout=60)
    assert board.said == ["busy"]


def test_jobs_share_a_worker_each_with_its_own_gpus(client, make_pool, board):
    pool = make_pool(resources={"accelerators": "L4:3"})
    result = 'echo "\\"$CUDA_VISIBLE_DEVICES\\"" > $WARMFLEET_RESULT'
    asked = ["L4:2", "L4:0.5", "l4:0.5", "L4:1"]
    jobs = client.submit_many([{"run": board.hold("gpu", result), "resources": {"gpus": each}} for each in asked], pool)
    board.wait_for("gpu", times=3)
    assert client.job(jobs[3]).status == "PENDING"
    assert client.status(pool).replicas[0].used_by == tuple(job.id for job in jobs[:3])
    board.open("gpu")
    pair, half, other_half, _ = (job.result for job in client.wait_all(jobs, timeout=60))
    assert half == other_half
    assert len({*pair.split(","), half}) == 3


def test_small_jobs_fill_a_gap_but_do_not_starve_a_large_one(client, make_pool, board):
    pool = make_pool(resources={"cpus": 4})
    client.submit({"run": board.hold("medium"), "resources": {"cpus": 2}}, pool=pool)
    board.wait_for("medium")
    large = client.submit({"run": board.say("large"), "resources": {"cpus": 4}}, pool=pool)
    small = client.submit_many([{"run": board.say("small"), "resources": {"cpus": 1}}] * 10, pool=pool)
    client.wait_all(small[:3], timeout=60)
    assert "held for a larger job" in client.job(small[3]).reason
    assert "It needs 4 CPUs" in client.job(large).reason
    board.open("medium")
    client.wait_all([large, *small], timeout=60)
    assert board.said == ["medium", *["small"] * 3, "large", *["small"] * 7]


@pytest.mark.parametrize(
    ("fields", "shortfall"),
    [
        ({"resources": {"cpus": 3}}, "it needs 3 CPUs, and a worker has 2"),
        ({"resources": {"memory": "100000"}}, "GiB of memory, and a worker has"),
        ({"resources": {"accelerators": "A100"}}, "it needs A100:1, and a worker has no accelerator"),
        ({"num_nodes": 2}, "it needs 2 workers at once, and the pool's maximum is 1"),
    ],
)
def test_a_job_that_can_never_fit_fails_at_once(client, make_pool, fields, shortfall):
    job = client.submit({"run": "true", **fields}, pool=make_pool(resources={"cpus": 2}))
    assert job.status == "FAILED_NO_RESOURCE"
    assert shortfall in job.reason


def test_a_job_too_large_for_workers_not_yet_seen_fails_once_one_is(client, make_pool):
    pool = make_pool({"min_workers": 0, "max_workers": 1})
    job = client.wait(client.submit({"run": "true", "resources": {"cpus": 4000}}, pool=pool), timeout=60)
    assert job.status == "FAILED_NO_RESOURCE"


def test_what_a_pool_cannot_give_a_job_is_refused_or_reported(client, make_pool):
    pool = make_pool({"workers": 1, "max_lifetime": "1h"})
    with pytest.raises(SpecError, match="image_id: a running worker cannot be given this"):
        client.submit({"run": "true", "resources": {"image_id": "docker:python"}}, pool=pool)
    with pytest.raises(SpecError, match="exceeds the max_lifetime"):
        client.submit({"run": "true", "timeout": "2h"}, pool=pool)
    job = client.submit({"run": "true", "resources": {"disk_size": 50}}, pool=pool)
    assert job.warnings == ("resources.disk_size has no effect on a job that runs on a pool.",)


def test_several_nodes_start_together_and_one_failing_ends_the_rest(client, make_pool, board):
    pool = make_pool(2)
    client.submit({"run": board.hold("busy")}, pool=pool)
    board.wait_for("busy")
    report = 'echo "$WARMFLEET_NODE_RANK of $SKYPILOT_NUM_NODES at" $(wc -l <<< "$WARMFLEET_NODE_IPS")'
    run = f"{report}; if [ $SKYPILOT_NODE_RANK = 1 ]; then {board.hold('rank', 'exit 3')}; fi; {board.hold('rank-0')}"
    gang = client.submit({"run": run, "num_nodes": 2}, pool=pool)
    assert "2 nodes" in gang.reason
    board.open("busy")
    board.wait_for("rank-0")
    board.open("rank")
    gang = client.wait(gang, timeout=60)
    assert (gang.status, gang.exit_code, len(set(gang.history[0].replica_ids))) == ("FAILED", 3, 2)
    assert gang.reason.startswith("Rank 1:")
    assert [client.logs(gang, rank=rank).splitlines()[0] for rank in (0, 1)] == ["0 of 2 at 2", "1 of 2 at 2"]


def test_ranked_jobs_know_their_place(client, make_pool):
    spec = {"run": 'echo "[$WARMFLEET_JOB_RANK, $SKYPILOT_NUM_JOBS, $WARMFLEET_JOB_ID]" > $WARMFLEET_RESULT'}
    jobs = client.wait_all(client.submit_many([spec] * 3, pool=make_pool(), ranked=True), timeout=60)
    assert [job.result for job in jobs] == [[rank, 3, job.id] for rank, job in enumerate(jobs)]


def test_cancel_by_name_and_by_pool(client, make_pool):
    pool = make_pool(0)
    first, second, third = (client.submit({"run": "true"}, pool=pool, name=name) for name in ("a", "b", "b"))
    assert "maximum of 0 workers" in first.reason
    assert list(client.cancel_jobs(name="b", pool=pool)) == [second.id, third.id]
    assert list(client.cancel_jobs(pool=pool)) == [first.id]


def test_listing_filters_and_pages(client, make_pool):
    pool = make_pool(0)
    ids = [client.submit({"run": "true"}, pool=pool, owner=run_of(f"{pool}-{n % 2}")).id for n in range(5)]
    client.cancel(ids[0])
    page = client.jobs(pool, limit=3)
    assert [job.id for job in (*page.jobs, *client.jobs(pool, before=page.next).jobs)] == ids[::-1]
    assert [job.id for job in client.jobs(run_id=f"{pool}-0", active=True).jobs] == [ids[4], ids[2]]
    assert [job.id for job in client.jobs(pool, status=["CANCELLED"]).jobs] == [ids[0]]
    assert client.jobs(pool, dag_ids=["another"]).jobs == ()


def test_past_the_limit_of_running_jobs_work_waits_and_says_so(own_controller, board):
    with own_controller(max_running_jobs=1).client() as client:
        client.apply_pool("pool", {"pool": {"workers": 2}})
        client.wait_ready("pool", timeout=90)
        jobs = client.submit_many([{"run": board.hold("gate")}] * 2, pool="pool")
        assert "limit of 1 running jobs" in jobs[1].reason
        board.open("gate")
        first, second = client.wait_all(jobs, timeout=60)
        assert first.ended_at <= second.started_at


def test_a_job_with_no_pool_gets_a_worker_that_is_removed_after_it(client, board):
    job = client.submit({"setup": f"echo installing; {board.hold('setup')}", "run": "echo '[1]' > $WARMFLEET_RESULT"})
    wait_until(lambda: "installing" in client.logs(job))
    assert "Its own worker is starting" in client.job(job).reason
    board.open("setup")
    assert client.wait(job, timeout=60).result == [1]
    assert board.said == ["setup"]
    wait_until(lambda: not client.fleets())


def test_a_failing_setup_of_a_job_with_no_pool_runs_once(client, board):
    job = client.wait(client.submit({"setup": f"{board.say('setup')}; echo no luck; exit 4", "run": "true"}), 60)
    assert job.status == "FAILED_SETUP"
    assert "no luck" in job.reason
    assert board.said == ["setup"]


def test_results_too_large_for_one_answer_come_in_several(client, make_pool):
    spec = {"run": "printf '\"%01000000d\"' 0 > $WARMFLEET_RESULT"}
    jobs = client.wait_all(client.submit_many([spec] * 35, pool=make_pool()), timeout=120)
    assert [len(job.result) for job in jobs] == [1_000_000] * 35
    assert len(client.poll_jobs(jobs, wait=0, only_ended=True)) == 33


@pytest.mark.parametrize("text", ["1e999", json.dumps("x") * 2, "[" * 190 + "]" * 190])
def test_a_result_that_could_not_be_sent_on_fails_the_job(client, make_pool, text):
    job = client.submit({"run": 'echo "$TEXT" > $WARMFLEET_RESULT', "envs": {"TEXT": text}}, pool=make_pool())
    job = client.wait(job, timeout=60)
    assert (job.status, job.result) == ("FAILED", None)
    assert "result" in job.reason.lower()
