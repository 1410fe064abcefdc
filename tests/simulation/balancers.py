"""Balancers that keep to the protocol, with a steady flow of slow requests."""

import asyncio
from collections import Counter

from warmfleet.controller.fleets.balancer_processes import Ports
from warmfleet.model.balancer_protocol import BalancerReport


class Balancers:
    """Stands in for the processes, and outlives each controller as they do."""

    def __init__(self, world):
        self.world = world
        self.alive = {}
        self.exited = None

    def attach(self, home, settings, url, ca_pem, exited):
        self.exited = exited
        return self

    async def start(self, fleet_id, token, main, preview, avoid):
        if fleet_id not in self.alive:
            self.alive[fleet_id] = Balancer(self.world, fleet_id)
        await asyncio.sleep(0.05)
        main = main or min(set(range(2, 1000, 2)) - set(avoid))
        return Ports(main, main + 1)

    async def stop(self, fleet_id):
        await asyncio.sleep(0.05)
        if balancer := self.alive.pop(fleet_id, None):
            balancer.exit()

    def fleet_ids(self):
        return set(self.alive)

    def kill(self, fleet_id):
        self.alive.pop(fleet_id).exit()
        if self.world.controller is not None:
            self.world.loop.call_soon(self.exited, fleet_id, "")


class Balancer:
    def __init__(self, world, fleet_id, name=""):
        self.world, self.time, self.fleet_id, self.name = world, world.time, fleet_id, name
        self.alive = True
        self.has_clients = True
        self.config = None
        self.in_flight = Counter()
        self._session = str(self.time.random.random())
        self._number = 0
        self._requests = 0
        self.time.later(0.1, self._tick)

    def exit(self):
        self.alive = False

    def _tick(self):
        if not self.alive:
            return
        if self.has_clients and self.config and self.config.routes:
            route = self.time.random.choice(self.config.routes)
            self._requests += 1
            self.in_flight[route.replica_id] += 1
            self.time.later(self.time.random.uniform(0, 4), self.in_flight.subtract, [route.replica_id])
        self._exchange()
        self.time.later(2, self._tick)

    def _exchange(self):
        self._number += 1
        report = BalancerReport(
            number=self._number,
            name=self.name,
            session=self._session,
            wait=5,
            applied=self.config and self.config.revision,
            requests=self._requests,
            in_flight=+self.in_flight,
        )

        self.world.call(lambda controller: controller.balancer_exchanges.exchange(self.fleet_id, report), self._hear)

    def _hear(self, orders):
        if self.alive and not isinstance(orders, Exception) and orders.number == self._number and orders.config:
            self.config = orders.config
            self._exchange()
