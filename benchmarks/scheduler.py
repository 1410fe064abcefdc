"""What a job costs beside starting its command directly, on real workers, with durable commits."""

import statistics
import subprocess
import time

from benchmarks._hollow import real_controller
from benchmarks._jobs import keyed, new_key
from benchmarks.measure import Measure

JOB = {"run": "true"}
ROUNDS = 3


def timed(action) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def latency(client) -> Measure:
    def job():
        assert client.wait(client.submit(JOB, pool="pool", key=new_key()).id).status == "SUCCEEDED"

    bare, ours = [], []
    for _ in range(500):
        bare.append(timed(lambda: subprocess.run(["bash", "-c", "true"], check=True)))
        ours.append(timed(job))
        # Lets the agent return to its long poll, so that each job finds an idle worker.
        time.sleep(0.01)
    base, median = statistics.median(bare), statistics.median(ours)
    detail = (
        f"{median * 1000:.1f} ms (p99 {statistics.quantiles(ours, n=100)[98] * 1000:.1f}) against {base * 1000:.2f} ms"
    )
    return Measure("submit to result, median", median / base, "times `bash -c true`", detail, at_most=7)


def throughput(client, count=2000) -> Measure:
    def xargs():
        subprocess.run(["xargs", "-P2", "-n1", "bash", "-c", "true"], input=b"x\n" * count, check=True)

    def jobs():
        ended = client.wait_all(client.submit_many(keyed([JOB] * count), pool="pool"))
        assert all(job.status == "SUCCEEDED" for job in ended)

    base, ours = map(statistics.median, zip(*[(timed(xargs), timed(jobs)) for _ in range(ROUNDS)], strict=True))
    detail = f"{count / ours:.0f} jobs a second against {count / base:.0f}"
    return Measure(f"{count:,} jobs on two workers", base / ours, "of the rate of `xargs -P2`", detail, at_least=0.35)


def run() -> list[Measure]:
    with real_controller() as controller, controller.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 2}})
        client.wait_ready("pool", timeout=120)
        return [latency(client), throughput(client)]
