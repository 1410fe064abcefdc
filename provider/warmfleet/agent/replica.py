"""The life of a replica: prepare once, then serve or take jobs until it is told to stop."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import traceback

from . import machine, marks
from .config import Config
from .errors import AgentError
from .exchange import Exchange, Message, note
from .jobs import Job
from .logs import Pipe
from .residents import Residents
from .shell import describe_exit
from .trees import Forest
from .workplace import Workplace, fit_reason

_LAST_WORDS_SECONDS = 2


class Replica:
    def __init__(self, config: Config) -> None:
        given = os.environ.get(marks.VARIABLE, "")
        # A mark with a tree's number was inherited from another replica, not given to this one.
        mark = int(given) if given.isdecimal() and int(given) % marks.TREES == 0 else marks.for_replica(os.urandom(8))
        resources = {
            "pid": os.getpid(),
            "cpus": machine.cpus(),
            "memory_gib": machine.memory_gib(),
            "gpus": machine.gpus(os.environ),
        }
        self._config = config
        self._loop = asyncio.get_running_loop()
        self._forest = Forest(mark)
        self._exchange = Exchange(config, resources)
        self._place: Workplace | None = None
        self._pipe: Pipe | None = None
        self._living: asyncio.Future[None] | None = None
        self._ending: asyncio.Future[str] = self._loop.create_future()
        self._expiry: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            self._loop.add_signal_handler(number, self._end, f"it was sent {number.name}")
        talking = asyncio.ensure_future(self._exchange.run(self._obey))
        talking.add_done_callback(lambda _: self._end("the controller no longer wants this replica"))
        why = await self._ending
        note(f"stopping, as {why}")
        await self._stop_everything(why)
        talking.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await talking
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._exchange.say_last_words(), _LAST_WORDS_SECONDS)

    def _end(self, why: str) -> None:
        if not self._ending.done():
            self._ending.set_result(why)

    def _end_if_broken(self, task: asyncio.Future[None]) -> None:
        """A job that can get no ending would run for ever in the controller's eyes. A lost replica is replaced."""
        error = None if task.cancelled() else task.exception()
        if isinstance(error, AgentError):
            if self._place is not None:
                self._place.log.say(f"[warmfleet] This worker gives up, as {error}.")
            self._end(str(error))
        elif error is not None:
            note("".join(traceback.format_exception(type(error), error, error.__traceback__)))
            self._end(f"it met an error that it cannot handle ({type(error).__name__})")

    async def _stop_everything(self, why: str) -> None:
        if self._living is not None:
            self._living.cancel()
        for job in self._exchange.running.values():
            job.abandon()
        if self._exchange.state["phase"] == "ready":
            self._exchange.set_state(phase="not_ready", reason=f"Its agent is stopping, as {why}.")
        await self._forest.clear(self._place.grace if self._place else 0)
        if self._pipe is not None:
            self._pipe.drain()
            self._pipe.log.flush()

    def _obey(self, orders: Message) -> None:
        if self._ending.done():
            return
        self._set_lifetime(orders.get("lifetime"))
        if orders.get("plan") and self._place is None:
            self._place = Workplace(self._config, self._exchange, self._forest, orders["plan"])
            self._residents = Residents(self._place)
            self._pipe = Pipe(self._place.log)
            self._living = asyncio.ensure_future(self._live(self._place, orders["plan"], self._pipe))
            self._living.add_done_callback(self._end_if_broken)
            self._exchange.configured = True
        running = self._exchange.running
        for assignment in orders.get("start", ()):
            if self._place is not None and not self._exchange.knows(assignment["key"]):
                job = running[assignment["key"]] = Job(self._place, self._residents, assignment)
                job.task.add_done_callback(self._end_if_broken)
        for key in orders.get("stop", ()):
            if key in running:
                running[key].stop()
        for key in orders.get("overdue", ()):
            if key in running:
                running[key].time_out()

    def _set_lifetime(self, seconds: float | None) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        if seconds is not None:
            self._expiry = self._loop.call_later(seconds, self._end, "its max_lifetime is over")

    async def _live(self, place: Workplace, plan: Message, pipe: Pipe) -> None:
        kind = "setup"
        try:
            service = None
            if plan.get("service"):
                # A worker is spared the memory of an HTTP client.
                from .service import Service

                service = Service(place, plan)
            await place.mounts.place_for_replica(plan)
            code = 0
            if plan.get("setup"):
                code = await place.shell.run(plan["setup"], self._forest.plant(), place.env, place.mounts.workdir, pipe)
            if code:
                reason = f"The setup {describe_exit(code)}."
            elif service is None:
                pipe.drain()
                self._exchange.set_state(phase="ready")
                return
            else:
                kind = "exited"
                kind, reason = await service.serve(pipe)
        except (AgentError, OSError) as error:
            reason = str(error)
        except Exception as error:
            note(place.log.masker.text(traceback.format_exc()))
            reason = f"The agent could not run the replica: {error!r}"
        await self._fail(place, pipe, kind, fit_reason(reason, place.log))

    async def _fail(self, place: Workplace, pipe: Pipe, kind: str, reason: str) -> None:
        if self._exchange.state["phase"] == "ready":
            self._exchange.set_state(phase="not_ready", reason=reason)
        pipe.drain()
        place.log.say(f"[warmfleet] {reason}")
        # Whoever hears of the failure reads the log at once.
        await place.log.delivered()
        self._exchange.set_state(phase="failed", failure=kind, reason=reason)
        await self._forest.clear(place.grace)
