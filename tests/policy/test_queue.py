from hypothesis import given
from hypothesis import strategies as st

from warmfleet.policy.queue import JobQueue

arrivals = st.lists(st.tuples(st.integers(-1, 1), st.sampled_from("abc")), max_size=30)


@given(arrivals, st.data())
def test_the_listed_order_the_positions_and_the_order_of_service_agree(jobs, data):
    queue = JobQueue()
    for job_id in data.draw(st.permutations(range(len(jobs)))):
        queue.add(job_id, *jobs[job_id])
    for job_id in data.draw(st.sets(st.sampled_from(range(len(jobs))))) if jobs else ():
        queue.remove(job_id, *jobs[job_id])
    listed = list(queue)
    assert [queue.position(job_id, *jobs[job_id]) for job_id in listed] == list(range(1, len(queue) + 1))
    served = []
    while queue:
        served.append(next(iter(queue)))
        queue.remove(served[-1], *jobs[served[-1]], served=True)
    assert served == listed
    assert [jobs[each][0] for each in served] == sorted((jobs[each][0] for each in served), reverse=True)
    for lane in set(jobs):
        in_lane = [each for each in served if jobs[each] == lane]
        assert in_lane == sorted(in_lane)


def test_a_huge_run_does_not_block_a_later_small_one():
    queue = JobQueue()
    for job_id in range(1000):
        queue.add(job_id, 0, "huge")
    queue.add(1000, 0, "small")
    assert queue.position(1000, 0, "small") == 2
