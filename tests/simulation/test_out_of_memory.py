"""Workers that are killed whole when one of their jobs takes too much memory."""

import pytest

from tests.simulation.steps import apply, send
from tests.simulation.users import ITEMS, script
from warmfleet.controller.state.definitions import Task
from warmfleet.controller.workflows.prewarming import Prewarming
from warmfleet.model.requests import Batch, NewJob, Prewarm
from warmfleet.model.spec import Upload
from warmfleet.spec import load_spec


@pytest.fixture
def pool(world):
    fleet = apply(world, {"pool": {"workers": 1}})
    world.run_until(lambda: fleet.ready, 60)
    return fleet


def start(world, name, greedy=False, **resources):
    run = script(name, 20, cpus=1, greedy=[None] * greedy)
    return send(world, NewJob(spec=load_spec({"run": run, "resources": {"cpus": 1, **resources}})))


def finish(world, *jobs):
    """Return the jobs as they are stored, once they have ended."""
    world.run_until(lambda: world.controller and not world.controller.state.jobs, 600)
    return [world.ask(lambda controller, job=job: controller.state.job(job.id)) for job in jobs]


def test_a_job_that_was_alone_fails_and_costs_one_worker(world, pool):
    (job,) = finish(world, start(world, "guilty", greedy=True))
    assert (job.status, len(job.history), len(pool.past)) == ("FAILED", 1, 1)
    assert job.reason == "Worker 1 was lost: It ran out of memory. No other job was on that worker."
    assert pool.wanted_version.failures == 0


def test_a_job_that_is_sent_to_a_worker_that_has_just_died_is_not_blamed(world, pool):
    (machine,) = world.cloud.machines.values()
    machine.out_of_memory = True
    machine.power_off()
    job = start(world, "innocent")
    assert job.status == "STARTING"
    (job,) = finish(world, job)
    assert (job.status, [each.out_of_memory for each in job.history]) == ("SUCCEEDED", ["shared", None])


def test_a_prewarmed_load_that_kills_its_worker_is_not_tried_on_the_next(world, pool, monkeypatch):
    spec = load_spec({"run": script("load", 20, cpus=1, greedy=[None]), "resources": {"job_recovery": "none"}})

    async def last_loads(self, fleet, dag):
        return [self._definitions.define(Task(spec=spec))]

    monkeypatch.setattr(Prewarming, "_last_loads", last_loads)
    lease = Prewarm(seconds=600, deployment="here", dag_id="dag", run_at=1)
    world.ask(lambda controller: controller.prewarming.renew(pool, lease))
    world.run_for(300)
    assert len(pool.past) == 1


def test_a_job_may_still_ask_to_be_restarted_on_errors(world, pool):
    (job,) = finish(world, start(world, "guilty", greedy=True, job_recovery={"max_restarts_on_errors": 1}))
    assert (job.status, job.restarts, job.recoveries) == ("FAILED", 1, 0)


@pytest.mark.parametrize("restart", [False, True])
def test_the_innocent_finish_and_the_guilty_one_costs_two_workers(world, pool, restart):
    jobs = [start(world, name, greedy=name == "guilty") for name in ("first", "guilty", "third")]
    world.run_until(lambda: all(job.recoveries for job in jobs), 60)
    assert jobs[0].reason.endswith("It starts again, with a worker to itself.")
    latecomer = start(world, "late")
    if restart:
        world.crash()
        world.boot()
    outcomes = [(job.status, len(job.history)) for job in finish(world, *jobs, latecomer)]
    assert outcomes == [("SUCCEEDED", 2), ("FAILED", 2), ("SUCCEEDED", 2), ("SUCCEEDED", 1)]
    assert len(world.controller.state.fleets[pool.id].past) == 2


def test_a_job_that_may_not_run_twice_is_not_tried_alone(world, pool):
    jobs = finish(world, start(world, "once", job_recovery="none"), start(world, "guilty", greedy=True))
    assert [(job.status, len(job.history)) for job in jobs] == [("FAILED", 1), ("FAILED", 2)]
    assert "ran out of memory" in jobs[0].reason


def test_only_the_guilty_item_of_a_run_fails(world, pool):
    with world.controller.files.begin() as incoming:
        incoming.write(ITEMS)
        batch = Batch(items=Upload(digest=incoming.finish()), max_failures=5)
    job = send(world, NewJob(spec=load_spec({"run": script("batch", 0.005, greedy=[20])}), batch=batch))
    (job,) = finish(world, job)
    assert (job.batch.succeeded, job.batch.failed) == (29, 1)
    assert world.referee.held
    assert len(pool.past) <= 2
