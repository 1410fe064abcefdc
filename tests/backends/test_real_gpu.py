"""The local backend on a real NVIDIA GPU. Jobs run in this Python, which must have PyTorch."""

import shlex
import sys

import pytest

from tests.support.board import Board
from tests.support.waiting import wait_until
from warmfleet.system.machine import installed_gpus

pytestmark = pytest.mark.gpu

DEVICES = """
def work():
    import torch
    return [f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(torch.cuda.device_count())]
"""
LOAD = """
def load():
    import torch
    return torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
"""
COMPUTE = """
def work(gib, seconds, busy, weights=None):
    import time, torch
    held = torch.ones(gib << 30, dtype=torch.uint8, device="cuda")
    matrix = torch.randn(4096, 4096, device="cuda")
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        (matrix @ matrix).sum().item() if busy else time.sleep(0.1)
    return weights is not None and weights.data_ptr()
"""


@pytest.fixture
def gpu():
    """The UUID of the first GPU, and its type as a spec names it."""
    _, uuid, name = installed_gpus()[0]
    return uuid, name.split()[1]


@pytest.fixture
def client(start_controller, gpu, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpu[0])
    with start_controller().client() as client:
        client.apply_pool("gpu", {"pool": {}, "resources": {"accelerators": gpu[1]}})
        client.wait_ready("gpu", timeout=90)
        yield client


def submit(client, source, *args, pool="gpu", warm=None, **resources):
    call = {"function": {"name": "work", "source": source}, "args": args, "warm": warm or {}}
    return client.submit({"envs": {"WARMFLEET_PYTHON": sys.executable}, "resources": resources}, pool, function=call)


def finished(client, job):
    job = client.wait(job, timeout=120)
    assert job.status == "SUCCEEDED", job.reason
    print(f"job {job.id}: {job.usage}")
    return job


def test_cuda_sees_the_gpu_only_in_a_job_that_was_given_it(client, gpu):
    client.apply_pool("cpu", {"pool": {}})
    jobs = [
        submit(client, DEVICES, accelerators=f"{gpu[1]}:0.5"),
        submit(client, DEVICES, cpus=1),
        submit(client, DEVICES, pool="cpu"),
        submit(client, DEVICES),
    ]
    assert [finished(client, job).result for job in jobs] == [[gpu[0]], [], [], [gpu[0]]]


def test_two_halves_fill_the_gpu_and_a_second_pool_waits_for_it(client, gpu, tmp_path):
    board, half = Board(tmp_path), {"accelerators": f"{gpu[1]}:0.5"}
    jobs = client.submit_many([{"run": board.hold("half"), "resources": half}] * 3, pool="gpu")
    board.wait_for("half", times=2)
    assert client.job(jobs[2]).status == "PENDING"
    board.open("half")
    assert {job.status for job in client.wait_all(jobs, timeout=90)} == {"SUCCEEDED"}
    client.apply_pool("second", {"pool": {}, "resources": half})
    wait_until(lambda: "hold this machine's GPUs" in (client.status("second").reason or ""))
    client.down("gpu")
    client.wait_ready("second", timeout=120)


def test_usage_tells_a_busy_gpu_from_an_idle_one_and_a_warm_value_stays_on_it(client):
    warm = {"weights": {"name": "load", "source": LOAD}}
    first, busy, idle = (
        finished(client, submit(client, COMPUTE, 0, seconds, busy, warm=warm))
        for seconds, busy in ((0.1, True), (8, True), (8, False))
    )
    assert first.result == busy.result == idle.result
    assert busy.usage.gpu_percent > 75
    assert idle.usage.gpu_percent < 25
    assert 1024 < idle.usage.peak_gpu_memory_mib < 3072


def test_jobs_that_share_the_gpu_are_each_charged_their_own_memory(client, gpu):
    jobs = [submit(client, COMPUTE, gib, 5, False, accelerators=f"{gpu[1]}:0.5") for gib in (1, 5)]
    small, large = (finished(client, job).usage.peak_gpu_memory_mib for job in jobs)
    assert 1024 < small < 3072
    assert large - small == pytest.approx(4096, abs=256)


def test_a_job_is_not_charged_for_the_one_that_had_the_gpu_before_it(client, gpu):
    whole = {"accelerators": f"{gpu[1]}:1"}
    large = {"run": f"{sys.executable} -c {shlex.quote(COMPUTE + 'work(20, 2, True)')}", "resources": whole}
    jobs = client.submit_many([large, {"run": "sleep 3", "resources": whole}], pool="gpu")
    first, second = (finished(client, job).usage for job in jobs)
    assert first.peak_gpu_memory_mib > 20 * 1024
    assert second.peak_gpu_memory_mib < 100
