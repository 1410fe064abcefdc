import contextlib
import io
import ssl

import psutil
import pytest

from tests.agent.peer import Peer
from tests.balancer.certificates import self_signed
from tests.support.waiting import wait_until
from warmfleet.system import archive


def test_it_reports_its_machine(start_worker):
    agent = start_worker(env={"CUDA_VISIBLE_DEVICES": "1, 3"})
    machine = agent.line.reports[-1].machine
    assert (machine.pid, machine.host, machine.gpus) == (agent.process.pid, "127.0.0.1", ("1", "3"))
    assert 0 < machine.cpus <= psutil.cpu_count()
    assert 0 < machine.memory_gib <= psutil.virtual_memory().total / 1024**3


def test_lost_answers_neither_repeat_a_job_nor_lose_its_log(worker):
    keys = []
    for number in range(1, 5):
        worker.line.answers_to_lose = number
        keys.append(worker.line.run("echo ran >> ~/runs; echo said").key)
    assert worker.line.run("true").outcome == "succeeded"
    assert (worker.home / "runs").read_text() == "ran\n" * 4
    assert {worker.line.log(key) for key in keys} == {"said\n"}


def test_news_asks_for_an_answer_at_once(start_worker):
    """The poll that it replaces may have been answered with a stop, which the controller would not hurry to repeat."""
    line = start_worker(setup="sleep 0.1").line
    assert next(report for report in line.reports if report.state.phase == "ready").wait == 0
    line.until(lambda: line.reports[-1].wait > 0, "a long poll")


def test_many_jobs_at_once_each_run_once(worker):
    keys = [worker.line.start(f"echo {number} >> ~/numbers; echo {number}") for number in range(100)]
    assert {worker.line.ending(key).outcome for key in keys} == {"succeeded"}
    assert [int(worker.line.log(key)) for key in keys] == list(range(100))
    assert sorted(map(int, (worker.home / "numbers").read_text().split())) == list(range(100))


def test_jobs_work_on_through_an_outage_and_nothing_is_lost(start_worker, peer, tmp_path):
    agent = start_worker()
    key = agent.line.start(
        "echo up; until [ -e ~/go ]; do sleep 0.02; done\n"
        'seq 1500000; echo 1 > "$WARMFLEET_RESULT"; echo 2 > "$WARMFLEET_OUTPUTS/file"; touch ~/done'
    )
    agent.line.printed("up", key)
    peer.go_down()
    (agent.home / "go").touch()
    wait_until((agent.home / "done").exists)
    assert sum(path.stat().st_size for path in (agent.folder / "spool").iterdir()) > 9_000_000
    peer.come_up()

    ending = agent.line.ending(key)
    assert ending.result == "1\n"
    assert agent.line.log_when_ended[key].split() == ["up", *map(str, range(1, 1_500_001))]
    archive.unpack(io.BytesIO(peer.files[ending.outputs]), tmp_path)
    assert (tmp_path / "file").read_text() == "2\n"
    wait_until(lambda: not list((agent.folder / "spool").iterdir()))


def test_a_chatty_job_holds_up_no_other_and_its_backlog_is_bounded(start_worker):
    agent = start_worker()
    line = agent.line
    chatty = line.start("yes")
    line.until(lambda: len(line.logs[chatty]) > 10_000_000, "a lot of output")
    assert line.run("echo quiet").outcome == "succeeded"
    assert len(list((agent.folder / "spool").iterdir())) <= 20
    line.stop(chatty)
    assert line.ending(chatty).outcome == "stopped"
    assert b"dropped" not in line.logs[chatty]


@pytest.mark.parametrize("why", ["gone", "lifetime", "signal"])
def test_it_stops_everything_and_exits_without_blaming_the_job(start_worker, peer, why):
    agent = start_worker()
    line = agent.line
    key = line.start("trap 'echo bye; exit 0' TERM; echo $$ > ~/pid; echo up; while :; do sleep 1; done")
    line.printed("up", key)
    job = agent.pid_in("pid")
    if why == "gone":
        with line.changing():
            line.gone = True
    elif why == "lifetime":
        line.lifetime = 0.5
        line.start("touch ~/told")
        wait_until(lambda: (agent.home / "told").exists() or agent.process.poll() is not None)
        peer.go_down()
    else:
        agent.process.terminate()
    assert agent.process.wait(60) == 0
    assert not job.is_running()
    assert key not in line.endings
    if why != "lifetime":
        assert line.log(key).endswith("bye\n")
        assert line.state.phase == "not_ready"


def test_tls_is_verified(start_agent, tmp_path, make_folder):
    certificate, key = self_signed()
    (tmp_path / "pair.pem").write_text(key + certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pair.pem")
    with contextlib.closing(Peer(tls=tls)) as peer:
        workdir = peer.share(make_folder({"file": "fetched"}))
        trusting = start_agent(peer, env={"WARMFLEET_AGENT_CA_PEM": certificate}, workdir=workdir, setup="cat file")
        doubting = start_agent(peer)
        trusting.line.printed("fetched")
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in doubting.output)
        assert not doubting.line.reports


@pytest.mark.parametrize(
    "env",
    [
        {"WARMFLEET_AGENT_URL": "controller:80"},
        {"WARMFLEET_AGENT_FOLDER": ""},
        {"WARMFLEET_AGENT_TOKEN": "", "WARMFLEET_AGENT_TOKEN_FILE": "~/missing"},
    ],
)
def test_a_wrong_variable_is_named(start_agent, env):
    agent = start_agent(env=env)
    assert agent.process.wait(60) == 1
    assert list(env)[-1] in agent.output


def test_without_a_writable_home_it_makes_one(start_worker):
    agent = start_worker(env={"HOME": "/no/such/folder"})
    assert agent.line.log(agent.line.run("echo $HOME").key) == f"{agent.folder}/home\n"
