"""Failed chunks that are narrowed down to their bad items while controllers and workers are lost."""

import pytest

from tests.simulation.steps import machines
from tests.simulation.test_lanes import NO_RECOVERY, start_batch, start_pool
from warmfleet.controller.jobs.kinds import batch as batch_kind

BAD = (5, 6, 40)
OPTIONS = {"chunk_size": 8, "split_failed_chunks": True, "max_failures": 64, "bad": BAD}


def counts_at_the_end(world, batch):
    world.run_until(lambda: world.controller and not world.controller.state.jobs, 300)
    ended = world.ask(lambda controller: controller.state.job(batch.id))
    world.referee.check_job(ended)
    world.referee.check_items(batch.id, BAD)
    return ended.batch.succeeded, ended.batch.failed


def crash_while_a_chunk_is_split(world):
    start_pool(world, 2)
    batch = start_batch(world, 64, **OPTIONS)
    world.run_until(lambda: any(job.part for job in batch.dependents.values()), 60)
    world.run_for(0.05)
    world.crash()
    world.boot()
    return counts_at_the_end(world, batch)


def lose_a_worker_with_a_good_chunk(world, resources):
    start_pool(world)
    batch = start_batch(world, 64, slow={20: 5}, resources=resources, **OPTIONS)
    world.run_for(2)
    world.cloud.preempt(machines(world)[0])
    return counts_at_the_end(world, batch)


def test_a_restarted_controller_goes_on_narrowing(world):
    assert crash_while_a_chunk_is_split(world) == (61, 3)


@pytest.mark.parametrize(("resources", "counts"), [(None, (61, 3)), (NO_RECOVERY, (53, 11))])
def test_a_lost_chunk_runs_again_only_if_its_spec_allows(world, resources, counts):
    assert lose_a_worker_with_a_good_chunk(world, resources) == counts


def test_splitting_a_chunk_that_may_not_recover_is_caught(world, monkeypatch):
    monkeypatch.setattr(batch_kind, "may_be_split", lambda child: True)
    with pytest.raises(AssertionError, match=r"^twice:"):
        lose_a_worker_with_a_good_chunk(world, NO_RECOVERY)


def test_a_split_that_forgets_an_item_is_caught(world, monkeypatch):
    def halves(items):
        middle = items[len(items) // 2]
        return (items.start, middle), (middle, max(middle + 1, items.stop - 1))

    monkeypatch.setattr(batch_kind, "halves", halves)
    with pytest.raises(AssertionError, match=r"^lost:"):
        crash_while_a_chunk_is_split(world)
