"""What a thousand waiting triggers cost a real controller, and how soon one hears of a change.

They run in one event loop, as in a triggerer. The triggerer itself is left out: it adds up to a second of its own.
"""

import asyncio
import contextlib
import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.measure import Measure
from tests.support.controller import Controller
from warmfleet import Client
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import NewJob
from warmfleet.model.views import Job
from warmfleet.spec import load_spec

TRIGGERS = 1000
CHANGES = 50
# Longer than both the watch's long poll and the keep-alive interval.
QUIET_SECONDS = 30


def run() -> list[Measure]:
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Controller(Path(folder, "state"))) as controller:
        controller.start()
        connection = {"conn_type": "warmfleet", "host": controller.url, "password": controller.token}
        variables = {
            "AIRFLOW_HOME": str(Path(folder, "airflow")),
            "AIRFLOW_CONN_WARMFLEET_DEFAULT": json.dumps(connection),
            "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING",
        }
        with mock.patch.dict(os.environ, variables), controller.client() as client:
            client.wait_ready(client.apply_pool("waiting", {"pool": {"workers": 1}}), timeout=120)
            spec, owner = load_spec({"run": "sleep 3600"}), Owner(deployment="bench", dag_id="d", run_id="r")
            new = [NewJob(spec=spec, work=Work(task_id="t", map_index=index)) for index in range(TRIGGERS)]
            return asyncio.run(_measure(client, client.submit_many(new, "waiting", owner=owner)))


async def _fired_at(job: Job) -> float:
    from warmfleet.airflow import JobTrigger
    from warmfleet.airflow.logs.job_log import LogPosition
    from warmfleet.airflow.waits import JobWait

    wait = JobWait(controller_id=job.controller_id, job_id=job.id, work=job.work, log=LogPosition())
    (event,) = [event async for event in JobTrigger(wait.model_dump(mode="json")).run()]
    if "error" in event.payload:
        raise RuntimeError(event.payload["message"])
    return time.perf_counter()


async def _measure(client: Client, jobs: list[Job]) -> list[Measure]:
    async def requests_during(seconds: float) -> int:
        before = (await asyncio.to_thread(client.info)).requests
        await asyncio.sleep(seconds)
        return (await asyncio.to_thread(client.info)).requests - before - 1

    waiting: dict[int, asyncio.Task[Any]] = {job.id: asyncio.create_task(_fired_at(job)) for job in jobs}
    for _ in range(60):  # until every trigger has made its first reads
        if await requests_during(2) < 20:
            break
    rate = await requests_during(QUIET_SECONDS) / QUIET_SECONDS
    if done := [task for task in waiting.values() if task.done()]:
        raise RuntimeError(f"A trigger stopped waiting: {done[0]!r}")

    delays = []
    for job in jobs[: -CHANGES - 1 : -1]:
        started = time.perf_counter()
        await asyncio.to_thread(client.cancel, job)
        delays.append((await waiting.pop(job.id) - started) * 1000)
    for task in waiting.values():
        task.cancel()
    await asyncio.gather(*waiting.values(), return_exceptions=True)

    spread = f"the slowest of {CHANGES} cancels, timed from the request; median {statistics.median(delays):.0f} ms"
    return [
        Measure(f"requests to the controller from {TRIGGERS:,} waiting triggers", rate, "a second", at_most=5),
        Measure("a trigger hears of a change", max(delays), "ms", spread, at_most=250),
    ]
