"""The far end of the agent protocol, which does only what a test tells it to and records what it hears."""

import base64
import contextlib
import hashlib
import io
import itertools
import socket
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from warmfleet import agent_bundle
from warmfleet.model.agent_protocol import REPLICA_LOG, AgentOrders, AgentReport, Assignment, JobPart, ReplicaPlan, Run
from warmfleet.model.sessions import CallerState, SessionOrder
from warmfleet.system import archive


class Line:
    """The conversation with one agent. Every message passes through the protocol's own models."""

    def __init__(self, token, plan):
        self.token = token
        self.plan = ReplicaPlan(**{"shared_machine": True, "stop_grace_seconds": 1, **plan})
        self.lifetime = None
        self.gone = False
        self.answers_to_lose = 0
        self.reports = []
        self.sessions = set()
        self.logs = defaultdict(bytearray)
        self.endings = {}
        self.log_when_ended = {}  # by attempt, and for the replica when it failed
        self.faults = []
        self._assigned = {}
        self._stopping = set()
        self._told = set()
        self._runs, self._recall = [], []  # each is sent until a report shows that it has arrived
        self._commands = {}  # the orders of the open sessions, by id
        self._keys = (f"{number}.1.0" for number in itertools.count(1))
        self._changed = threading.Condition()

    def start(self, run=None, **fields):
        with self.changing():
            key = next(self._keys)
            kind = "function" if "function" in fields else "command"
            self._assigned[key] = Assignment(key=key, kind=kind, run=run, **fields)
        return key

    def hold(self, items, **fields):
        """Send a run of calls with these items, and return their keys."""
        with self.changing():
            keys = [next(self._keys) for _ in items]
            jobs = [JobPart(key=key, envs={"KEY": key}, item=(item,)) for key, item in zip(keys, items, strict=True)]
            common = Assignment(key=keys[0], kind="function", **fields)
            self._runs.append(Run(lane=f"lane of {keys[0]}", hold_seconds=600, common=common, jobs=jobs))
        return keys

    def recall(self, keys):
        with self.changing():
            self._recall += keys

    def stop(self, key):
        with self.changing():
            self._stopping.add(key)

    def run(self, run=None, **fields):
        return self.ending(self.start(run, **fields))

    def execute(self, *command, terminal=None):
        """Run a command in a session, as `exec` does. Return its exit code and its short output."""
        with self.changing():
            name, caller = f"session {next(self._keys)}", CallerState(number=1)
            self._commands[name] = SessionOrder(id=name, key=None, command=command, terminal=terminal, caller=caller)

        def ended():
            state = self.reports[-1].sessions.get(name)
            return state and (state.error or state.exit_code is not None) and state

        state = self.until(ended, f"the end of {command}")
        with self.changing():
            del self._commands[name]
        assert state.error is None
        return state.exit_code, base64.b64decode(state.stdout.data).decode()

    def ending(self, key):
        return self.until(lambda: self.endings.get(key), f"the ending of {key}")

    def phase(self, *phases, timeout=60):
        return self.until(lambda: self.reports and self.state.phase in phases and self.state, phases, timeout)

    def printed(self, text, stream=REPLICA_LOG):
        self.until(lambda: text in self.log(stream), f"{text!r} in the log of {stream}")

    @property
    def state(self):
        return self.reports[-1].state

    def log(self, stream=REPLICA_LOG):
        return self.logs[stream].decode(errors="replace")

    def until(self, condition, what, timeout=60):
        with self._changed:
            value = self._changed.wait_for(lambda: self.faults or condition(), timeout)
        assert not self.faults
        assert value, f"waited for {what}; last heard {self.reports[-1:]}, and the log ends {self.log()[-500:]!r}"
        return value

    @contextlib.contextmanager
    def changing(self):
        with self._changed:
            yield
            self._changed.notify_all()

    def exchange(self, report):
        """None stands for an answer that is lost."""
        with self._changed:
            self.sessions.add(report.session)
            if self.reports and report.number <= self.reports[-1].number:
                return AgentOrders(number=report.number, boot=1, superseded=True)
            self._record(report)
            self._changed.notify_all()

            def start():
                return tuple(job for key, job in self._assigned.items() if key not in report.running)

            def news():
                orders = start() or self._stopping - self._told or self._runs or self._recall
                sessions = self._commands.keys() != report.sessions.keys()
                return self.gone or self.reports[-1].number != report.number or orders or sessions

            if report.configured and not (report.logs or report.ended):
                self._changed.wait_for(news, report.wait)
            if self.reports[-1].number != report.number:
                return AgentOrders(number=report.number, boot=1, superseded=True)
            if self.answers_to_lose and (report.logs or report.ended or start()):
                self.answers_to_lose -= 1
                return None
            self._told = set(self._stopping)
            return AgentOrders(
                number=report.number,
                boot=1,
                runs=self._runs,
                recall=self._recall,
                sessions=tuple(self._commands.values()),
                plan=None if report.configured else self.plan,
                start=start(),
                stop=tuple(self._stopping),
                lifetime=self.lifetime,
            )

    def _record(self, report):
        self.reports.append(report.model_copy(update={"logs": [chunk.stream for chunk in report.logs]}))
        for chunk in report.logs:
            log, data = self.logs[chunk.stream], base64.b64decode(chunk.data)
            repeated = log[chunk.offset : chunk.offset + len(data)]
            if chunk.offset > len(log) or not data.startswith(repeated):
                self.faults.append(f"a chunk of {chunk.stream} at {chunk.offset} does not continue its log")
            log += data[len(repeated) :]
        for ending in report.ended:
            self.endings[ending.key] = ending
            self.log_when_ended.setdefault(ending.key, self.log(ending.key))
            self._assigned.pop(ending.key, None)
            self._stopping.discard(ending.key)
        known = {*report.running, *report.held, *self.endings}
        self._runs = [run for run in self._runs if run.common.key not in known]
        self._recall = list(set(self._recall).intersection(report.held))
        if report.state.phase == "failed":
            self.log_when_ended.setdefault(REPLICA_LOG, self.log())


class Peer:
    def __init__(self, host="127.0.0.1", tls=None):
        self.files = {}
        self.lines = {}
        self.downloads = []
        self.held_back = {}  # for some digests, the event that their download waits for
        self.connections = []
        self.host, self.tls = host, tls
        # Bound through an outage too, so that no one else is given the port.
        self._placeholder = socket.socket()
        self._placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._placeholder.bind((host, 0))
        self.port = self._placeholder.getsockname()[1]
        self.come_up()

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{self.host}:{self.port}"

    def expect(self, **plan):
        line = Line(f"token-of-replica-{len(self.lines)}", plan)
        self.lines[line.token] = line
        return line

    def share(self, folder, path=""):
        """An `Upload` of the folder."""
        buffer = io.BytesIO()
        archive.pack(folder, archive.walk(folder), buffer)
        digest = hashlib.sha256(buffer.getvalue()).hexdigest()
        self.files[digest] = buffer.getvalue()
        return {"digest": digest, "path": path}

    def come_up(self):
        self._server = _Server((self.host, self.port), _Handler)
        self._server.peer = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def go_down(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.go_down()
        self._placeholder.close()
        for line in self.lines.values():
            with line.changing():
                line.gone = True


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.socket.bind(self.server_address)

    def get_request(self):
        connection, address = self.socket.accept()
        if self.peer.tls:
            connection = self.peer.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.peer.connections.append(connection)
        return connection, address


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        peer, digest = self.server.peer, self.path.partition("?")[0].rpartition("/")[2]
        if self._line() is None:
            self._answer(401)
        elif self.path == "/v1/agent.pyz":
            self._answer(200, agent_bundle.build())
        elif digest in peer.files:
            peer.downloads.append(digest)
            if digest in peer.held_back:
                peer.held_back[digest].wait(60)
            self._answer(200, peer.files[digest])
        else:
            self._answer(404, b'{"code": "not_found", "message": "No such file."}')

    def _store(self):
        body = bytearray()
        while size := int(self.rfile.readline().strip() or "-1", 16):
            if size < 0:
                raise ConnectionResetError
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        digest = hashlib.sha256(body).hexdigest()
        self.server.peer.files[digest] = bytes(body)
        self._answer(200, b'{"digest": "%b"}' % digest.encode())

    def do_POST(self):
        if self.path == "/v1/files/new":
            self._store()
            return
        line, body = self._line(), self._body()
        if line is None:
            self._answer(410)
            return
        try:
            report = AgentReport.model_validate_json(body)
        except ValueError as error:
            with line.changing():
                line.faults.append(error)
            raise
        orders = line.exchange(report)
        if line.gone:
            self._answer(410)
        elif orders is None:
            self.close_connection = True
        else:
            self._answer(200, orders.model_dump_json().encode())

    def _line(self):
        return self.server.peer.lines.get(self.headers.get("Authorization", "").removeprefix("Bearer "))

    def _body(self):
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        return body

    def _answer(self, status, body=b""):
        self.wfile.write(b"HTTP/1.1 %d \r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))
