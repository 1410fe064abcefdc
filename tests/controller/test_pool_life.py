import pytest

from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet.model.errors import ConflictError, FleetFailedError, LimitError


def worker_ids(client, pool):
    return [replica.id for replica in client.status(pool).replicas]


def test_a_failing_setup_is_tried_three_times_and_fails_the_pool_and_its_jobs(client, board):
    name = unique_name("pool")
    client.apply_pool(name, {"pool": {}, "setup": f"{board.say('setup')}; echo no such package; exit 1"})
    job = client.submit({"run": "true"}, pool=name)
    with pytest.raises(FleetFailedError, match=r"(?s)exit code 1.*no such package"):
        client.wait_ready(name, timeout=90)
    assert (client.status(name).status, board.said) == ("FAILED", ["setup"] * 3)
    for failed in (client.wait(job, timeout=60), client.submit({"run": "true"}, pool=name)):
        assert failed.status == "FAILED_SETUP"
        assert "no such package" in failed.reason


def test_shrinking_takes_the_idle_worker_and_repeats_nothing(client, make_pool, board):
    pool = make_pool(2, setup=board.say("setup"))
    job = client.submit({"run": board.hold("job")}, pool=pool)
    board.wait_for("job")
    client.apply_pool(pool, {"pool": {"workers": 1}, "setup": board.say("setup")})
    wait_until(lambda: worker_ids(client, pool) == [client.job(job).replica_id])
    board.open("job")
    assert client.wait(job, timeout=60).attempts == 1
    assert board.said == ["setup", "setup", "job"]


def test_a_busy_pool_shrinks_even_with_a_queue(client, make_pool, board):
    pool = make_pool(2)
    jobs = client.submit_many([{"run": board.hold(gate)} for gate in ("a", "a", "b", "b")], pool=pool)
    board.wait_for("a", times=2)
    client.resize(pool, 1)
    board.open("a")
    wait_until(lambda: len(worker_ids(client, pool)) == 1)
    board.open("b")
    assert {(job.status, job.attempts) for job in client.wait_all(jobs, timeout=60)} == {("SUCCEEDED", 1)}


def test_an_update_lets_running_jobs_finish_and_sends_new_ones_to_new_workers(client, make_pool, board):
    tell = "echo $VERSION > $WARMFLEET_RESULT"
    pool = make_pool(2, envs={"VERSION": "1"})
    old = client.submit({"run": board.hold("old", tell)}, pool=pool)
    board.wait_for("old")
    client.apply_pool(pool, {"pool": {"workers": 2}, "envs": {"VERSION": "2"}})
    assert client.wait(client.submit({"run": tell}, pool=pool), timeout=60).result == 2
    assert client.wait_ready(pool, timeout=60).active_versions == (1, 2)
    board.open("old")
    assert client.wait(old, timeout=60).result == 1
    wait_until(lambda: worker_ids(client, pool) == [3, 4])


def test_a_broken_update_is_rolled_back_and_costs_neither_a_warm_worker_nor_a_job(client, make_pool, board):
    pool, large = make_pool(2, resources={"cpus": 4}), {"run": "true", "resources": {"cpus": 4}}
    running = client.submit({"run": board.hold("job")}, pool=pool)
    board.wait_for("job")
    queued = client.submit({**large, "num_nodes": 2}, pool=pool)
    client.apply_pool(pool, {"pool": {}, "resources": {"cpus": 1}, "setup": board.hold("setup", "exit 9")})
    later, too_large_for_both = client.submit_many([large, {"run": "true", "resources": {"cpus": 5}}], pool=pool)
    assert too_large_for_both.status == "FAILED_NO_RESOURCE"
    board.open("job")
    client.wait(running, timeout=60)
    board.open("setup")
    assert [job.status for job in client.wait_all([queued, later], timeout=90)] == ["SUCCEEDED"] * 2
    fleet = client.status(pool)
    assert (fleet.version, [version.status for version in fleet.versions]) == (1, ["LIVE", "FAILED"])
    assert [replica.id for replica in fleet.replicas if replica.status == "READY"] == [1, 2]


def test_applying_the_earlier_spec_ends_the_wait_for_an_update_that_hangs(client, make_pool, board):
    pool = make_pool()
    client.apply_pool(pool, {"pool": {"workers": 1}, "setup": board.hold("setup")})
    job = client.submit({"run": "echo $WARMFLEET_REPLICA_ID"}, pool=pool)
    board.wait_for("setup")
    assert client.job(job).status == "PENDING"
    client.apply_pool(pool, {"pool": {"workers": 1}})
    assert client.logs(client.wait(job, timeout=60)).split() == ["1"]


def test_a_job_too_large_for_an_update_fails_once_that_has_proved_to_work(client, make_pool, board):
    pool = make_pool(resources={"cpus": 4})
    client.apply_pool(pool, {"pool": {}, "resources": {"cpus": 1}, "setup": board.hold("setup")})
    job = client.submit({"run": "true", "resources": {"cpus": 4}}, pool=pool)
    assert job.status == "PENDING"
    board.open("setup")
    assert "it needs 4 CPUs, and a worker has 1" in client.wait(job, timeout=60).reason


def test_a_broken_update_on_a_full_machine_takes_only_the_gpus_that_it_needs(client, make_pool):
    gpus = {"accelerators": "L4:2"}
    pool = make_pool(2, resources=gpus)
    client.apply_pool(pool, {"pool": {"workers": 2}, "resources": gpus, "setup": "exit 9"})
    wait_until(lambda: client.status(pool).version == 1, what="the rollback")
    assert 1 in worker_ids(client, pool)


def test_down_is_refused_while_there_are_jobs_unless_told_to_cancel(client, make_pool, board):
    pool = make_pool()
    running, queued = client.submit_many([{"run": board.hold("job")}] * 2, pool=pool)
    board.wait_for("job")
    with pytest.raises(ConflictError, match=rf"{running.id} \(\w+\), {queued.id} \(PENDING\).*cancel_jobs"):
        client.down(pool)
    client.down(pool, cancel_jobs=True)
    for job in client.wait_all([running, queued], timeout=0):
        assert (job.status, job.reason) == ("CANCELLED", f"The pool {pool!r} was taken down.")


def test_a_thousand_jobs_take_an_empty_pool_to_its_size_in_one_step_and_back(client, make_pool, board):
    pool = make_pool({"min_workers": 0, "max_workers": 3, "downscale_delay_seconds": 0.2})
    client.submit_many([{"run": board.hold("job")}] * 1000, pool=pool)
    board.wait_for("job", times=3)
    client.cancel_jobs(pool=pool)
    wait_until(lambda: client.status(pool).status == "NO_REPLICA" and not worker_ids(client, pool))
    changes = [event.message for event in client.events(pool) if "target goes" in event.message]
    assert changes[0] == "The target goes from 0 to 3."
    assert changes[-1].endswith("to 0.")


def test_an_idle_pool_sleeps_and_a_job_wakes_it(client, make_pool):
    pool = make_pool({"workers": 1, "idle_timeout": 0.3})
    wait_until(lambda: not worker_ids(client, pool))
    assert "Asleep" in client.status(pool).reason
    assert client.wait(client.submit({"run": "true"}, pool=pool), timeout=60).replica_id == 2


def test_max_lifetime_removes_the_pool_with_its_jobs(client):
    name = unique_name("pool")
    client.apply_pool(name, {"pool": {"max_lifetime": 4}})
    job = client.wait(client.submit({"run": "sleep 600"}, pool=name), timeout=60)
    assert (job.status, job.reason) == ("CANCELLED", f"The pool {name!r} reached its max_lifetime.")
    wait_until(lambda: client.find(name) is None)


def test_status_shows_the_yaml_as_written_and_a_starting_worker_its_setup_so_far(client, board, tmp_path):
    name, text = unique_name("pool"), f"# Mine.\npool:\n  workers: 1\nsetup: |\n  echo so far; {board.hold('setup')}\n"
    (tmp_path / "pool.yaml").write_text(text)
    assert client.apply_pool(name, tmp_path / "pool.yaml").fleet.text == text
    wait_until(lambda: "so far" in client.fleet_logs(name, replica=1))
    assert client.status(name).log_tail.endswith("so far")


def test_a_name_is_held_against_the_other_kind_and_the_limit_is_kept(own_controller):
    with own_controller(max_fleets=1).client() as client:
        client.apply_pool("only", {"pool": {"workers": 0}})
        with pytest.raises(ConflictError, match="held by a pool"):
            client.apply_service("only", {"service": {"ports": 80}, "run": "true"})
        with pytest.raises(ConflictError, match="exists already"):
            client.apply_pool("only", {"pool": {}}, if_exists="fail")
        assert not client.apply_pool("only", {"pool": {}}, if_exists="reuse").changed
        with pytest.raises(LimitError, match="max_fleets"):
            client.apply_pool("another", {"pool": {}})
        job = client.submit({"run": "true"})
        assert "limit of 1 fleets" in job.reason
        client.down("only")
        assert client.wait(job, timeout=60).status == "SUCCEEDED"
