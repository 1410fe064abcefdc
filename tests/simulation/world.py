"""The real controller, store and SQLite, in a world that misbehaves on a seeded schedule."""

import asyncio
import logging

from tests.simulation.balancers import Balancers
from tests.simulation.cloud import Cloud, FlakyBackend
from tests.simulation.referee import Referee
from tests.simulation.timeline import SteppedLoop, Timeline
from warmfleet.controller.addresses import Addresses
from warmfleet.controller.clock import Clock
from warmfleet.controller.core import Core
from warmfleet.home import Home
from warmfleet.model.errors import UnavailableError, WarmfleetError
from warmfleet.settings import Settings
from warmfleet.store.database import Database
from warmfleet.store.sealing import Sealer

SETTINGS = {"agent_poll_seconds": 5, "agent_lost_seconds": 30, "provision_timeout_seconds": 120, "max_launches": 4}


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

    def __init__(self, folder, seed=0, faulty=True, **settings):
        self.home = Home(folder)
        self.home.create()
        self.settings = Settings(**SETTINGS | settings)
        self.time = Timeline(seed)
        self.time.faulty = faulty
        self.cloud, self.balancers, self.referee = Cloud(self), Balancers(self), Referee(self)
        self.core = self.loop = self._database = None
        self.outage_until = 0
        self.crashes = _Crashes()
        self._dead = []

    def __enter__(self):
        logging.getLogger().addHandler(self.crashes)
        self.boot()
        self.run_until(lambda: self.core, 10)
        return self

    def __exit__(self, *_):
        self.crash()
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
            self.core = self.loop = self._database = None
            self.cloud.changed = lambda: None

    def loop_is_dead(self):
        return asyncio.get_running_loop().dead

    async def _start_controller(self):
        sealer = Sealer("a key for the simulation")
        self._database = database = Database(f"sqlite:///{self.home.database}")
        identity = database.open("check")
        commit = database.commit

        def unreliable_commit(batch):
            if self.time.now >= self.outage_until or self.time.fault(0.3):
                commit(batch)
            if self.time.now < self.outage_until:
                raise UnavailableError("The database is down.")

        database.commit = unreliable_commit
        clock = Clock(lambda: self.time.now, lambda: self.time.now + self.EPOCH)
        addresses = Addresses("http://controller", "http://controller", "endpoint")
        backend = lambda _, context: FlakyBackend(context, self.cloud)  # noqa: E731
        core = Core(
            self.home, self.settings, addresses, database, identity, sealer, clock, backend, self.balancers.attach
        )
        core.random_id = lambda: f"{self.time.random.getrandbits(32):08x}"
        await core.start()
        self.core = core

    def call(self, handler, reply):
        """One request over the network. Like the real API, it is answered once the state is on disk."""

        async def serve(core):
            try:
                try:
                    answer = await handler(core)
                except WarmfleetError as error:
                    answer = error
                await core.journal.settled()
            except UnavailableError as error:
                answer = error
            self.time.send(reply, answer)

        def arrive():
            if self.core is None:
                self.time.send(reply, UnavailableError("Connection refused."))
            else:
                self.loop.call_soon(lambda core=self.core: core.spawn(serve(core)))

        self.time.send(arrive)

    def ask(self, handler):
        """Call and wait, for a world without faults."""
        answers = []
        self.call(handler, answers.append)
        self.run_until(lambda: answers, 120)
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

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
