"""Hold the jobs that the controller has sent ahead, and start each when the one before it has ended."""

from __future__ import annotations

import asyncio
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable

from warmfleet.agent.jobs.attempt import JobAttempt
from warmfleet.agent.link.exchange import Exchange, Message


class Lanes:
    """Runs each lane's jobs one at a time. A job that is dropped leaves the reports, which gives it back.

    :param start: starts an assignment
    """

    def __init__(self, exchange: Exchange, start: Callable[[Message], JobAttempt]) -> None:
        self._exchange = exchange
        self._start = start
        # For each lane in which a job runs, those that wait behind it: by key, each with its run and its own part.
        self._waiting: dict[str, OrderedDict[str, tuple[Message, Message]]] = {}

    def add(self, run: Message) -> None:
        name, exchange = run["lane"], self._exchange
        busy = name in self._waiting
        waiting = self._waiting.setdefault(name, OrderedDict())
        for job in run["jobs"]:
            if not exchange.knows_job(job["key"]):
                waiting[job["key"]] = run, job
                exchange.held[job["key"]] = name
        asyncio.get_running_loop().call_later(run["hold_seconds"], self._expire, run)
        if name in exchange.running:  # the job that has opened the lane, and given it its name
            exchange.running[name].start_next = functools.partial(self._start_next, name)
        elif not busy:
            self._start_next(name)

    def drop(self, keys: Iterable[str]) -> None:
        """Give back those of these jobs that have not started."""
        for key in keys:
            if (name := self._exchange.held.pop(key, None)) is not None:
                del self._waiting[name][key]
                self._exchange.report_within(0)

    def _expire(self, run: Message) -> None:
        self.drop([key for key, (its_run, _) in self._waiting.get(run["lane"], {}).items() if its_run is run])

    def _start_next(self, name: str) -> bool:
        """Start the lane's next job. Return False if it has none."""
        if not self._waiting[name]:
            del self._waiting[name]
            return False
        key, (run, job) = self._waiting[name].popitem(last=False)
        del self._exchange.held[key]
        common = run["common"]
        attempt = self._start({**common, **job, "envs": {**common["envs"], **job["envs"]}})
        attempt.start_next = functools.partial(self._start_next, name)
        return True
