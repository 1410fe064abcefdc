"""Batches without chunks on two workers, against HyperQueue and Dask. It downloads both into a Python of their own."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uv

from benchmarks._hollow import real_controller
from benchmarks._peers import WARM_UP
from benchmarks.measure import Measure
from benchmarks.scheduler import timed
from warmfleet.model.requests import Batch, FunctionCall, FunctionSource

PEERS = ["hyperqueue==0.27.0", "distributed==2026.11.0"]
COMMANDS, CALLS, MANY_CALLS = 10_000, 5_000, 1_000_000
# HyperQueue's server cannot be told to listen on loopback only.
_PRIVATE_NETWORK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
INCREMENT = FunctionCall(
    function=FunctionSource(name="increment", source="def increment(number):\n    return number + 1\n")
)


def run() -> list[Measure]:
    with tempfile.TemporaryDirectory() as folder:
        python = _install_peers(folder)
        hyperqueue, dask = _peer_rate(python, "hyperqueue", COMMANDS), _peer_rate(python, "dask", CALLS)
    xargs = COMMANDS / timed(
        lambda: subprocess.run(["xargs", "-P2", "-n1", "bash", "-c", "true"], input=b"x\n" * COMMANDS, check=True)
    )
    with real_controller() as controller, controller.client() as client:
        client.wait_ready(client.apply_pool("pool", {"pool": {"workers": 2}}), timeout=120)
        command_rate(client, WARM_UP)
        commands = command_rate(client, COMMANDS)
        call_rate(client, WARM_UP)
        calls, many_calls = call_rate(client, CALLS), call_rate(client, MANY_CALLS)
        peak = _peak_mb(controller.process.pid)

    def ratio(name, ours, theirs, unit, bound=None):
        return Measure(name, ours / theirs, unit, f"{ours:,.0f} a second against {theirs:,.0f}", at_least=bound)

    return [
        ratio(f"{COMMANDS:,} commands", commands, hyperqueue, "times the rate of HyperQueue", 1.2),
        ratio("the same", commands, xargs, "of the rate of `xargs -P2`"),
        ratio(f"{CALLS:,} calls", calls, dask, "times the rate of Dask", 5),
        ratio(f"{MANY_CALLS:,} calls", many_calls, calls, f"of the rate of {CALLS:,}", 0.8),
        Measure("the controller's peak memory", peak, "MB", at_most=300),
    ]


def command_rate(client, count) -> float:
    began = time.perf_counter()
    _run_batch(client, count, {"run": "true"})
    return count / (time.perf_counter() - began)


def call_rate(client, count) -> float:
    """As for Dask, the clock runs until the client has every result."""
    began = time.perf_counter()
    batch = _run_batch(client, count, {}, function=INCREMENT)
    assert sum(item.result == item.index + 1 for item in client.results(batch)) == count
    return count / (time.perf_counter() - began)


def _run_batch(client, count, spec, **options):
    job = client.submit(spec, pool="pool", batch=Batch(items=client.upload_items(range(count))), **options)
    batch = client.wait(job)
    assert batch.batch.succeeded == count, batch.reason
    return batch


def _install_peers(folder) -> Path:
    python = Path(folder, "bin", "python")
    subprocess.run([uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "install", "--quiet", "--python", python, *PEERS], check=True)
    return python


def _peer_rate(python, name, count) -> float:
    command = [
        *(_PRIVATE_NETWORK if name == "hyperqueue" else ()),
        python,
        "-I",
        Path(__file__).with_name("_peers.py"),
        name,
        str(count),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return count / float(done.stdout.split()[-1])


def _peak_mb(pid) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
