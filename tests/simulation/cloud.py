"""A backend that fails, stalls, preempts, and succeeds while reporting failure."""

import asyncio

from tests.simulation.endpoints import FlakyEndpoints
from tests.simulation.machine import Machine
from warmfleet.backends.base import (
    Backend,
    BackendError,
    BackendUnreachableError,
    Launched,
    NoCapacityError,
    Observation,
)


class Cloud:
    """What really exists. It outlives each controller."""

    def __init__(self, world):
        self.world = world
        self.machines = {}
        self.launches = []
        self.starting = 0  # launches under way
        self.stopped = set()
        self.full = lambda resources: False
        self.changed = lambda: None

    def create(self, launch):
        if launch.name not in self.machines and launch.name not in self.stopped:
            self.machines[launch.name] = Machine(self.world, launch)
            self.launches.append(launch)

    def destroy(self, name):
        self.stopped.add(name)
        if machine := self.machines.pop(name, None):
            machine.power_off()

    def preempt(self, machine):
        self.destroy(machine.name)
        self.changed()


class FlakyBackend(Backend):
    name = "local"
    list_interval = 5

    def __init__(self, context, cloud):
        super().__init__(context)
        self.cloud, self.time = cloud, cloud.world.time
        cloud.changed = context.changed
        if cloud.world.cluster.size:
            self.endpoints = FlakyEndpoints(cloud.world.cluster, self._call)

    def check(self, spec, resources):
        return []

    async def launch(self, launch):
        if self.cloud.full(launch.choices[0]) or self.time.fault(0.05):
            await asyncio.sleep(0.1)
            raise NoCapacityError("The zone is full.")
        self.cloud.starting += 1
        try:
            await self._call(self.cloud.create, launch)
        finally:
            self.cloud.starting -= 1
        return Launched(host=launch.name)

    async def list(self, known, silent):
        seen = {}
        machines = self.cloud.machines
        await self._call(lambda: seen.update({name: _observe(each) for name, each in machines.items()}))
        return seen

    async def stop(self, name, handle, grace_seconds):
        if not self.cloud.world.loop_is_dead():
            self.cloud.world.referee.stop_requested(name)
        await self._call(self.cloud.destroy, name)

    async def _call(self, effect, *arguments):
        """The effect happens in the world, so it goes on even if the controller dies or gives up meanwhile."""
        time = self.time
        seconds = time.random.uniform(0.01, 30 if time.fault(0.04) else 0.5)
        fails = time.fault(0.1)
        if not fails or time.fault(0.5):
            time.later(seconds * time.random.random(), effect, *arguments)
        await asyncio.sleep(seconds)
        if fails:
            raise time.random.choice([BackendError, BackendUnreachableError, BackendUnreachableError])("It failed.")


def _observe(machine):
    if machine.out_of_memory:
        return Observation("ended", "It ran out of memory.", out_of_memory=True)
    return Observation("running" if machine.agent_alive else "ended")
