import asyncio

import pytest

from warmfleet.timeouts import with_timeout


def test_work_that_ends_in_time_gives_its_result_or_its_error():
    async def fail():
        raise ConnectionRefusedError

    assert asyncio.run(with_timeout(asyncio.sleep(0, "done"), 60)) == "done"
    with pytest.raises(ConnectionRefusedError):
        asyncio.run(with_timeout(fail(), 60))


def test_late_work_is_cancelled_and_has_cleaned_up_before_the_timeout_is_raised():
    cleaned = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async def run():
        with pytest.raises(asyncio.TimeoutError):
            await with_timeout(hang(), 0.01)
        assert cleaned

    asyncio.run(run())


@pytest.mark.parametrize("outcome", ["result", "error", "none"])
def test_a_cancellation_is_never_lost_to_work_that_ends_at_the_same_moment(outcome):
    async def run():
        work = asyncio.get_running_loop().create_future()
        caller = asyncio.create_task(with_timeout(work, 60))
        await asyncio.sleep(0)
        if outcome == "result":
            work.set_result(None)
        elif outcome == "error":
            work.set_exception(ConnectionRefusedError())
        caller.cancel()
        await asyncio.wait([caller])
        assert caller.cancelled()
        assert work.done()

    asyncio.run(run())
