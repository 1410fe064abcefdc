"""The real controller, store and SQLite, in a world that misbehaves on a seeded schedule."""

import asyncio
import logging

from tests.simulation.balancers import Balancers
from tests.simulation.cloud import Cloud, FlakyBackend
from tests.simulation.endpoints import Cluster
from tests.simulation.referee import Referee
from tests.simulation.timeline import SteppedLoop, Timeline
from tests.simulation.traces import start_trace
from warmfleet.controller.app import Addresses, Controller
from warmfleet.controller.state.clock import Clock
from warmfleet.home import Home
from warmfleet.model.errors import UnavailableError, WarmfleetError
from warmfleet.policy.admission import Limits
from warmfleet.settings import Settings
from warmfleet.store.database import Database
from warmfleet.store.sealing import Sealer

SETTINGS = {"agent_poll_seconds": 5, "agent_lost_seconds": 30, "provision_timeout_seconds": 120}
LIMITS = Limits(fleets=500, running_jobs=20_000, launches=4)


class _Crashes(logging.Handler):
    """An exception that the controller logs and survives is still a bug."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.errors = []

    def emit(self, record):
        if record.exc_info and not getattr(asyncio._get_running_loop(), "dead", False):
            self.errors.append(record.exc_info[1])


class World:
    EPOCH = 1_000_000_000
    CONTROLLER_ID = "c0ffee00"

    def __init__(self, folder, seed=0, faulty=True, balancer_pods=0, **settings):
        self.home = Home(folder)
        self.home.create()
        self.settings = Settings(**SETTINGS | settings)
        self.time = Timeline(seed)
        self.time.faulty = faulty
        self.cloud, self.balancers, self.referee = Cloud(self), Balancers(self), Referee(self)
        self.cluster = Cluster(self, balancer_pods)
        self.trace = start_trace(self)
        self.controller = self.loop = self._database = None
        self.outage_until = 0
        self.crashes = _Crashes()
        self._dead = []

    def __enter__(self):
        logging.getLogger().addHandler(self.crashes)
        self.boot()
        self.run_until(lambda: self.controller, 10)
        return self

    def __exit__(self, *_):
        self.crash()
        self.trace.close()
        for loop in self._dead:
            loop.discard()
        logging.getLogger().removeHandler(self.crashes)

    def boot(self):
        if self.loop is None:
            self.loop = SteppedLoop(self.time)
            self._start = self.loop.create_task(self._start_controller())
            self._start.add_done_callback(lambda task: task.result())

    def crash(self):
        if self.loop is not None:
            self.loop.dead = True
            self._dead.append(self.loop)
            if self._database is not None:
                self._database.close()
            self.controller = self.loop = self._database = None
            self.cloud.changed = lambda: None

    def balancers_of(self, fleet_id):
        """Return the service's balancers that are alive, as processes or as pods."""
        found = (self.balancers.alive.get(fleet_id), *(pod.balancer for pod in self.cluster.pods_of(fleet_id)))
        return [balancer for balancer in found if balancer and balancer.alive]

    def loop_is_dead(self):
        return asyncio.get_running_loop().dead

    async def _start_controller(self):
        sealer = Sealer("a key for the simulation")
        self._database = database = Database(f"sqlite:///{self.home.database}")
        identity = database.open("check")
        identity.id = self.CONTROLLER_ID
        commit = database.commit

        def unreliable_commit(batch):
            if self.time.now >= self.outage_until or self.time.fault(0.3):
                commit(batch)
                self.trace.commit(batch)
            if self.time.now < self.outage_until:
                raise UnavailableError("The database is down.")

        database.commit = unreliable_commit
        clock = Clock(lambda: self.time.now, lambda: self.time.now + self.EPOCH)
        addresses = Addresses("http://controller", "http://controller", "endpoint")
        controller = Controller(
            *(self.home, self.settings, LIMITS, addresses, database, identity, sealer, clock),
            make_backend=lambda _, context: FlakyBackend(context, self.cloud),
            make_balancer_processes=self.balancers.attach,
            random_id=lambda: f"{self.time.random.getrandbits(32):08x}",
        )
        await controller.start()
        self.controller = controller

    def call(self, handler, reply):
        """One request over the network. Like the real API, it is answered once the state is on disk."""

        async def serve(controller):
            try:
                try:
                    answer = await handler(controller)
                except WarmfleetError as error:
                    answer = error
                await controller.state.journal.settled()
            except UnavailableError as error:
                answer = error
            if not self.loop_is_dead():
                self.trace.answer(answer)
            self.time.send(reply, answer)

        def arrive():
            if self.controller is None:
                self.time.send(reply, UnavailableError("Connection refused."))
            else:
                self.loop.call_soon(lambda controller=self.controller: controller.tasks.spawn(serve(controller)))

        self.time.send(arrive)

    def ask(self, handler):
        """Call and wait, for a world without faults."""
        answers = []
        self.call(handler, answers.append)
        self.run_until(lambda: answers, 120)
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

    @property
    def views(self):
        return self.controller.views

    def run_for(self, seconds):
        end = self.time.now + seconds
        self.time.later(seconds, lambda: None)
        self.run_until(lambda: self.time.now >= end, seconds + 1)

    def run_until(self, condition, seconds, describe=lambda: "the condition"):
        end = self.time.now + seconds
        while not condition():
            assert self.time.now < end, f"stuck: after {seconds} s, still waiting for {describe()}"
            if self.loop is not None and self.loop.next_at <= self.time.next_at:
                self.loop.step()
            else:
                self.time.step()
            if self.crashes.errors:
                raise self.crashes.errors[0]
            self.referee.after_step()
            self.trace.after_step()
