import json
import os
import shutil
import socket

import pytest
import requests

from warmfleet.agent.service import ports

# One thread. It waits for as long as ~/busy exists, and answers 503 while ~/unwell does.
SERVER = """
import http.server, json, os, socket, sys, time
os.chdir(os.environ["HOME"])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        print(json.dumps([self.command, self.path, self.headers["X-Key"], body]))
        while os.path.exists("busy"):
            time.sleep(0.02)
        self.send_response(503 if os.path.exists("unwell") else 200)
        self.end_headers()
    do_POST = do_GET
    def log_message(self, *arguments): pass
server = http.server.socketserver.TCPServer((sys.argv[2], int(sys.argv[1])), Handler, False)
server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT if "share" in sys.argv else socket.SO_REUSEADDR, 1)
server.server_bind()
server.server_activate()
server.serve_forever()
"""


@pytest.fixture
def start_service(start_agent, declared):
    def start(listen="$WARMFLEET_PORT", extra="", probe=None, **plan):
        plan = {"run": f'python3 -ISu -c "$SERVER" {listen} 127.0.0.1 {extra}', **plan}
        probe = {"endpoint_probe_interval_seconds": 0.05, **(probe or {})}
        return start_agent(service={"port": declared, "probe": probe}, envs={"SERVER": SERVER}, **plan)

    return start


def test_replicas_on_one_machine_get_a_port_each(start_service, declared):
    agents = [start_service(), start_service("$PORT")]
    states = [agent.line.phase("ready") for agent in agents]
    assert len({declared, *(state.port for state in states)}) == 3
    for state in states:
        assert not state.fixed_port
        assert requests.get(f"http://127.0.0.1:{state.port}", timeout=60).ok


def test_a_replica_with_a_machine_to_itself_is_offered_its_declared_port(start_service, declared):
    state = start_service(shared_machine=False).line.phase("ready")
    assert (state.port, state.fixed_port) == (declared, False)


@pytest.mark.parametrize("extra", ["", "share"], ids=["bind fails", "SO_REUSEPORT"])
def test_only_one_replica_on_the_declared_port_fits(start_service, declared, extra):
    first = start_service(declared, extra)
    state = first.line.phase("ready")
    assert (state.port, state.fixed_port) == (declared, True)

    second = start_service(declared, extra)
    state = second.line.phase("failed")
    assert state.reason.startswith(f"Port {declared} is already in use on this machine, and only one replica")
    assert state.fixed_port
    assert "ready" not in {report.state.phase for report in second.line.reports}
    first.line.phase("ready")


def test_a_stranger_on_the_declared_port_is_never_probed(start_service, declared):
    with socket.create_server(("127.0.0.1", declared)) as stranger:
        state = start_service(run="sleep 600", probe={"initial_delay_seconds": 0.3}).line.phase("failed")
        assert state.failure == "initial_delay"
        assert f"Port {declared} is already in use" in state.reason
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()


@pytest.mark.parametrize(
    ("plan", "blamed"),
    [
        ({"run": "echo ModuleNotFoundError"}, False),
        ({"run": "echo the database is in use"}, False),
        ({"setup": "echo address already in use", "run": "true"}, False),
        ({"run": "echo listen tcp :81: bind: address already in use"}, False),
        ({"run": "echo \"bind on address ('0.0.0.0', 81): address already in use\""}, False),
        ({"run": "echo Address already in use; : $WARMFLEET_PORT"}, False),
        ({"run": "echo 12:30:45 listen EADDRINUSE: address already in use :::DECLARED; : $PORT"}, True),
        ({"run": "echo 12:30:45 [Errno 98] Address already in use"}, True),
    ],
)
def test_a_crash_is_blamed_on_a_busy_declared_port_only_if_the_server_says_so(start_service, declared, plan, blamed):
    run = f"{plan['run'].replace('DECLARED', str(declared))}; exit 4"
    with socket.create_server(("127.0.0.1", declared)):
        state = start_service(**{**plan, "run": run}).line.phase("failed")
    assert state.fixed_port == blamed
    assert state.reason.startswith(f"Port {declared} is" if blamed else "The service's run failed with exit code 4.")
    assert (str(declared) in state.reason) == blamed


@pytest.mark.parametrize(
    ("plan", "failure", "words"),
    [
        ({"setup": "printf 'last words'; exit 3"}, "setup", "exit code 3"),
        ({"run": "printf 'last words'; exit 4"}, "exited", "exit code 4"),
        ({"run": "sleep 600 & printf 'last words'"}, "exited", "in the foreground"),
        (
            {"run": "printf 'last words'; sleep 600", "probe": {"initial_delay_seconds": 0}},
            "initial_delay",
            "listen on",
        ),
    ],
)
def test_a_failure_comes_with_its_reason_and_after_its_log(start_service, plan, failure, words):
    line = start_service(**plan).line
    state = line.phase("failed")
    assert state.failure == failure
    assert words in state.reason
    assert line.log_when_ended["replica"].startswith("last words\n")


def test_the_probe_is_sent_as_written_and_only_200_passes(start_service):
    probe = {"path": "/is it?ok=1", "post_data": {"a": 1}, "headers": {"X-Key": "probe-secret"}}
    agent = start_service(probe=probe, setup="touch ~/unwell", secrets={"KEY": "probe-secret"})
    agent.line.until(lambda: agent.line.log().count("\n") >= 2, "two probes")
    assert json.loads(agent.line.log().splitlines()[0]) == ["POST", "/is%20it?ok=1", "***", '{"a": 1}']
    assert agent.line.state.phase == "starting"
    (agent.home / "unwell").unlink()
    agent.line.phase("ready")


def test_a_header_that_cannot_be_sent_is_not_quoted(start_service):
    state = start_service(probe={"headers": {"X-Key": "hidden\nvalue"}}).line.phase("failed")
    assert "header of readiness_probe" in state.reason
    assert "hidden" not in state.reason


def test_a_busy_replica_survives(start_service):
    agent = start_service(probe={"timeout_seconds": 0.3})
    agent.line.phase("ready")
    (agent.home / "busy").touch()
    assert "did not answer within 0.3 s" in agent.line.phase("not_ready").reason
    (agent.home / "busy").unlink()
    assert agent.line.phase("ready").reason is None


def test_a_replica_that_keeps_failing_its_probe_fails(start_service):
    agent = start_service(probe={"consecutive_failure_threshold_timeout": 0.3})
    agent.line.phase("ready")
    (agent.home / "unwell").touch()
    state = agent.line.phase("failed")
    assert state.failure == "probing"
    assert "HTTP 503" in state.reason


@pytest.mark.skipif(not shutil.which("lsof"), reason="needs lsof")
def test_lsof_tells_whose_a_listener_is_where_there_is_no_proc(declared):
    assert ports.listeners_from_lsof(declared, set) == (False, False)
    with socket.create_server(("127.0.0.1", declared)):
        assert ports.listeners_from_lsof(declared, lambda: {os.getpid()}) == (True, False)
        assert ports.listeners_from_lsof(declared, set) == (False, True)
