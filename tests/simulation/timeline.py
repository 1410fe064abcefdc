"""Virtual time, and an event loop that runs on it one step at a time and can be dropped at any of them."""

import asyncio
import heapq
import itertools
import math
import random


class Timeline:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.faulty = True
        self._events = []
        self._order = itertools.count()

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def fault(self, probability):
        return self.faulty and self.random.random() < probability

    def send(self, deliver, *arguments):
        """A network that loses, repeats and reorders."""
        if self.fault(0.04):
            return
        for _ in range(2 if self.fault(0.04) else 1):
            self.later(self.random.uniform(0, 4 if self.fault(0.05) else 0.01), deliver, *arguments)

    @property
    def next_at(self):
        return self._events[0][0] if self._events else math.inf

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._events)
        action(*arguments)


class SteppedLoop(asyncio.BaseEventLoop):
    """Work meant for a thread runs in the timeline instead, so a crash can fall before or after it."""

    def __init__(self, timeline):
        super().__init__()
        self._timeline = timeline
        self._selector = self
        self.dead = False

    def time(self):
        return self._timeline.now

    def create_task(self, coroutine, **options):
        if not self.dead:
            return super().create_task(coroutine, **options)
        # Unwinding makes the controller start new tasks, which would be left over and never awaited.
        coroutine.close()
        return self.create_future()

    def select(self, timeout):
        return []

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()

        def run():
            if self.dead:
                return
            try:
                settle, outcome = future.set_result, function(*arguments)
            except Exception as error:
                settle, outcome = future.set_exception, error
            self._timeline.later(self._pause(), lambda: self.dead or future.done() or settle(outcome))

        self._timeline.later(self._pause(), run)
        return future

    def _pause(self):
        return self._timeline.random.uniform(0, 0.5 if self._timeline.fault(0.05) else 0.004)

    @property
    def next_at(self):
        if self._ready:
            return self.time()
        return max(self.time(), self._scheduled[0].when()) if self._scheduled else math.inf

    def step(self):
        self._timeline.now = self.next_at
        self.call_soon(self.stop)
        self.run_forever()

    def discard(self):
        """Unwind what a crash cut short, now that it can touch nothing."""
        self.dead = True
        self.set_exception_handler(lambda *_: None)
        for _ in range(5):
            for task in asyncio.all_tasks(self):
                task.cancel()
            self.call_soon(self.stop)
            self.run_forever()
        self.close()
