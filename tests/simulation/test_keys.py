"""Submissions with keys that reach the controller together."""

import asyncio

from tests.simulation.steps import apply
from warmfleet.model.requests import NewJob, SubmitJobs
from warmfleet.model.spec import Spec


def submit_together(world, keys_of_each):
    """Return the ids of each request's jobs."""

    async def submit(controller):
        requests = (
            SubmitJobs(jobs=[NewJob(spec=Spec(run="x"), key=key) for key in keys], request_id=str(number), pool="fleet")
            for number, keys in enumerate(keys_of_each)
        )
        return await asyncio.gather(*map(controller.submission.submit, requests))

    return [[job.id for job in jobs] for jobs in world.ask(submit)]


def test_fifty_keys_share_a_commit(world, monkeypatch):
    apply(world, {"pool": {"workers": 0}})
    world.run_for(5)
    commits = []
    monkeypatch.setattr(world.trace, "commit", commits.append)
    assert submit_together(world, [[f"key {number}"] for number in range(50)]) == [[each] for each in range(1, 51)]
    assert len(commits) == 1


def test_requests_that_share_keys_in_any_order_make_one_job_for_each_key(world):
    apply(world, {"pool": {"workers": 0}})
    assert submit_together(world, ["ab", "ba", "bc", "ca", "a"]) == [[1, 2], [2, 1], [2, 3], [3, 1], [1]]
