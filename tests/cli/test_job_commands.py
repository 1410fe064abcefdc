import signal
import subprocess
import sys

import pytest

from tests.client.specs import ready_pool

pytestmark = pytest.mark.usefixtures("connected")


@pytest.fixture
def pool(client):
    return ready_pool(client)


def test_launch_prints_the_log_and_exits_as_the_job_did(run, pool, spec_file, tmp_path):
    assert run("jobs", "launch", "-p", pool, "--", "echo", "-n", "$HOME; x").out == "$HOME; x"
    failed = run("jobs", "launch", "-p", pool, "-n", pool, "seq 3; exit 7", status=1)
    assert (failed.out, "7" in failed.err) == ("1\n2\n3\n", True)
    assert run("jobs", "logs", "-n", pool, "--tail", 1, status=1).out == "3\n"
    assert run("jobs", "logs", "-n", pool, "--json").json == {"text": "1\n2\n3\n"}

    spec = spec_file({"envs": {"N": None}, "run": "echo $N | tee $WARMFLEET_RESULT > $WARMFLEET_OUTPUTS/n"})
    job = run("jobs", "launch", spec, "-p", pool, "--env", "N=42", "--json").json
    assert job["result"] == 42
    assert ["result:", "42"] in run("jobs", "show", job["id"]).rows
    run("jobs", "outputs", job["id"], tmp_path / "out")
    assert (tmp_path / "out/n").read_text() == "42\n"
    assert "warmfleet pool status" in run("jobs", "launch", "true", "-p", "missing", status=1).err
    assert "warmfleet jobs queue" in run("jobs", "logs", 10**9, status=1).err


def test_a_job_with_no_pool_shows_its_setup_and_what_has_no_effect(run, spec_file):
    spec = {"setup": "echo installing", "run": "echo working", "resources": {"disk_tier": "best"}}
    outcome = run("jobs", "launch", spec_file(spec))
    assert outcome.out.index("installing") < outcome.out.index("working")
    assert outcome.err.count("disk_tier has no effect") == 1


def test_num_jobs_gives_ranks_and_fails_if_any_does(run, pool):
    script = "echo $WARMFLEET_JOB_RANK$WARMFLEET_NUM_JOBS; [ $WARMFLEET_JOB_RANK != 1 ]"
    outcome = run("jobs", "launch", script, "-p", pool, "--num-jobs", 3, "--json", status=1)
    assert [job["status"] for job in outcome.json] == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert f"warmfleet jobs logs {outcome.json[1]['id']}" in outcome.err
    assert [run("jobs", "logs", job["id"], "--no-follow").out for job in outcome.json] == ["03\n", "13\n", "23\n"]


def test_jobs_are_listed_and_cancelled_by_id_name_or_pool(run, pool):
    def launch(name):
        return run("jobs", "launch", "sleep 600", "-p", pool, "-n", name, "--detach", "--json").json["id"]

    first, second, third, fourth = (launch(name) for name in ("a", "b", "b", "c"))
    assert "in the queue" in run("jobs", "queue", "-p", pool).out
    listing = run("jobs", "queue", "-p", pool, "--limit", 2, "--json")
    assert ([job["id"] for job in listing.json], "--all" in listing.err) == ([fourth, third], True)

    run("jobs", "cancel", fourth, typed="n\n", status=1)
    assert run("jobs", "cancel", fourth, "--yes", "--json").json == {"ids": [fourth]}
    assert run("jobs", "cancel", "--name", "b", "--yes", "--json").json == {"ids": [second, third]}
    assert run("jobs", "cancel", "--pool", pool, "--yes", "--json").json == {"ids": [first]}
    assert run("jobs", "queue", "-p", pool, "--skip-finished", "--json").json == []
    assert "none was cancelled" in run("jobs", "cancel", first).out


def test_ctrl_c_and_a_timeout_detach_and_say_how_to_follow_or_cancel(run, client, pool):
    command = [sys.executable, "-m", "warmfleet.cli", "jobs", "launch", "-p", pool, "echo begun; sleep 600"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "begun\n"
        process.send_signal(signal.SIGINT)
        error = process.communicate(timeout=60)[1]
    (job,) = client.jobs(pool).jobs
    assert (process.returncode, job.status) == (1, "RUNNING")
    assert f"warmfleet jobs logs {job.id}" in error
    assert f"warmfleet jobs cancel {job.id}" in error
    assert "Traceback" not in error
    assert "warmfleet jobs cancel" in run("jobs", "launch", "true", "-p", pool, "--timeout", 0.1, status=1).err
