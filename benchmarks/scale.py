"""The controller with a deep queue, with a thousand agents, and with nothing to do."""

import statistics
import time

import psutil

from benchmarks._hollow import hollow_controller, real_controller
from benchmarks._jobs import keyed
from benchmarks.measure import Measure
from tests.support.waiting import wait_until

JOB = {"run": "true"}
MB = 1e6


def resident(pid) -> float:
    return psutil.Process(pid).memory_info().rss / MB


def cpu_share(pid, seconds) -> float:
    before = sum(psutil.Process(pid).cpu_times()[:2])
    time.sleep(seconds)
    return 100 * (sum(psutil.Process(pid).cpu_times()[:2]) - before) / seconds


def dispatch_rate(client, queued, count=2000) -> float:
    """Of the first `count` of `queued` jobs, from the controller's own timestamps."""
    client.resize("pool", 0)
    wait_until(lambda: not client.status("pool").replicas)
    jobs = client.submit_many(keyed([{"run": f"true {number}"} for number in range(queued)]), pool="pool")
    client.resize("pool", 4)
    ended = client.wait_all(jobs[:count])
    return count / (max(job.ended_at for job in ended) - min(job.started_at for job in ended))


def deep_queue() -> list[Measure]:
    with hollow_controller() as (controller, _), controller.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 0}})
        shallow = statistics.median(dispatch_rate(client, 2000) for _ in range(3))
        client.wait_all(client.submit_many(keyed([JOB] * 100_000), pool="pool")[-10:])
        deep = dispatch_rate(client, 102_000)
        memory = resident(controller.process.pid)
    detail = (
        f"{deep:.0f} against {shallow:.0f} jobs a second, with four agents that end each job at once; {memory:.0f} MB"
    )
    return [
        Measure(
            "dispatch with 100,000 queued and 100,000 finished",
            deep / shallow,
            "of the rate with 2,000",
            detail,
            at_least=0.7,
        )
    ]


def many_agents(seconds=65) -> list[Measure]:
    with hollow_controller() as (controller, agents), controller.client() as client:
        agents.finishing = False
        client.apply_pool("pool", {"pool": {"workers": 1000}})
        client.wait_ready("pool", timeout=600)
        began = time.perf_counter()
        jobs = client.submit_many(keyed([{**JOB, "resources": {"cpus": 1}}] * 10_000), pool="pool")
        wait_until(lambda: client.job(jobs[-1]).status == "RUNNING", timeout=600)
        filled, pid = time.perf_counter() - began, controller.process.pid
        share, memory = cpu_share(pid, seconds), resident(pid)
        held = sum((job.status, job.attempts) == ("RUNNING", 1) for job in client.poll_jobs(jobs, wait=0))
        ready = client.status("pool").ready_replicas
    detail = f"{ready} workers ready; all started within {filled:.1f} s; {share:.1f}% of a core meanwhile"
    return [
        Measure(f"1,000 agents, after {seconds} s", held / 10_000, "of 10,000 jobs still running", detail, at_least=1),
        Measure("the controller with them", memory, "MB", at_most=400),
    ]


def idle(seconds=40) -> list[Measure]:
    with real_controller() as controller, controller.client() as client:
        names = [client.apply_pool(f"pool {number}", {"pool": {}}).fleet.name for number in range(50)]
        fleets = [client.wait_ready(name, timeout=600) for name in names]
        agent = fleets[0].replicas[0].pid
        client.wait_all(client.submit_many(keyed([JOB] * 100), pool=names[0]))
        share = cpu_share(controller.process.pid, seconds)
        return [
            Measure("idle controller with 50 pools of one worker", share, "% of a core", at_most=2),
            Measure("its memory", resident(controller.process.pid), "MB", at_most=200),
            Measure("one agent, after 100 jobs", resident(agent), "MB", at_most=30),
        ]


def run() -> list[Measure]:
    return [*deep_queue(), *many_agents(), *idle()]
