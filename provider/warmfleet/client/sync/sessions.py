"""The methods of `Client` that run a command beside a job, or in a replica."""

import contextlib
import os
import select
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any

from warmfleet.client.deadline import Deadline
from warmfleet.client.handles import FleetRef, JobRef, job_controller, job_id
from warmfleet.client.http import calls
from warmfleet.client.http.wire import build
from warmfleet.client.sync.base import BaseClient
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.sessions import SILENCE_SECONDS, CallerState, CommandState, OpenSession, Session
from warmfleet.system.outbox import Outbox, new_bytes

_HEARTBEAT_SECONDS = SILENCE_SECONDS / 5
_INPUT_POLL_SECONDS = 0.1


class SessionMethods(BaseClient):
    """Opens sessions. They need a token that may write."""

    def job_session(
        self, job: JobRef, command: Sequence[str] = (), *, rank: int = 0, terminal: str | None = None
    ) -> "RemoteCommand":
        """Prepare a command to run in a running job's folder, with its variables.

        :param command: the program and its arguments, which no shell reads; by default, bash.
        :param terminal: a value for TERM, to give the command a terminal.
        """
        request = build(OpenSession, job_id=job_id(job), rank=rank, command=command, terminal=terminal)
        return RemoteCommand(self._send, self._send(calls.open_session(request, job_controller(job))))

    def replica_session(
        self, fleet: FleetRef, replica: int, command: Sequence[str] = (), *, terminal: str | None = None
    ) -> "RemoteCommand":
        """Prepare a command to run in a replica's or worker's folder, as `job_session` does for a job."""
        handle = self._handle(fleet)
        request = build(OpenSession, fleet_id=handle.id, replica_id=replica, command=command, terminal=terminal)
        return RemoteCommand(self._send, self._send(calls.open_session(request, handle.controller_id)))


class RemoteCommand:
    """A command on a worker, which `run` starts."""

    def __init__(self, send: Callable[..., Any], session: Session) -> None:
        self._send = send
        self._session = session
        self._changed = threading.Condition()
        self._state: dict[str, Any] = {"number": 1, "stdout_received": 0, "stderr_received": 0}
        self._stdin = Outbox()
        self._heard = 0  # the number of the latest `CommandState`
        self._over = False

    def resize(self, rows: int, columns: int) -> None:
        """Set the size of the command's terminal. A signal handler may call this."""
        self._change(size=(rows, columns))

    def run(self, stdout: IO[bytes], stderr: IO[bytes], stdin: int | None = None) -> int:
        """Run the command, and return its exit code. However this call ends, nothing of the command is left.

        :param stdin: a file descriptor to read the command's input from.
        """
        if stdin is None:
            self._change(stdin_closed=True)
        else:
            threading.Thread(target=self._read_input, args=(stdin,), daemon=True).start()
        # In a thread of its own, so that the session lasts while this one waits for a slow reader of the output.
        threading.Thread(target=self._keep_sending, daemon=True).start()
        try:
            command = CommandState()
            while command.exit_code is None:
                command = self._send(calls.exchange_session(self._session, None, command.number, _HEARTBEAT_SECONDS))
                self._take(command, {"stdout": stdout, "stderr": stderr})
                if command.error is not None:
                    raise WarmfleetError(command.error)
            return command.exit_code
        finally:
            with self._changed:
                self._over = True
                self._changed.notify_all()
            with contextlib.suppress(WarmfleetError):
                self._send(calls.close_session(self._session), Deadline(0))

    def _take(self, command: CommandState, sinks: dict[str, IO[bytes]]) -> None:
        with self._changed:
            self._heard = command.number
            self._stdin.confirm(command.stdin_received)
            self._changed.notify_all()
        for name, sink in sinks.items():
            chunk, received = getattr(command, name), self._state[f"{name}_received"]
            if data := new_bytes(chunk.offset, chunk.data, received):
                sink.write(data)
                sink.flush()
                self._change(**{f"{name}_received": received + len(data)})

    def _change(self, **fields: object) -> None:
        with self._changed:
            self._state.update(fields, number=self._state["number"] + 1)
            self._changed.notify_all()

    def _read_input(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._stdin.room or self._over)
                # A read would outlast the command and take the caller's next line, or fail if it may not block.
                readable = select.select([descriptor], [], [], _INPUT_POLL_SECONDS)[0]
                if not readable and not self._over:
                    continue
                if self._over or not (data := os.read(descriptor, self._stdin.room)):
                    break
                with self._changed:
                    self._stdin.add(data)
                    self._change()
        self._change(stdin_closed=True)

    def _keep_sending(self) -> None:
        sent = 0
        while True:
            with self._changed:
                if self._state["number"] == sent:
                    self._changed.wait(_HEARTBEAT_SECONDS)
                if self._over:
                    return
                state = CallerState.model_validate({**self._state, "stdin": self._stdin.chunk()})
            sent = state.number
            # The caller's own thread meets the same error, and raises it.
            with contextlib.suppress(WarmfleetError):
                self._send(calls.exchange_session(self._session, state, self._heard, 0))
