"""A real controller whose workers are coroutines in the benchmark, speaking the real protocol over HTTP."""

import asyncio
import contextlib
import json
import sys
import tempfile
import threading
from pathlib import Path

import aiohttp

from tests.support.controller import Controller
from warmfleet.backends import local
from warmfleet.backends.base import Backend, Launched, Observation


class HollowBackend(Backend):
    """Starts nothing, and leaves each agent's token in a file for the benchmark."""

    name = "local"

    def check(self, spec, resources):
        return []

    async def launch(self, launch):
        with (self.context.home.path / "agents").open("a") as file:
            file.write(f"{launch.token}\n")
        return Launched()

    async def list(self, known, silent):
        return dict.fromkeys(known, Observation("running"))

    async def stop(self, name, handle, grace_seconds):
        pass


class Agents:
    """While `finishing` is set, every job succeeds at once; otherwise it runs until it is stopped."""

    def __init__(self, controller):
        self.finishing = True
        self.errors = []
        self._controller = controller
        self._closing = False
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))
        self._thread.start()

    def close(self):
        self._closing = True
        self._thread.join()

    async def _run(self):
        tokens = self._controller.home.path / "agents"
        tokens.touch()
        async with aiohttp.ClientSession(self._controller.url, connector=aiohttp.TCPConnector(limit=0)) as session:
            tasks = []
            while not self._closing:
                fresh = tokens.read_text().split("\n")[len(tasks) : -1]
                tasks += [asyncio.create_task(self._agent(session, token)) for token in fresh]
                await asyncio.sleep(0.1)
            for task in tasks:
                task.cancel()

    async def _agent(self, session, token):
        report = {
            "number": 0,
            "session": "one",
            "wait": 60,
            "machine": {"pid": 1, "host": "127.0.0.1", "cpus": 10, "memory_gib": 10},
            "state": {"phase": "ready"},
            "running": [],
        }
        while True:
            report["number"] += 1
            headers = {"Authorization": f"Bearer {token}"}
            async with session.post("/v1/agent/exchange", json=report, headers=headers) as answer:
                if answer.status != 200:
                    self.errors += [answer.status] * (answer.status != 410)
                    return
                orders = json.loads(await answer.read())
            running = [*report["running"], *(assignment["key"] for assignment in orders["start"])]
            ended = dict.fromkeys(running if self.finishing else (), "succeeded") | dict.fromkeys(
                orders["stop"], "stopped"
            )
            report |= {
                "boot": orders["boot"],
                "configured": True,
                "running": [key for key in running if key not in ended],
                "ended": [{"key": key, "outcome": outcome} for key, outcome in ended.items()],
            }


@contextlib.contextmanager
def real_controller(**options):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Controller(Path(folder), **options)) as controller:
        yield controller.start()


@contextlib.contextmanager
def hollow_controller():
    with real_controller(command=(sys.executable, "-m", "benchmarks._hollow")) as controller:
        with contextlib.closing(Agents(controller)) as agents:
            yield controller, agents
            controller.remove_fleets()
        assert not agents.errors, f"agents were answered {set(agents.errors)}"


if __name__ == "__main__":
    from warmfleet.controller.__main__ import main

    local.LocalBackend = HollowBackend
    sys.exit(main())
