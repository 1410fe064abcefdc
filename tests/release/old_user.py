"""A user's program, which runs on the released client and stays connected through the upgrade.

It starts a pool, a service and two jobs, and prints the jobs' ids. Once the first job has ended, which is after the
upgrade, it runs one more and prints what it got. Its argument is JSON with the arguments of `main`.
"""

import asyncio
import json
import sys

import warmfleet
from warmfleet.model.requests import FunctionCall


async def wait_asynchronously(job):
    async with warmfleet.AsyncClient() as client:
        return await client.wait(job, timeout=90)


def main(pool, service, held_job, call):
    with warmfleet.Client() as client:
        for applied in (client.apply_pool("pool", pool), client.apply_service("service", service)):
            client.wait_ready(applied, timeout=90)
        loaded = client.wait(client.submit(pool="pool", function=FunctionCall(**call)), timeout=90).result
        running, queued = client.submit(held_job, pool="pool"), client.submit({"run": "true"}, pool="pool")
        started = {"code": warmfleet.__file__, "running": running.id, "queued": queued.id, "loaded": loaded}
        print(json.dumps(started), flush=True)

        # This long poll is under way when the controller is replaced.
        result = client.wait(running, timeout=150).result
        job = asyncio.run(wait_asynchronously(client.submit({"run": "echo from the old client"}, pool="pool")))
        print(json.dumps({"result": result, "log": client.logs(job), "ready": client.status("service").ready}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
