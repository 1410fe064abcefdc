"""A batch with `cache` on two workers: the first time, and again with its items in another order."""

import random
import statistics
import time

from benchmarks._hollow import real_controller
from benchmarks.measure import Measure
from warmfleet.model.requests import Batch, Cache, FunctionCall, FunctionSource

ITEMS, ROUNDS = 10_000, 3
INCREMENT = FunctionCall(function=FunctionSource(name="increment", source="def increment(n):\n    return n + 1\n"))


def run() -> list[Measure]:
    firsts, seconds = [], []
    with real_controller() as controller, controller.client() as client:
        client.wait_ready(client.apply_pool("pool", {"pool": {"workers": 2}}), timeout=120)
        _time(client, list(range(-100, 0)), cached=0)
        for start in range(0, ROUNDS * ITEMS, ITEMS):
            items = list(range(start, start + ITEMS))
            firsts.append(_time(client, items, cached=0))
            random.Random(start).shuffle(items)
            seconds.append(_time(client, items, cached=ITEMS))
    first, second = statistics.median(firsts), statistics.median(seconds)
    return [
        Measure(
            f"a wholly cached batch of {ITEMS:,} calls against its first run",
            second / first,
            "times as long",
            f"{second:.3f} s against {first:.2f} s; medians of {ROUNDS}",
            at_most=0.1,
        )
    ]


def _time(client, items, cached) -> float:
    """Return the seconds from the upload of the items to the end of the batch."""
    began = time.perf_counter()
    batch = Batch(items=client.upload_items(items))
    job = client.wait(client.submit(pool="pool", function=INCREMENT, batch=batch, cache=Cache()))
    seconds = time.perf_counter() - began
    assert job.batch.cached == cached
    assert [item.result for item in client.results(job)] == [item + 1 for item in items]
    return seconds
