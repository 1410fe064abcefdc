"""The agent's side of the protocol that `warmfleet.model.agent_protocol` describes."""

from __future__ import annotations

import asyncio
import binascii
import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.console import note
from warmfleet.agent.link.connection import Answer, ControllerConnection
from warmfleet.agent.link.logs import SEGMENT_BYTES, Log, Spool
from warmfleet.agent.link.retries import retry_delay

Message = dict[str, Any]

_PROTOCOL = 1
_WAIT_SECONDS = 60  # the controller shortens it to its own setting
_ANSWER_SECONDS = _WAIT_SECONDS + 15
# After starting a job, hold the next long poll back this long: a short job's log and ending then share one exchange.
_LINGER_SECONDS = 0.01
# Endings wait this long for more, if another job is running in their place. `policy/pace.py` allows for it.
_GATHER_SECONDS = 0.1
_MAX_LOG_BYTES = 4 * SEGMENT_BYTES
_MAX_RESULT_BYTES = 2 * 1024**2
_GONE = 410
_encode = json.JSONEncoder(separators=(",", ":")).encode


class JobEnding(NamedTuple):
    """How a job ended, kept until the controller has acknowledged it."""

    message: Message
    log: Log
    result_file: str | None  # kept on disk until the controller has it
    result_bytes: int


class _Sent(NamedTuple):
    """What a report carried, and the answer to it therefore acknowledges."""

    logs: list[tuple[Log, int]]  # each with the offset up to which it was sent
    ended: list[str]  # the keys of jobs


class Exchange:
    """Reports the replica's state, logs and job endings to the controller, and receives orders in return.

    With nothing to report, the agent waits in a long poll. When a report becomes due, it leaves that poll unanswered
    and sends the report on a second connection.
    """

    def __init__(self, config: AgentConfig, machine: Message) -> None:
        self.machine = {**machine, "host": config.own_address} if config.own_address else machine
        self.state: Message = {"phase": "starting"}
        self.configured = False
        self.running: dict[str, Any] = {}  # the jobs, by key
        self.held: dict[str, str] = {}  # the lane of each job that waits in one, by key
        self.usage: dict[str, Message] = {}  # of the jobs that have run long enough to be sampled, by key
        self.sessions: dict[str, Any] = {}  # by id
        self.spool = Spool(os.path.join(config.folder, "spool"), self.report_within)
        self._config = config
        self._loop = asyncio.get_running_loop()
        self._session = os.urandom(12).hex()
        self._number = 0
        self._boot: int | None = None
        self._ended: dict[str, JobEnding] = {}
        self._connections: list[ControllerConnection] = []
        self._due = False
        self._due_timer: asyncio.TimerHandle | None = None
        self._sleeping: asyncio.Future[None] | None = None
        self._problem: str | None = None

    def set_state(self, **changes: Any) -> None:
        state = {**self.state, **changes}
        if state != self.state:
            self.state = state
            self.report_within(0)

    def end_job(self, key: str, ended: JobEnding, *, may_wait: bool) -> None:
        """Report a job's ending. If it `may_wait`, it shares a report with the endings of the jobs after it."""
        del self.running[key]
        self._ended[key] = ended
        self.report_within(_GATHER_SECONDS if may_wait else 0)

    def knows_job(self, key: str) -> bool:
        """Return whether the job is here already, so that a repeated order must not start it again."""
        return key in self.running or key in self._ended or key in self.held

    def report_within(self, seconds: float) -> None:
        """Make a report due in at most this many seconds."""
        if seconds <= 0:
            self._due = True
            self._wake()
        elif not self._due:
            due_at, timer = self._loop.time() + seconds, self._due_timer
            if timer is None or due_at < timer.when():
                self._due_timer = self._loop.call_at(due_at, self.report_within, 0)
                if timer is not None:
                    timer.cancel()

    async def run(self, apply_orders: Callable[[Message], None]) -> None:
        """Exchange reports for orders, through any outage, until the controller no longer wants this replica."""
        failures = idle_answers = 0
        while True:
            began = time.monotonic()
            answer, sent = await self._exchange()
            if answer is None:
                continue
            if answer.status == _GONE:
                return
            orders = self._read_orders(answer)
            if orders is None:
                self._due = True
                self.spool.disconnected()
                await asyncio.sleep(retry_delay(failures))
                failures += 1
                continue
            failures = 0
            self._acknowledge(sent)
            apply_orders(orders)
            started = orders.get("start") or orders.get("runs")
            busy = sent.logs or sent.ended or self.sessions or started or time.monotonic() - began > 0.1
            idle_answers = 0 if busy else idle_answers + 1
            if started:
                await self._sleep_unless_due(_LINGER_SECONDS)
            elif idle_answers > 5:
                # A controller that will not hold a poll, as while it shuts down, must not be asked in a tight loop.
                await self._sleep_unless_due(0.1)

    async def send_final_reports(self) -> None:
        """Send what is left, with no retry. A controller that is dismissing this replica still takes its logs."""
        while self._due or self._ended or self.spool.unsent:
            self._due = True
            answer, sent = await self._exchange()
            if answer is None or answer.status not in (200, _GONE):
                return
            self._acknowledge(sent)

    async def _exchange(self) -> tuple[Answer | None, _Sent]:
        """Send one report. The answer is None if a long poll was given up because the next report became due."""
        sent = _Sent([], [])
        try:
            connection = await self._idle_connection()
        except (OSError, asyncio.TimeoutError, UnicodeError) as error:
            return Answer(0, (str(error) or "timed out").encode()), sent
        # A report with news never waits. The poll that it replaces may have been answered with an order to stop a
        # job, and the controller would not cut another long poll short to repeat that order.
        wait = 0 if self._due or not self.spool.connected else _WAIT_SECONDS
        answer = connection.post(_encode(self._build_report(sent, wait)).encode(), _ANSWER_SECONDS)
        if not wait:
            return await answer, sent
        answer.add_done_callback(self._wake)
        while not (answer.done() or self._due):
            await self._sleep()
        return (answer.result() if answer.done() else None), sent

    async def _idle_connection(self) -> ControllerConnection:
        for connection in self._connections:
            if connection.idle:
                return connection
        self._connections = [connection for connection in self._connections if connection.open]
        if len(self._connections) > 1:
            self._connections.pop(0).close()
        connection = await ControllerConnection.connect(self._config)
        self._connections.append(connection)
        self.machine.setdefault("host", connection.local_host)
        return connection

    def _build_report(self, sent: _Sent, wait: float) -> Message:
        self._number += 1
        report = {
            "number": self._number,
            "session": self._session,
            "protocol": _PROTOCOL,
            "boot": self._boot,
            "wait": wait,
            "configured": self.configured,
            "machine": self.machine,
            "state": self.state,
        }
        if self.sessions:
            report["sessions"] = {name: session.report() for name, session in self.sessions.items()}
        if self.held:
            report["held"] = list(self.held)
        if self.usage:
            report["usage"] = self.usage
        if self._due:
            self._due = False
            if self._due_timer is not None:
                self._due_timer.cancel()
                self._due_timer = None
            report["logs"] = self._take_logs(sent)
            report["ended"] = self._take_endings(sent)
        report["running"] = [*self.running, *sorted(self._ended.keys() - sent.ended)]
        return report

    def _take_logs(self, sent: _Sent) -> list[Message]:
        chunks, room = [], _MAX_LOG_BYTES
        # The shortest first, so that a chatty job holds up no other job's log.
        for log in sorted(self.spool.unsent.values(), key=lambda log: log.size - log.acknowledged):
            if room <= 0:
                self._due = True
                break
            data = log.next_chunk()
            room -= len(data)
            sent.logs.append((log, log.acknowledged + len(data)))
            text = binascii.b2a_base64(data, newline=False).decode()
            chunks.append({"stream": log.stream, "offset": log.acknowledged, "data": text})
            self._due |= log.acknowledged + len(data) < log.size
        return chunks

    def _take_endings(self, sent: _Sent) -> list[Message]:
        """Return the endings that fit in this report. A job's ending never overtakes the end of its log."""
        endings, room = [], _MAX_RESULT_BYTES
        offsets = dict(sent.logs)
        for key, ended in self._ended.items():
            if room <= 0 or offsets.get(ended.log, ended.log.acknowledged) < ended.log.size:
                self._due = True
                continue
            room -= ended.result_bytes
            sent.ended.append(key)
            endings.append(ended.message)
        return endings

    def _read_orders(self, answer: Answer) -> Message | None:
        """Return the orders, or None if the answer is an error or does not belong to the latest report."""
        orders = None
        if answer.status == 200:
            with contextlib.suppress(ValueError):
                orders = json.loads(answer.body)
        if isinstance(orders, dict) and orders.get("number") == self._number and not orders.get("superseded"):
            self._boot = orders["boot"]
            self.spool.connected = True
            self._note_problem(None)
            return orders
        # The body of a 200 is never shown, as it may hold secrets.
        detail = "" if answer.status == 200 else answer.body[:300].decode(errors="replace")
        self._note_problem(f"HTTP {answer.status} {detail}" if answer.status else detail)
        return None

    def _acknowledge(self, sent: _Sent) -> None:
        for log, offset in sent.logs:
            log.acknowledge(offset)
        for key in sent.ended:
            result_file = self._ended.pop(key).result_file
            if result_file is not None:
                with contextlib.suppress(OSError):
                    os.unlink(result_file)

    def _note_problem(self, problem: str | None) -> None:
        """Write a line when the trouble with the controller begins, changes or ends, but not for each retry."""
        if problem != self._problem:
            self._problem = problem
            where = f"the controller at {self._config.headers['Host']}"
            note(f"cannot exchange with {where}, and will keep trying: {problem}" if problem else f"reached {where}")

    async def _sleep_unless_due(self, seconds: float) -> None:
        if not self._due:
            timer = self._loop.call_later(seconds, self._wake)
            await self._sleep()
            timer.cancel()

    def _sleep(self) -> asyncio.Future[None]:
        self._sleeping = self._loop.create_future()
        return self._sleeping

    def _wake(self, _: object = None) -> None:
        if self._sleeping is not None and not self._sleeping.done():
            self._sleeping.set_result(None)
