"""What jobs are said to have used, against what their own processes measured."""

import json
import os
import shlex
import sys

import pytest
import uv
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_until
from warmfleet import load_spec
from warmfleet.model.errors import SpecError
from warmfleet.model.requests import Batch

BURN = "import time\nwhile time.process_time() < {seconds}: pass"
HOLD = "held = b'x' * ({mib} << 20)"


def python(*lines):
    return f"{sys.executable} -S -c {shlex.quote(chr(10).join(lines))}"


def function(*lines):
    body = "\n".join(lines).replace("\n", "\n    ")
    return {"function": {"name": "work", "source": f"def work(*item):\n    {body}"}}


def run(client, pool, spec=None, **arguments):
    return client.wait(client.submit(spec or {}, pool=pool, **arguments), timeout=90)


def test_a_job_is_charged_for_all_its_processes_even_those_that_left_their_parent(client, make_pool, tmp_path):
    burn, done = python(BURN.format(seconds=0.3)), tmp_path / "done"
    script = f"(setsid sh -c {shlex.quote(f'{burn}; touch {done}')} &); {burn}; until [ -e {done} ]; do sleep 0.1; done"
    pool = make_pool()
    assert 0.6 <= run(client, pool, {"run": script}).usage.cpu_seconds < 0.9
    assert run(client, pool, {"run": "true"}).usage.cpu_seconds < 0.1
    assert 200 < run(client, pool, {"run": python(HOLD.format(mib=200))}).usage.peak_memory_mib < 230


def test_a_running_job_shows_its_processes_together_and_counts_shared_pages_once(client, make_pool, board):
    pool = make_pool()
    wait = f"os.system({board.hold('job')!r})"
    forks = python("import os", HOLD.format(mib=100), "os.fork()", "os.fork()", "own = b'y' * (25 << 20)", wait)
    job = client.submit({"run": forks}, pool=pool)
    live = wait_until(lambda: (usage := client.job(job).usage) and usage.peak_memory_mib > 195 and usage)
    assert live.peak_memory_mib < 260
    assert live.gpu_percent is None
    assert 195 < client.status(pool).replicas[0].load.memory_mib < 260
    samples = (each for family in text_string_to_metric_families(client.metrics()) for each in family.samples)
    used = {each.labels["fleet"]: each.value for each in samples if each.name == "warmfleet_used_memory_bytes"}
    assert 195 < used[pool] / 1024**2 < 260
    client.cancel(job)
    assert client.wait(job, timeout=90).usage.peak_memory_mib >= live.peak_memory_mib


def test_a_call_is_not_charged_for_the_calls_before_it(client, make_pool):
    pool = make_pool()
    heavy = run(client, pool, function=function(HOLD.format(mib=200), BURN.format(seconds=0.6))).usage
    light = run(client, pool, function=function("import time", "time.sleep(0.3)")).usage
    assert (heavy.cpu_seconds > 0.4, heavy.peak_memory_mib > 200) == (True, True)
    assert (light.cpu_seconds < 0.1, light.peak_memory_mib < 100) == (True, True)


def test_a_batch_adds_up_its_items(client, make_pool):
    batch = run(
        client,
        make_pool(),
        {"run": python(BURN.format(seconds=0.1))},
        batch=Batch(items=client.upload_items([1, 2, 3])),
    )
    items = [client.job(item.job_id).usage for item in client.results(batch)]
    assert batch.usage.cpu_seconds == pytest.approx(sum(item.cpu_seconds for item in items), abs=0.001)
    assert batch.usage.cpu_seconds >= 0.3
    assert batch.usage.peak_memory_mib == max(item.peak_memory_mib for item in items)


def test_a_job_past_its_enforced_memory_is_stopped_alone(client, make_pool, board):
    pool = make_pool(resources={"memory": "1GB"})
    greedy = (HOLD.format(mib=150), "import os", f"os.system({board.hold('greedy')!r})")
    neighbour = client.submit({"run": board.hold("neighbour"), "resources": {"memory": "10MB"}}, pool=pool)
    resources = {"memory": "100MB", "enforce_memory": True}
    for job in (
        run(client, pool, {"run": python(*greedy), "resources": resources}),
        run(client, pool, {"resources": resources}, function=function(*greedy)),
    ):
        assert (job.status, job.attempts) == ("FAILED", 1)
        assert "more than its `memory` of 100 MiB" in job.reason
        assert job.usage.peak_memory_mib > 100
    # The kernel can drop the pages of a mapped file, so they push no neighbour out.
    reader = python(
        "import mmap, time",
        f"file, maps = open({uv.find_uv_bin()!r}), []",
        "while sum(map(len, maps)) < 150 << 20:",
        "    maps.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)); maps[-1][::4096]",
        "time.sleep(0.3)",
    )
    job = run(client, pool, {"run": reader, "resources": resources})
    assert (job.status, job.usage.peak_memory_mib > 150, job.resources) == ("SUCCEEDED", True, "100 MiB")
    assert (client.job(neighbour).status, client.job(neighbour).attempts) == ("RUNNING", 1)
    client.cancel(neighbour)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"run": "true", "resources": {"enforce_memory": True}}, "needs a limit"),
        ({"pool": {}, "resources": {"memory": 1, "enforce_memory": True}}, "is for jobs"),
    ],
)
def test_a_limit_that_could_do_nothing_is_refused(spec, problem):
    with pytest.raises(SpecError, match=problem):
        load_spec(spec)


# A stand-in with the output format of the real program. While the file exists, it lists the pid in it, and pid 1.
NVIDIA_SMI = """#!/bin/sh
case $1 in
--query-gpu=index,uuid,name) printf '0, GPU-aaa, NVIDIA L4\\n1, GPU-bbb, NVIDIA L4\\n' ;;
--query-gpu=*) printf '0, GPU-aaa, 80, %s\\n1, GPU-bbb, 20, 500\\n' "$([ -e {pid_file} ] && echo 3000 || echo 4)" ;;
*) if pid=$(cat {pid_file}); then printf 'GPU-aaa, %s, 1200\\nGPU-aaa, 1, 1800\\n' "$pid"; fi ;;
esac
"""


def test_a_job_gets_the_figures_of_its_own_gpu_and_its_own_processes(start_controller, board, tmp_path, monkeypatch):
    program, pid_file = tmp_path / "bin/nvidia-smi", tmp_path / "pid"
    program.parent.mkdir()
    program.write_text(NVIDIA_SMI.format(pid_file=json.dumps(str(pid_file))))
    program.chmod(0o755)
    pid_file.touch()
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    with start_controller().client() as client:
        client.apply_pool("gpus", {"pool": {}, "resources": {"accelerators": "L4:2"}})

        def start(script):
            job = client.submit({"run": script, "resources": {"accelerators": "L4:1"}}, pool="gpus")
            return job, wait_until(lambda: (usage := client.job(job).usage) and usage.peak_gpu_memory_mib and usage)

        job, usage = start(f"echo $$ > {pid_file}; {board.hold('job', then=f'rm {pid_file}')}")
        assert (usage.gpu_percent, usage.peak_gpu_memory_mib) == (pytest.approx(80, abs=0.1), 1200)
        board.open("job")
        client.wait(job, timeout=90)
        assert start(board.hold("next"))[1].peak_gpu_memory_mib == 4
