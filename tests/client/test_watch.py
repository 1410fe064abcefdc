"""`AsyncClient`, whose waits share one poll."""

import asyncio

import pytest

from tests.client.samples import job as sample_job
from tests.client.samples import ok
from tests.client.servers import HANG_UP, forward
from tests.client.specs import POOL, SLEEPING_POOL, ready_pool, until_exists
from tests.support.waiting import wait_until
from warmfleet import AsyncClient
from warmfleet.model import errors
from warmfleet.model.requests import Batch


async def until(condition):
    async def check():
        while not condition():  # noqa: ASYNC110 - the condition is set by another thread or process
            await asyncio.sleep(0.01)

    await asyncio.wait_for(check(), 60)


def paths(proxy):
    return [request.path.partition("?")[0] for request in proxy.requests]


def test_many_waiters_share_one_poll_and_one_keepalive_and_only_the_one_concerned_wakes(controller, client, serve):
    pool = client.apply_pool("stuck", {**POOL, "setup": "sleep 600"})
    jobs = client.submit_many([{"run": "true"}] * 100, pool=pool)
    proxy = serve(lambda request: forward(request, controller.url))

    async def wait_for_change(job, seen):
        async with AsyncClient(proxy.url, controller.token) as own:
            with own.subscribe(jobs=[job], keepalive_seconds=600) as subscription:
                while not (await own.job(job)).status.ended:
                    seen.append(job.id)
                    await subscription.wait()

    async def scenario():
        seen = []
        waiters = [asyncio.create_task(wait_for_change(job, seen)) for job in jobs]
        await until(lambda: "/v1/keepalive" in paths(proxy) and len(set(seen)) == len(jobs))
        await asyncio.to_thread(client.cancel, jobs[-1])
        await asyncio.wait_for(waiters.pop(), 60)
        for waiter in waiters:
            waiter.cancel()
        await asyncio.gather(*waiters, return_exceptions=True)
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(scenario())
    (keepalive,) = (request.json for request in proxy.requests if request.path == "/v1/keepalive")
    assert sorted(keepalive["job_ids"]) == [job.id for job in jobs]
    assert paths(proxy).count("/v1/changes") < 30
    assert max(paths(proxy).count(f"/v1/jobs/{job.id}") for job in jobs[:-1]) <= 2


def test_a_log_is_heard_as_it_is_written_and_across_attempts(controller, client, tmp_path):
    run = f"echo try $WARMFLEET_ATTEMPT; {until_exists(tmp_path / 'heard')}; [ $WARMFLEET_ATTEMPT = 2 ] && seq 50000"
    spec = {"run": run, "resources": {"job_recovery": {"max_restarts_on_errors": 1}}}
    job = client.submit(spec, pool=client.apply_pool("logs", POOL))

    async def scenario():
        text = ""
        async with AsyncClient(controller.url, controller.token) as own:
            async for page in own.follow_logs(job):
                text += page.text
                if "try 1" in text:
                    (tmp_path / "heard").touch()
            return text, await own.job(job)

    text, ended = asyncio.run(scenario())
    assert ended.status == "SUCCEEDED"
    assert text == client.logs(job)
    assert text.endswith("try 2\n" + "".join(f"{number}\n" for number in range(1, 50001)))


def test_an_item_of_a_batch_can_be_waited_for_although_the_feed_leaves_it_out(controller, client, tmp_path):
    spec = {"run": f"echo begun; {until_exists(tmp_path / 'go')}; echo done"}
    batch = client.submit(spec, pool=client.apply_pool("items", POOL), batch=Batch(items=client.upload_items([1])))
    (item,) = wait_until(lambda: client.jobs(batch=batch.id).jobs)
    wait_until(lambda: client.logs(item))

    async def scenario():
        async with AsyncClient(controller.url, controller.token) as own:
            asyncio.get_running_loop().call_later(0.3, (tmp_path / "go").touch)
            waiting = asyncio.create_task(own.wait(item.id))
            return "".join([page.text async for page in own.follow_logs(item.id)]), (await waiting).status

    assert asyncio.run(scenario()) == ("begun\ndone\n", "SUCCEEDED")


def test_a_fleet_is_waited_for_from_before_it_exists_until_it_is_gone(controller, client):
    async def scenario():
        async with AsyncClient(controller.url, controller.token) as own:
            assert await own.wait_found("later", timeout=0.05) is None
            found = asyncio.create_task(own.wait_found("later"))
            await asyncio.to_thread(client.apply_pool, "later", POOL)
            assert (await own.wait_ready(await found)).status == "READY"
            with pytest.raises(errors.WaitTimeoutError, match="Not gone"):
                await own.wait_gone("later", timeout=0.05)
            await asyncio.gather(own.wait_gone("later"), asyncio.to_thread(client.down, "later", wait=False))

    asyncio.run(scenario())
    assert client.fleets() == []


@pytest.mark.parametrize("asynchronous", [False, True])
def test_both_clients_follow_the_wanted_version_of_a_name_and_the_version_of_a_handle(controller, client, asynchronous):
    def wait_ready_through_an_update(fleet):
        def update(current):
            if current.version == 1:
                client.apply_pool(current.name, POOL)

        async def wait():
            async with AsyncClient(controller.url, controller.token) as own:
                return await own.wait_ready(fleet, timeout=120, on_change=update)

        if asynchronous:
            return asyncio.run(wait())
        with controller.client() as own:
            return own.wait_ready(fleet, timeout=120, on_change=update)

    stuck = {**POOL, "setup": "sleep 600"}
    client.apply_pool("by name", stuck)
    assert wait_ready_through_an_update("by name").version == 2
    with pytest.raises(errors.FleetFailedError, match=r"Version 1 .* superseded"):
        wait_ready_through_an_update(client.apply_pool("by handle", stuck))


def test_a_change_during_an_outage_is_heard_after_it_and_only_the_impatient_give_up(controller, client, serve):
    job = client.submit({"run": "sleep 600"}, pool=client.apply_pool("outage", SLEEPING_POOL))
    down = False

    def unless_down(request):
        answer = HANG_UP if down else forward(request, controller.url)
        return HANG_UP if down else answer

    proxy = serve(unless_down)

    async def wait(retry_seconds, seen):
        async with AsyncClient(proxy.url, controller.token, retry_seconds=retry_seconds) as own:
            return await own.wait(job, on_change=seen.append)

    async def scenario():
        nonlocal down
        seen = []
        patient, impatient = (asyncio.create_task(wait(seconds, seen)) for seconds in (600, 0.1))
        await until(lambda: sum(each.status == "RUNNING" for each in seen) >= 2)
        down = True
        await asyncio.to_thread(lambda: client.wait(client.cancel(job)))
        with pytest.raises(errors.UnavailableError, match=proxy.url):
            await impatient
        down = False
        return await patient

    assert asyncio.run(scenario()).status == "CANCELLED"


def test_a_wait_outlasts_a_crash_of_the_controller(start_controller, tmp_path):
    controller = start_controller()
    with controller.client() as client:
        job = client.submit({"run": until_exists(tmp_path / "go")}, pool=ready_pool(client))

    async def scenario():
        async with AsyncClient(controller.url, controller.token) as own:
            seen = []
            waiting = asyncio.create_task(own.wait(job, on_change=seen.append))
            await until(lambda: seen)
            controller.kill()
            (tmp_path / "go").touch()
            await asyncio.to_thread(controller.start)
            assert (await waiting).status == "SUCCEEDED"

    asyncio.run(scenario())


def test_a_poll_that_is_refused_ends_the_wait_with_the_waiters_own_error(serve):
    def refuse_from_the_first_poll(request):
        if "/v1/changes" in paths(server):
            return 401, {"code": "unauthenticated", "message": "No."}
        return ok(sample_job())

    async def scenario():
        async with AsyncClient(server.url, "token", label="connection 'prod'") as own:
            await own.wait(1)

    server = serve(refuse_from_the_first_poll)
    with pytest.raises(errors.AuthenticationError, match="connection 'prod'"):
        asyncio.run(scenario())
