"""What users must not lose when workers hold runs of short jobs, timed in virtual time."""

import pytest

from tests.simulation.steps import apply, machines, send
from tests.simulation.users import OWNER, script
from warmfleet.controller.jobs import attempts
from warmfleet.controller.jobs.pool_changes import PoolChanges
from warmfleet.model.requests import Batch, CancelJob, NewJob
from warmfleet.model.spec import Upload
from warmfleet.spec import load_spec

QUICK = 0.005
NO_RECOVERY = {"job_recovery": "none"}


def start_pool(world, workers=1):
    fleet = apply(world, {"pool": {"workers": workers}})
    world.run_until(lambda: fleet.ready and all(each.ready for each in fleet.replicas.values()), 60)
    world.run_for(1)


def start_batch(world, items, seconds=QUICK, slow=None, resources=None, owner=None, bad=(), **options):
    with world.controller.files.begin() as incoming:
        incoming.write(b"".join(b"%d\n" % number for number in range(items)))
        batch = Batch(items=Upload(digest=incoming.finish()), **options)
    spec = {
        "run": script(str(world.time.now), seconds, slow=slow, once=resources == NO_RECOVERY, bad=bad),
        "resources": resources or {},
    }
    return send(world, NewJob(spec=load_spec(spec), batch=batch), owner=owner)


def seconds_until(world, condition):
    began = world.time.now
    world.run_until(condition, 300)
    return world.time.now - began


def running_items(world):
    return [int(each.envs.get("WARMFLEET_ITEM", -1)) for one in machines(world) for each in one.running.values()]


def test_short_items_run_back_to_back(world):
    start_pool(world, 2)
    batch = start_batch(world, 600)
    assert seconds_until(world, lambda: batch.status.ended) < 600 * QUICK / 2 + 0.4
    assert batch.batch.succeeded == len(world.referee.starts) == 600


@pytest.mark.parametrize("options", [{"seconds": 0.15}, {"resources": NO_RECOVERY}, {"max_concurrency": 2}], ids=str)
def test_these_items_are_never_sent_ahead(world, options):
    start_pool(world, 2)
    batch = start_batch(world, 30, **options)
    world.run_until(lambda: batch.status.ended, 60)
    assert (batch.batch.succeeded, world.referee.held) == (30, 0)


@pytest.mark.parametrize("newcomer", [{"priority": 1}, {"owner": OWNER}], ids=["priority", "turn"])
def test_a_newcomer_waits_for_the_running_item_and_half_a_second(world, newcomer):
    start_pool(world)
    batch = start_batch(world, 1000, slow=dict.fromkeys(range(100, 1000), 0.1))
    world.run_until(lambda: running_items(world) == [100], 60)
    assert len(machines(world)[0].held) > 10
    job = NewJob(spec=load_spec({"run": script("newcomer", 1)}), priority=newcomer.get("priority"))
    began = world.time.now
    send(world, job, owner=newcomer.get("owner"))
    world.run_until(lambda: running_items(world) == [-1], 60)
    assert world.time.now - began < (0.15 if job.priority else 0.6)
    assert batch.batch.failed == 0


def test_two_runs_take_turns_with_whole_runs_of_items(world):
    start_pool(world)
    first, second = start_batch(world, 400), start_batch(world, 400, owner=OWNER)
    assert seconds_until(world, lambda: first.status.ended or second.status.ended) < 800 * QUICK * 1.25
    assert min(first.batch.succeeded, second.batch.succeeded) > 250


def test_a_cancel_starts_no_further_item(world):
    start_pool(world)
    batch = start_batch(world, 1000, slow={100: 0.1})
    world.run_until(lambda: running_items(world) == [100], 60)
    held = [world.controller.state.jobs[int(key.split(".")[0])] for key in machines(world)[0].held]
    world.ask(lambda controller: controller.control.cancel(batch.id, CancelJob()))
    world.run_until(lambda: batch.status.ended, 60)
    assert len(world.referee.starts) == 101
    assert {(job.status, job.history, job.started_at) for job in held} == {("CANCELLED", (), None)}


def test_slow_items_at_the_end_are_shared_out(world):
    start_pool(world, 4)
    batch = start_batch(world, 304, slow=dict.fromkeys(range(300, 304), 10))
    assert seconds_until(world, lambda: batch.status.ended) < 12
    assert {key.split(".")[1] for key in world.referee.starts} == {"1"}, "being taken back is no attempt"


def test_a_restarted_controller_runs_no_held_item_twice(world):
    start_pool(world, 2)
    batch = start_batch(world, 300)
    world.run_until(lambda: batch.batch.succeeded > 100 and all(each.held for each in machines(world)), 60)
    world.crash()
    world.boot()
    world.run_until(lambda: world.controller and not world.controller.state.jobs, 60)
    ended = world.ask(lambda controller: controller.state.job(batch.id))
    assert (ended.status, ended.batch.succeeded, len(world.referee.starts)) == ("SUCCEEDED", 300, 300)
    assert world.controller.queues.running == 0


def lose_a_worker_in_mid_batch(world, resources):
    """The worker is cut off, so it goes on with what it holds, and nobody hears of that."""
    start_pool(world, 2)
    batch = start_batch(world, 200, resources=resources, max_failures=200)
    victim = machines(world)[0]
    world.run_until(lambda: batch.batch.succeeded > 50 and victim.running and (resources or victim.held), 60)
    victim.cut_off_until = world.time.now + 1000
    world.run_until(lambda: batch.status.ended, 300)
    return batch.batch


@pytest.mark.parametrize(("resources", "failed"), [(None, 0), (NO_RECOVERY, 1)])
def test_a_lost_worker_costs_no_item_that_it_only_held(world, resources, failed):
    progress = lose_a_worker_in_mid_batch(world, resources)
    assert (progress.succeeded, progress.failed) == (200 - failed, failed)


def test_nothing_is_held_behind_a_job_that_has_lost_a_worker(world):
    start_pool(world)
    batch = start_batch(world, 300, slow={100: 5})
    world.run_until(lambda: running_items(world) == [100], 60)
    world.run_for(1)  # the jobs behind it are given back
    world.cloud.preempt(machines(world)[0])
    world.run_until(lambda: running_items(world) == [100], 300)
    assert not machines(world)[0].held
    world.run_until(lambda: batch.batch.succeeded == 300, 60)


def take_back_from_a_lost_worker(self, event, on_replica_lost=PoolChanges.on_replica_lost):
    for allocation in [each for each in event.replica.allocations.values() if each.attempt.held]:
        self._attempts.take_back(allocation)
    on_replica_lost(self, event)


def always_recover(outcome, *rest, next_try=attempts.next_try):
    return "recover" if outcome == "lost" else next_try(outcome, *rest)


@pytest.mark.parametrize(
    ("target", "name", "bug", "resources", "caught_as"),
    [
        (PoolChanges, "on_replica_lost", take_back_from_a_lost_worker, None, "two places"),
        (attempts, "next_try", always_recover, NO_RECOVERY, "twice"),
    ],
)
def test_a_planted_bug_about_a_lost_worker_is_caught(world, monkeypatch, target, name, bug, resources, caught_as):
    monkeypatch.setattr(target, name, bug)
    world.crash()  # a new controller subscribes the planted handler
    world.boot()
    world.run_until(lambda: world.controller, 10)
    with pytest.raises(AssertionError, match=f"^{caught_as}:"):
        lose_a_worker_in_mid_batch(world, resources)
