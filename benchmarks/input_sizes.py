"""Ten times the input should cost the controller at most ten times the time and memory."""

import os
import tempfile
import threading
from pathlib import Path

from benchmarks._hollow import real_controller
from benchmarks._jobs import keyed
from benchmarks.measure import Measure
from benchmarks.scale import resident
from benchmarks.scheduler import timed
from warmfleet.model.requests import Batch

# Beyond the tenfold, for noise.
SLACK = 1.5


def jobs(client, size):
    client.submit_many(keyed([{"run": f"echo {number}"} for number in range(1000 * size)]), pool="paused")


def batch(client, size):
    items = client.upload_items({"path": f"file-{number}"} for number in range(50_000 * size))
    client.submit({"run": "true"}, pool="paused", batch=Batch(items=items))


def upload(client, size):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(20 * size):
            Path(folder, str(number)).write_bytes(os.urandom(2**20))
        client.upload(folder)


def long_line(client, size):
    job = client.wait(client.submit({"run": f"head -c {5 * size}000000 /dev/zero | tr '\\0' x"}, pool="pool"))
    assert len(client.logs(job)) == 5_000_000 * size


def cost(action, size) -> tuple[float, float]:
    """Seconds, and how far the controller's memory rose above where it began."""
    with real_controller() as controller, controller.client() as client:
        client.apply_pool("paused", {"pool": {"workers": 0}})
        client.apply_pool("pool", {"pool": {}})
        client.wait(client.submit({"run": "true"}, pool="pool"))
        readings, done = [resident(controller.process.pid)], threading.Event()

        def watch():
            while not done.wait(0.01):
                readings.append(resident(controller.process.pid))

        watcher = threading.Thread(target=watch)
        watcher.start()
        seconds = timed(lambda: action(client, size))
        done.set()
        watcher.join()
        return seconds, max(readings) - readings[0]


def run() -> list[Measure]:
    measures = []
    cases = {
        "1,000 jobs in a request": jobs,
        "50,000 batch items": batch,
        "a 20 MiB upload": upload,
        "a 5 MB log line": long_line,
    }
    for name, action in cases.items():
        (seconds, memory), (more_seconds, more_memory) = cost(action, 1), cost(action, 10)
        detail = f"{more_seconds:.2f} s against {seconds:.2f} s; {more_memory:.0f} MB more against {memory:.0f} MB"
        # A rise under 1 MB is the allocator's noise.
        growth = max(more_seconds / seconds, more_memory / max(memory, 1))
        measures.append(Measure(f"ten times {name}", growth, "times the time or memory", detail, at_most=10 * SLACK))
    return measures
