"""Hand a 200 MB frame from one `@task.warmfleet` function to the next.

This process plays the Airflow task: it runs the real operators, and passes their values through Airflow's serializer.
"""

import contextlib
import json
import os
import statistics
import sys
import tempfile
import threading
from unittest import mock

from benchmarks._hollow import real_controller
from benchmarks.measure import Measure
from benchmarks.scale import resident
from warmfleet.client import FleetHandle

ROUNDS = 7


def make_frame():
    import numpy
    import pandas

    random, rows = numpy.random.default_rng(0), 2_500_000
    frame = pandas.DataFrame({f"measure {number}": random.random(rows) for number in range(7)})
    frame["id"] = numpy.arange(rows)
    frame["shop"] = random.choice([f"shop-{number:03}" for number in range(100)], rows)
    return frame


def locally(frame):
    import os
    import tempfile
    import time

    import pandas

    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.environ["WARMFLEET_OUTPUTS"])) as folder:
        began = time.time()
        frame.to_feather(f"{folder}/frame.arrow", compression="uncompressed")
        read = pandas.read_feather(f"{folder}/frame.arrow")
        seconds = time.time() - began
    assert len(read) == len(frame)
    return seconds


def produce(number, frame):
    import time

    frame.loc[0, "id"] = number  # so that no round finds the file of an earlier one
    return {"table": frame, "left_at": time.time()}


def consume(number, table, left_at, frame):
    import time

    # The file is mapped, so reading it counts as done only when each page has been touched.
    for name in table.select_dtypes("number"):
        table[name].to_numpy()[::256].sum()
    table.shop[::128].str.endswith("0").sum()
    seconds = time.time() - left_at
    assert (table.id[0], table.shape) == (number, frame.shape)
    return seconds


@contextlib.contextmanager
def growth(*pids):
    """Yield a list that is then filled with how far each process's memory rose, in MB."""
    readings, done, rises = [[resident(pid) for pid in pids]], threading.Event(), []

    def watch():
        while not done.wait(0.02):
            readings.append([resident(pid) for pid in pids])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield rises
    finally:
        done.set()
        watcher.join()
    rises += [max(each) - each[0] for each in zip(*readings, strict=True)]


def call(function, pool, *args, **kwargs):
    from airflow.sdk import DAG, task

    from tests.airflow.runner import Runner

    with DAG("d"):
        decorate = task.warmfleet(worker_pool=pool, warm={"frame": make_frame}, deferrable=False)
        return Runner()(decorate(function)(*args, **kwargs).operator)


def run() -> list[Measure]:
    with real_controller() as controller, controller.client() as client, tempfile.TemporaryDirectory() as home:
        connection = {"conn_type": "warmfleet", "host": controller.url, "password": controller.token}
        settings = {"AIRFLOW_HOME": home, "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
        with mock.patch.dict(os.environ, settings, AIRFLOW_CONN_WARMFLEET_DEFAULT=json.dumps(connection)):
            spec = {"pool": {"workers": 1}, "envs": {"WARMFLEET_PYTHON": sys.executable}}
            pools = [FleetHandle.of(client.wait_ready(client.apply_pool(name, spec))).to_json() for name in "ab"]
            for pool in pools:
                call(locally, pool)
            local, near, far = [], [], []
            with growth(controller.process.pid, os.getpid()) as rises:
                for number in range(ROUNDS):
                    local.append(call(locally, pools[0]))
                    near.append(call(consume, pools[0], number, **call(produce, pools[0], number)))
                    far.append(call(consume, pools[1], -number - 1, **call(produce, pools[0], -number - 1)))
    baseline, same, other = map(statistics.median, (local, near, far))
    unit = "times a local Arrow file"
    return [
        Measure("a 200 MB frame", same / baseline, unit, f"{same:.2f} s against {baseline:.2f} s", at_most=3),
        Measure("the same, to a worker of another pool", other / baseline, unit, f"{other:.2f} s"),
        Measure("the controller's growth", rises[0], "MB", at_most=50),
        Measure("the Airflow task's growth", rises[1], "MB", at_most=50),
    ]
