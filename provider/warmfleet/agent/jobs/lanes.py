"""Hold the jobs that the controller has sent ahead, and start each when the one before it has ended."""

from __future__ import annotations

import asyncio
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from warmfleet.agent.link.exchange import Exchange, Message

_MOST_FOLLOWERS = 100


class Attempt(Protocol):
    """What a lane needs of the attempt that runs in it."""

    lane: Lane | None

    def settle(self) -> None: ...


class Lane:
    """Jobs that run one at a time. It exists for as long as one of them runs.

    :param start: starts an assignment
    """

    def __init__(
        self, exchange: Exchange, start: Callable[[Message], Attempt], on_closed: Callable[[], object]
    ) -> None:
        # By key, each with its run and its own part of that.
        self.waiting: OrderedDict[str, tuple[Message, Message]] = OrderedDict()
        self._exchange = exchange
        self._start = start
        self._on_closed = on_closed
        self._attempt: Attempt | None = None
        self._run: Message | None = None  # that of the running job
        self._taken = 0  # jobs since the attempt started, with its first
        self._depth = 0

    def occupy(self, attempt: Attempt) -> None:
        """Make this the attempt that the waiting jobs come after."""
        self._attempt, attempt.lane = attempt, self

    def start_next(self) -> bool:
        """Start the next job. If there is none, close the lane and return False."""
        if not self.waiting:
            self._attempt = None
            self._on_closed()
            return False
        self._taken = 0
        self.occupy(self._start(self.take_next()))
        return True

    def take_next(self) -> Message:
        """Return the assignment of the next job, which is no longer held."""
        key, (run, job) = self.waiting.popitem(last=False)
        del self._exchange.held[key]
        self._run, common = run, run["common"]
        self._taken += 1
        return {**common, **job, "envs": {**common["envs"], **job["envs"]}}

    def followers(self, resolution: str | None) -> Iterator[Message]:
        """Yield the parts of the next jobs that the running call's process may take on by itself."""
        for run, job in itertools.islice(self.waiting.values(), self._depth):
            if run is not self._run or job.get("resolution") != resolution:
                return
            yield job

    def note_call(self, *, quiet: bool) -> None:
        """Offer twice as many followers as have just run, but none if they would probably be sent in vain."""
        self._depth = min(2 * self._taken, _MOST_FOLLOWERS) if quiet else 0

    def settle(self) -> None:
        """Let no further follower start, after which every job in `waiting` is known not to have started."""
        if self._attempt is not None:
            self._attempt.settle()


class Lanes:
    """The lanes of a worker. A job that is dropped leaves the reports, which gives it back."""

    def __init__(self, exchange: Exchange, start: Callable[[Message], Attempt]) -> None:
        self._exchange = exchange
        self._start = start
        self._lanes: dict[str, Lane] = {}

    def add(self, run: Message) -> None:
        name, exchange = run["lane"], self._exchange
        is_new = name not in self._lanes
        if is_new:
            self._lanes[name] = Lane(exchange, self._start, lambda: self._lanes.pop(name))
        lane = self._lanes[name]
        for job in run["jobs"]:
            if not exchange.knows_job(job["key"]):
                lane.waiting[job["key"]] = run, job
                exchange.held[job["key"]] = name
        asyncio.get_running_loop().call_later(run["hold_seconds"], self._expire, run)
        if name in exchange.running:  # the job that has opened the lane, and given it its name
            lane.occupy(exchange.running[name])
        elif is_new:
            lane.start_next()

    def settle(self) -> None:
        """Bring the exchange's `running` and `held` up to date with the resident processes."""
        for lane in self._lanes.values():
            lane.settle()

    def drop(self, keys: Iterable[str]) -> None:
        """Give back those of these jobs that have not started."""
        held = self._exchange.held
        for key in keys:
            if key in held:
                self._lanes[held[key]].settle()
            if (name := held.pop(key, None)) is not None:
                del self._lanes[name].waiting[key]
                self._exchange.report_within(0)

    def _expire(self, run: Message) -> None:
        if lane := self._lanes.get(run["lane"]):
            self.drop([key for key, (its_run, _) in lane.waiting.items() if its_run is run])
