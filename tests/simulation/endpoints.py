"""Balancers as pods behind an address, on a cluster that is as unreliable as the rest of the cloud."""

from tests.simulation.balancers import Balancer
from warmfleet.backends.endpoints import BalancerObservation, EndpointHost, EndpointObservation

HANDOVER_SECONDS = 5
GRACE_SECONDS = 30


class Pod:
    def __init__(self, cluster, fleet_id, name, release):
        self.cluster, self.time = cluster, cluster.world.time
        self.fleet_id, self.name, self.release = fleet_id, name, release
        self.balancer = None
        self.leaving = self.ended = False
        self.time.later(self.time.random.uniform(0, 3), self._start)

    @property
    def ready(self):
        return bool(self.balancer and self.balancer.config) and not self.ended

    @property
    def serves(self):
        return self.ready and self.balancer.alive and not self.leaving

    def observe(self, release):
        state = "ended" if self.ended else "running" if self.balancer else "starting"
        reason = "It crashed." if self.ended else None
        return BalancerObservation(state, self.ready, self.leaving, self.release == release, reason)

    def delete(self):
        """It takes requests for a little longer, and goes once it has finished them."""
        if not self.leaving:
            self.leaving = True
            self.time.later(HANDOVER_SECONDS if self.balancer and not self.ended else 0, self._finish)
            self.time.later(GRACE_SECONDS, self.vanish)

    def hang(self):
        if self.balancer:
            self.balancer.exit()

    def crash(self):
        self.hang()
        self.ended = True

    def vanish(self):
        self.crash()
        self.cluster.pods.pop(self.name, None)

    def _start(self):
        if not (self.leaving or self.ended):
            self.balancer = Balancer(self.cluster.world, self.fleet_id, self.name)

    def _finish(self):
        if self.balancer is None or self.ended:
            self.vanish()
        elif self.balancer.alive:
            self.balancer.has_clients = False
            self.time.later(0.5, self._finish if +self.balancer.in_flight else self.vanish)


class Cluster:
    """What really exists. It outlives each controller, which reads `size` and `release` as it starts."""

    def __init__(self, world, size):
        self.world, self.size = world, size
        self.release = 0
        self.addresses = set()  # fleet ids
        self.pods = {}

    def pods_of(self, fleet_id):
        return [pod for pod in self.pods.values() if pod.fleet_id == fleet_id]

    def create(self, fleet_id, name, release):
        self.pods[name] = Pod(self, fleet_id, name, release)

    def delete(self, name):
        if pod := self.pods.get(name):
            pod.delete()

    def remove(self, fleet_id):
        self.addresses.discard(fleet_id)
        for pod in self.pods_of(fleet_id):
            pod.vanish()


class FlakyEndpoints(EndpointHost):
    def __init__(self, cluster, call):
        self.size, self._release = cluster.size, cluster.release
        self._cluster, self._call = cluster, call

    async def place(self):
        return {}

    async def open(self, endpoint):
        await self._call(self._cluster.addresses.add, endpoint.fleet_id)
        return f"address-of-{endpoint.fleet_id}"

    async def launch(self, endpoint, name):
        await self._call(self._cluster.create, endpoint.fleet_id, name, self._release)

    async def list(self, known):
        cluster, seen = self._cluster, {}

        def look():
            for fleet_id in sorted(cluster.addresses | {pod.fleet_id for pod in cluster.pods.values()}):
                balancers = {pod.name: pod.observe(self._release) for pod in cluster.pods_of(fleet_id)}
                seen[fleet_id] = EndpointObservation({}, fleet_id in cluster.addresses, balancers)

        await self._call(look)
        return seen

    async def stop(self, handle, name):
        if not self._cluster.world.loop_is_dead():
            self._cluster.world.referee.balancer_stop_requested(name)
        await self._call(self._cluster.delete, name)

    async def remove(self, fleet_id, handle):
        await self._call(self._cluster.remove, fleet_id)
