import os
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.support.processes import is_running
from tests.support.waiting import wait_until
from warmfleet.system import process_table, tags

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

# It leaves its parent, group and session, ignores SIGTERM and closes the log. On Linux it drops its variables too.
ESCAPE = """
import os, signal, sys
os.fork() and os._exit(0)
os.setsid()
if os.fork():
    os._exit(0)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.closerange(0, 3)
script = f"echo $$ > {sys.argv[1]}; exec sleep 600"
os.execve("/bin/sh", ["sh", "-c", script], {} if sys.platform == "linux" else os.environ)
"""
# As where there is no ctypes, and on macOS: the agent cannot adopt orphans, and searches all processes.
WITHOUT_ADOPTION = "import runpy, sys; sys.modules['ctypes'] = None; runpy.run_path(sys.argv[-1], run_name='__main__')"


def escape(name):
    return f'python3 -IS -c "$ESCAPE" ~/{name}; until [ -s ~/{name} ]; do sleep 0.01; done\n'


def alive(agent, name):
    return is_running(int((agent.home / name).read_text()))


@pytest.mark.parametrize("wrapper", [(), (sys.executable, "-c", WITHOUT_ADOPTION)], ids=["adopting", "searching"])
def test_every_way_of_ending_takes_the_job_s_descendants_and_no_one_else_s(start_worker, wrapper):
    agent = start_worker(setup=escape("daemon"), envs={"ESCAPE": ESCAPE}, stop_grace_seconds=0.05, wrapper=wrapper)
    line = agent.line
    neighbour = line.start(escape("neighbour") + "echo up; sleep 600")
    line.printed("up", neighbour)

    assert line.run(escape("ended")).outcome == "succeeded"
    assert not alive(agent, "ended")

    cancelled = line.start(escape("cancelled") + "(sleep 600 & echo $! > ~/grandchild; echo up; wait) & wait")
    line.printed("up", cancelled)
    line.stop(cancelled)
    assert line.ending(cancelled).outcome == "stopped"
    assert not alive(agent, "cancelled")
    assert not alive(agent, "grandchild")

    assert line.run("trap '' TERM; sleep 600 & echo $! > ~/late; wait", timeout=0.5).outcome == "timed_out"
    assert not (agent.home / "late").exists() or not alive(agent, "late")

    assert alive(agent, "neighbour")
    assert alive(agent, "daemon")
    agent.process.terminate()
    assert agent.process.wait(60) == 0
    assert not alive(agent, "neighbour")
    assert not alive(agent, "daemon")


@linux_only
def test_a_process_that_keeps_forking_away_is_caught(start_worker):
    agent = start_worker(stop_grace_seconds=0.05)
    hopper = (
        "import os, time\nfor _ in range(20000):\n    os.fork() and os._exit(0)\n    os.setsid(); time.sleep(0.002)"
    )
    assert agent.line.run('python3 -IS -c "$HOPPER"', envs={"HOPPER": hopper}).outcome == "succeeded"
    assert psutil.Process(agent.process.pid).children() == []


def test_a_tee_has_time_to_pass_on_the_last_lines(worker):
    ending = worker.line.run("exec > >(trap '' TERM; sleep 0.05; cat); echo last")
    assert worker.line.log(ending.key) == "last\n"


@linux_only
def test_as_pid_1_it_reaps_orphans_and_obeys_sigterm(start_worker):
    wrapper = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child")
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a PID namespace")
    agent = start_worker(wrapper=wrapper, setup="(sleep 0.05 &)", envs={"ESCAPE": ESCAPE}, stop_grace_seconds=0.05)
    (first,) = psutil.Process(agent.process.pid).children()
    assert agent.line.reports[-1].machine.pid == 1
    assert agent.line.run(escape("orphan") + "exit 5").exit_code == 5
    wait_until(lambda: not first.children())
    first.terminate()
    assert agent.process.wait(60) == 0


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_ps_shows_the_mark_where_there_is_no_proc():
    tag = tags.for_replica(os.urandom(8)) + 5
    command = [sys.executable, "-c", "print(flush=True); input()"]
    with subprocess.Popen(
        command, env={tags.VARIABLE: str(tag)}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        rows = [row for row in process_table.rows_from_ps() if row.tag == tag]
        child.communicate(b"\n")
    assert rows == [(child.pid, os.getpid(), os.getpgrp(), tag)]
