"""Callers that ask much of the controller at once: many keyed submissions, and a wait for large results."""

import asyncio
import statistics
import time

import aiohttp
import psutil

from benchmarks._hollow import real_controller
from benchmarks._jobs import keyed, new_key
from benchmarks.measure import Measure

CALLERS = 50
ROUNDS = 20
RESULTS = 32


async def bursts(controller) -> tuple[float, float]:
    """The median seconds until all callers have their answer, without keys and with them."""
    headers = {"Authorization": f"Bearer {controller.token}"}
    async with aiohttp.ClientSession(controller.url, headers=headers, raise_for_status=True) as session:

        async def submit(key):
            body = {"jobs": [{"spec": {"run": "true"}, "key": key}], "request_id": new_key(), "pool": "paused"}
            async with session.post("/v1/jobs", json=body) as answer:
                await answer.read()

        async def burst(make_key):
            began = time.perf_counter()
            await asyncio.gather(*(submit(make_key()) for _ in range(CALLERS)))
            return time.perf_counter() - began

        rounds = [(await burst(lambda: None), await burst(new_key)) for _ in range(ROUNDS)]
    return statistics.median(each for each, _ in rounds), statistics.median(each for _, each in rounds)


def keyed_submissions(controller, client) -> Measure:
    client.apply_pool("paused", {"pool": {"workers": 0}})
    base, ours = asyncio.run(bursts(controller))
    detail = f"{ours * 1000:.0f} ms against {base * 1000:.0f} ms"
    return Measure(f"{CALLERS} keyed submissions at once", ours / base, "times as long as without", detail, at_most=2)


def large_results(controller, client) -> Measure:
    process = psutil.Process(controller.process.pid)
    client.apply_pool("pool", {"pool": {"workers": 2}})

    def cpu_seconds_of_wait(value):
        spec = {"run": f"python3 -c 'import json; print(json.dumps({value}))' > $WARMFLEET_RESULT"}
        jobs = client.submit_many(keyed([spec] * RESULTS), pool="pool")
        client.wait_all(jobs)
        before = sum(process.cpu_times()[:2])
        for _ in range(5):
            controller.request("POST", "/v1/jobs/wait", json={"ids": [job.id for job in jobs]}).raise_for_status()
        return (sum(process.cpu_times()[:2]) - before) / 5

    base, ours = cpu_seconds_of_wait('"x" * 10**6'), cpu_seconds_of_wait("[[1]] * 200_000")
    detail = f"{ours:.2f} against {base:.2f} CPU seconds"
    name = f"a wait for {RESULTS} results of 1 MB of small lists"
    return Measure(name, ours / base, "times the CPU for as much plain text", detail, at_most=2)


def run() -> list[Measure]:
    with real_controller() as controller, controller.client() as client:
        return [keyed_submissions(controller, client), large_results(controller, client)]
