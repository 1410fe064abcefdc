"""Upgrade a running installation of each release to this checkout, while it serves requests and runs a job."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests

import warmfleet
from tests.support.board import Board
from tests.support.controller import Controller
from tests.support.processes import is_running, processes_under
from tests.support.waiting import wait_until
from warmfleet.model.requests import Batch, FunctionCall

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

RELEASED_COMMITS = {"0.1.0": "5700ee50c97c7e0241d6aeca3ca2e5c8c2df62bb"}

HERE = Path(__file__).parent
POOL = {"pool": {"workers": 1}, "secrets": {"KEY": "of the pool"}}
SERVICE = {
    "run": 'echo -n "$WORD" > word; exec python3 -m http.server --bind 127.0.0.1 "$WARMFLEET_PORT"',
    "envs": {"WORD": "old"},
    "service": {"ports": 8080, "readiness_probe": "/word"},
}
# The result is the pid of the resident process that loaded the warm value.
CALL = {
    "function": {"name": "use", "source": "def use(value):\n    return value"},
    "warm": {"value": {"name": "load", "source": "def load():\n    import os\n    return os.getpid()"}},
}


@pytest.fixture(scope="module", params=RELEASED_COMMITS)
def release(request, tmp_path_factory):
    """A folder that holds the released package, installed from git. It borrows this environment's dependencies."""
    folder, commit = tmp_path_factory.mktemp("release"), RELEASED_COMMITS[request.param]
    archive = ["git", "archive", "--output", folder / "source.tar", commit]
    if subprocess.run(archive, cwd=HERE.parents[1]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs a clone whose history holds {commit}")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "installed"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, folder / "source.tar"], check=True)
    return folder / "installed"


def restart(controller, installed):
    """Stop the old supervisor and its controller, and start this checkout's."""
    controller.stop()
    del controller.env["PYTHONPATH"]
    controller.launch()


def crash_after_installing(controller, installed):
    """Replace the package under the old supervisor, which starts this checkout's controller when the old one dies."""
    shutil.rmtree(installed / "warmfleet")
    psutil.Process(controller_pid(controller)).kill()


@pytest.mark.parametrize("upgrade", [restart, crash_after_installing])
def test_this_checkout_takes_over_from_a_running_release(release, upgrade, new_database, tmp_path):
    installed, board = shutil.copytree(release, tmp_path / "installed"), Board(tmp_path)
    held_job = {"run": "echo before; " + board.hold("job", "echo after; echo $$ > $WARMFLEET_RESULT")}
    with (
        supervised_controller(tmp_path / "home", installed, new_database()) as controller,
        old_user(controller, release, held_job) as next_report,
        controller.client() as client,
    ):
        old = next_report()
        board.wait_for("job")
        first_pid, before = controller_pid(controller), replicas_and_balancer(controller, client)
        assert Path(old["code"]).is_relative_to(release)
        for pid in (controller.process.pid, first_pid, before["balancer"]):
            assert package_for(pid).is_relative_to(installed)
        assert_agent_is_from(release, before["pool"])

        with steady_traffic(client.status("service").endpoint) as answers:
            upgrade(controller, installed)
            wait_until(lambda: controller_pid(controller) != first_pid, what="the new controller to listen")
            assert package_for(client.info().pid) == Path(warmfleet.__file__)

            assert client.job(old["running"]).status == "RUNNING"
            assert not client.apply_pool("pool", POOL).changed
            assert not client.apply_service("service", SERVICE).changed
            board.open("job")
            finished = client.wait(old["running"], timeout=90)
            assert (finished.status, finished.attempts, board.said) == ("SUCCEEDED", 1, ["job"])
            assert client.logs(finished) == "before\nafter\n"
            assert client.wait(old["queued"], timeout=90).status == "SUCCEEDED"

            assert next_report() == {"result": finished.result, "log": "from the old client\n", "ready": True}
            assert_old_command_line_lists_the_pool(controller, release)
            assert_the_pool_takes_every_kind_of_work(client, old["loaded"], tmp_path)
            assert_the_old_agent_gets_one_job_at_a_time(client)
            assert replicas_and_balancer(controller, client) == before

            assert_a_job_with_a_new_feature_gets_a_new_agent(client, board, before["pool"])

            # The old balancer follows the new controller's routes to a replica with the new agent.
            client.wait_ready(client.apply_service("service", {**SERVICE, "envs": {"WORD": "new"}}), timeout=90)
            wait_until(lambda: "new" in answers, what="the new version to answer")
            assert balancer_pid(controller) == before["balancer"]
        assert set(answers) == {"old", "new"}


def assert_the_pool_takes_every_kind_of_work(client, resident_pid, folder):
    (folder / "workdir").mkdir()
    (folder / "workdir/file").write_text("uploaded")
    command = {"workdir": str(folder / "workdir"), "run": 'echo "$(cat file) ${#KEY}" > $WARMFLEET_OUTPUTS/file'}
    client.download_outputs(client.wait(client.submit(command, pool="pool"), timeout=90), folder / "outputs")
    assert (folder / "outputs/file").read_text() == "uploaded 11\n"

    assert client.wait(client.submit(pool="pool", function=FunctionCall(**CALL)), timeout=90).result == resident_pid

    doubling = {"run": "echo $((2 * WARMFLEET_ITEM)) > $WARMFLEET_RESULT"}
    batch = client.wait(client.submit(doubling, pool="pool", batch=Batch(items=client.upload_items([1, 2, 3]))), 90)
    assert [item.result for item in client.results(batch)] == [2, 4, 6]


def assert_the_old_agent_gets_one_job_at_a_time(client):
    """It would ignore a run of short jobs."""
    function = FunctionCall(function={"name": "double", "source": "def double(number):\n    return 2 * number"})
    items = client.upload_items(range(200))
    batch = client.wait(client.submit(pool="pool", function=function, batch=Batch(items=items)), timeout=90)
    results = list(client.results(batch))
    assert [item.result for item in results] == list(range(0, 400, 2))
    jobs = client.wait_all([item.job_id for item in results])
    assert {job.attempts for job in jobs} == {1}
    # The batch makes another item whenever one goes to a worker, so it never gets far ahead of those that have ended.
    assert all(early.ended_at <= late.submitted_at for early, late in zip(jobs, jobs[5:], strict=False))


def assert_a_job_with_a_new_feature_gets_a_new_agent(client, board, old_agent):
    """The old agent would ignore the limit on memory, and let the job succeed."""
    limited = {
        "run": "python3 -c 'import time; held = b\"x\" * 300_000_000; time.sleep(20)'",
        "resources": {"memory": 0.1, "enforce_memory": True},
    }
    reservation = client.submit(pool="pool", reserve=True)
    refused = client.wait(client.submit(limited, reservation=reservation), timeout=90)
    assert (refused.status, refused.attempts) == ("FAILED_NO_RESOURCE", 0)
    assert "whose agent is of an earlier release" in refused.reason
    client.cancel(reservation)

    busy = client.submit({"run": board.hold("busy")}, pool="pool")
    board.wait_for("busy")
    waiting = client.submit(limited, pool="pool")
    assert "needs a newer agent" in waiting.reason
    board.open("busy")
    busy, ended = client.wait_all([busy, waiting], timeout=90)
    assert (busy.status, busy.attempts, busy.replica_id) == ("SUCCEEDED", 1, 1)
    assert (ended.status, ended.replica_id) == ("FAILED", 2)
    assert "memory" in ended.reason
    wait_until(lambda: not is_running(old_agent), what="the old agent to exit")


def assert_old_command_line_lists_the_pool(controller, release):
    command = [sys.executable, "-m", "warmfleet.cli", "pool", "status", "--json"]
    (pool,) = json.loads(subprocess.check_output(command, env=environment_of_user(controller, release)))
    assert (pool["name"], pool["status"]) == ("pool", "READY")


def assert_agent_is_from(release, pid):
    with zipfile.ZipFile(psutil.Process(pid).cmdline()[-1]) as program:
        bundled = {program.read(name) for name in program.namelist()}
    sources = {path.read_bytes() for path in (release / "warmfleet/agent").rglob("*.py")}
    assert sources
    assert sources <= bundled


@contextlib.contextmanager
def supervised_controller(home, installed, database_url):
    supervisor = (sys.executable, "-m", "warmfleet.controller.supervisor")
    controller = Controller(home, env={"PYTHONPATH": str(installed)}, database_url=database_url)
    unsupervised, controller.command = controller.command, supervisor
    with contextlib.closing(controller):
        controller.launch()
        try:
            wait_until(controller.home.address.exists, what="the released controller to listen")
            yield controller
        finally:
            # `close` starts a controller of its own to take the fleets down, and fails if any process is left.
            controller.stop()
            controller.command = unsupervised


@contextlib.contextmanager
def old_user(controller, release, held_job):
    """Run `old_user.py`, and yield a function that returns the next thing that it prints."""
    arguments = {"pool": POOL, "service": SERVICE, "held_job": held_job, "call": CALL}
    command = [sys.executable, HERE / "old_user.py", json.dumps(arguments)]
    with subprocess.Popen(command, env=environment_of_user(controller, release), stdout=subprocess.PIPE) as process:
        try:
            yield lambda: json.loads(process.stdout.readline())
        finally:
            process.kill()


@contextlib.contextmanager
def steady_traffic(endpoint):
    """Call the service all the time, and yield the growing list of its answers. No call may fail."""
    answers, done = [], threading.Event()

    def call():
        while not done.wait(0.02):
            answer = requests.get(f"{endpoint}/word", timeout=60)
            answer.raise_for_status()
            answers.append(answer.text)

    with ThreadPoolExecutor() as threads:
        calling = threads.submit(call)
        try:
            wait_until(lambda: answers or calling.done(), what="the service to answer")
            yield answers
        finally:
            done.set()
            calling.result()


def environment_of_user(controller, release):
    address = {"WARMFLEET_URL": controller.url, "WARMFLEET_TOKEN": controller.token}
    return {**os.environ, **address, "PYTHONPATH": str(release)}


def package_for(pid):
    """Return the file that `import warmfleet` finds with the environment and the folder of this process."""
    process = psutil.Process(pid)
    command = [sys.executable, "-c", "import warmfleet; print(warmfleet.__file__, end='')"]
    return Path(subprocess.check_output(command, env=process.environ(), cwd=process.cwd(), text=True))


def controller_pid(controller):
    return json.loads(controller.home.address.read_text())["pid"]


def balancer_pid(controller):
    (balancer,) = processes_under(controller.home.balancers)
    return balancer.pid


def replicas_and_balancer(controller, client):
    """Return the pids of the pool's agent, the service's agent and the balancer."""
    pids = {"balancer": balancer_pid(controller)}
    for name in ("pool", "service"):
        (replica,) = client.status(name).replicas
        assert replica.status == "READY"
        pids[name] = replica.pid
    return pids
