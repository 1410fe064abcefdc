"""The agent's side of the conversation that `warmfleet.model.agent_protocol` describes."""

from __future__ import annotations

import asyncio
import binascii
import contextlib
import json
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .config import Config
from .connection import Answer, Connection
from .logs import SEGMENT_BYTES, Log, Spool

Message = dict[str, Any]

_WAIT_SECONDS = 60  # the controller shortens it to its own setting
_ANSWER_SECONDS = _WAIT_SECONDS + 15
# After starting a job, hold the next long poll back this long: a short job's log and ending then share one exchange.
_LINGER_SECONDS = 0.01
_MAX_LOG_BYTES = 4 * SEGMENT_BYTES
_MAX_RESULT_BYTES = 2 * 1024**2
_GONE = 410
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Ended(NamedTuple):
    message: Message
    log: Log
    result_file: str | None  # kept on disk until the controller has it
    result_bytes: int


class _Cargo(NamedTuple):
    """What an answer will acknowledge."""

    logs: list[tuple[Log, int]]
    ended: list[str]


class Exchange:
    def __init__(self, config: Config, machine: Message) -> None:
        self.machine = {**machine, "host": config.own_address} if config.own_address else machine
        self.state: Message = {"phase": "starting"}
        self.configured = False
        self.running: dict[str, Any] = {}
        self.spool = Spool(os.path.join(config.folder, "spool"), self.speak)
        self._config = config
        self._loop = asyncio.get_running_loop()
        self._session = os.urandom(12).hex()
        self._number = 0
        self._boot: int | None = None
        self._ended: dict[str, Ended] = {}
        self._connections: list[Connection] = []
        self._due = False
        self._due_timer: asyncio.TimerHandle | None = None
        self._sleeping: asyncio.Future[None] | None = None
        self._complaint: str | None = None

    def set_state(self, **changes: Any) -> None:
        state = {**self.state, **changes}
        if state != self.state:
            self.state = state
            self.speak(0)

    def end(self, key: str, ended: Ended) -> None:
        del self.running[key]
        self._ended[key] = ended
        self.speak(0)

    def knows(self, key: str) -> bool:
        return key in self.running or key in self._ended

    def speak(self, within: float) -> None:
        """Send what there is, soon."""
        if within <= 0:
            self._due = True
            self._wake()
        elif not self._due and self._due_timer is None:
            self._due_timer = self._loop.call_later(within, self.speak, 0)

    async def run(self, obey: Callable[[Message], None]) -> None:
        """Return when the controller no longer wants this replica."""
        failures = idle_answers = 0
        while True:
            began = time.monotonic()
            answer, cargo = await self._exchange()
            if answer is None:
                continue
            if answer.status == _GONE:
                return
            orders = self._read(answer)
            if orders is None:
                self._due = True
                self.spool.disconnected()
                await asyncio.sleep(retry_delay(failures))
                failures += 1
                continue
            failures = 0
            self._acknowledge(cargo)
            obey(orders)
            busy = cargo.logs or cargo.ended or orders.get("start") or time.monotonic() - began > 0.1
            idle_answers = 0 if busy else idle_answers + 1
            if orders.get("start"):
                await self._sleep_unless_due(_LINGER_SECONDS)
            elif idle_answers > 5:
                # A controller that will not hold a poll, as while it shuts down, must not be asked in a tight loop.
                await self._sleep_unless_due(0.1)

    async def say_last_words(self) -> None:
        """Send what is left, once. A controller that is dismissing this replica still takes its logs."""
        while self._due or self._ended or self.spool.unsent:
            self._due = True
            answer, cargo = await self._exchange()
            if answer is None or answer.status not in (200, _GONE):
                return
            self._acknowledge(cargo)

    async def _exchange(self) -> tuple[Answer | None, _Cargo]:
        """No answer means that there is news, which the next exchange should carry instead."""
        cargo = _Cargo([], [])
        try:
            connection = await self._idle_connection()
        except (OSError, asyncio.TimeoutError, UnicodeError) as error:
            return Answer(0, (str(error) or "timed out").encode()), cargo
        # News replaces a poll whose answer may have been on its way, and a stop in it would not cut the next one short.
        wait = 0 if self._due or not self.spool.connected else _WAIT_SECONDS
        answer = connection.post(_encode(self._report(cargo, wait)).encode(), _ANSWER_SECONDS)
        if not wait:
            return await answer, cargo
        answer.add_done_callback(self._wake)
        while not (answer.done() or self._due):
            await self._sleep()
        return (answer.result() if answer.done() else None), cargo

    async def _idle_connection(self) -> Connection:
        for connection in self._connections:
            if connection.idle:
                return connection
        self._connections = [connection for connection in self._connections if connection.open]
        if len(self._connections) > 1:
            self._connections.pop(0).close()
        connection = await Connection.dial(self._config)
        self._connections.append(connection)
        self.machine.setdefault("host", connection.local_host)
        return connection

    def _report(self, cargo: _Cargo, wait: float) -> Message:
        self._number += 1
        report = {
            "number": self._number,
            "session": self._session,
            "boot": self._boot,
            "wait": wait,
            "configured": self.configured,
            "machine": self.machine,
            "state": self.state,
        }
        if self._due:
            self._due = False
            if self._due_timer is not None:
                self._due_timer.cancel()
                self._due_timer = None
            report["logs"] = self._load_logs(cargo)
            report["ended"] = self._load_endings(cargo)
        report["running"] = [*self.running, *(key for key in self._ended if key not in cargo.ended)]
        return report

    def _load_logs(self, cargo: _Cargo) -> list[Message]:
        chunks, room = [], _MAX_LOG_BYTES
        # The shortest first, so that a chatty job holds up no other.
        for log in sorted(self.spool.unsent.values(), key=lambda log: log.size - log.acknowledged):
            if room <= 0:
                self._due = True
                break
            data = log.next_chunk()
            room -= len(data)
            cargo.logs.append((log, log.acknowledged + len(data)))
            text = binascii.b2a_base64(data, newline=False).decode()
            chunks.append({"stream": log.stream, "offset": log.acknowledged, "data": text})
            self._due |= log.acknowledged + len(data) < log.size
        return chunks

    def _load_endings(self, cargo: _Cargo) -> list[Message]:
        endings, room = [], _MAX_RESULT_BYTES
        sent = dict(cargo.logs)
        for key, ended in self._ended.items():
            if room <= 0 or sent.get(ended.log, ended.log.acknowledged) < ended.log.size:
                self._due = True
                continue
            room -= ended.result_bytes
            cargo.ended.append(key)
            endings.append(ended.message)
        return endings

    def _read(self, answer: Answer) -> Message | None:
        orders = None
        if answer.status == 200:
            with contextlib.suppress(ValueError):
                orders = json.loads(answer.body)
        if isinstance(orders, dict) and orders.get("number") == self._number and not orders.get("superseded"):
            self._boot = orders["boot"]
            self.spool.connected = True
            self._complain(None)
            return orders
        # An answer of 200 may hold secrets.
        detail = "" if answer.status == 200 else answer.body[:300].decode(errors="replace")
        self._complain(f"HTTP {answer.status} {detail}" if answer.status else detail)
        return None

    def _acknowledge(self, cargo: _Cargo) -> None:
        for log, offset in cargo.logs:
            log.acknowledge(offset)
        for key in cargo.ended:
            result_file = self._ended.pop(key).result_file
            if result_file is not None:
                with contextlib.suppress(OSError):
                    os.unlink(result_file)

    def _complain(self, problem: str | None) -> None:
        if problem != self._complaint:
            self._complaint = problem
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


def retry_delay(failures: int) -> float:
    """At once the first time, as a kept-alive connection may just have expired; then briskly for a minute or so."""
    longest = 0.5 if failures < 150 else 2.0
    return min(longest, 0.05 * failures) * random.uniform(0.5, 1)


def note(text: str) -> None:
    """Write to the agent's own output, which the backend keeps."""
    with contextlib.suppress(OSError):
        print(f"[warmfleet agent] {text}", file=sys.stderr, flush=True)
