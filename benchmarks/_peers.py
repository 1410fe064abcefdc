"""Time HyperQueue or Dask on two workers, and print the seconds. This runs in a Python that has them installed."""

import sys
import tempfile
import time

WARM_UP = 100


def hyperqueue(count):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder) as cluster:
        for _ in range(2):
            cluster.start_worker(WorkerConfig(cores=1))
        client = cluster.client()

        def timed(commands):
            began, job = time.perf_counter(), Job(default_workdir=folder)
            for _ in range(commands):
                job.program(["bash", "-c", "true"], stdout=None, stderr=None)
            client.wait_for_jobs([client.submit(job)])
            return time.perf_counter() - began

        timed(WARM_UP)
        return timed(count)


def increment(number):
    return number + 1


def dask(count):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:

        def timed(calls):
            began = time.perf_counter()
            results = client.gather(client.map(increment, range(calls), pure=False))
            assert results == list(range(1, calls + 1))
            return time.perf_counter() - began

        timed(WARM_UP)
        return timed(count)


if __name__ == "__main__":
    print({"hyperqueue": hyperqueue, "dask": dask}[sys.argv[1]](int(sys.argv[2])))
