"""Relays sessions between their callers and the agents, as `warmfleet.model.sessions` describes."""

import secrets
from dataclasses import dataclass, field

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Replica
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.memory import State
from warmfleet.model.agent_protocol import PROTOCOL, AgentReport
from warmfleet.model.errors import ConflictError, NotFoundError
from warmfleet.model.sessions import (
    SILENCE_SECONDS,
    CallerState,
    Chunk,
    CommandState,
    ExchangeSession,
    OpenSession,
    SessionOrder,
)
from warmfleet.model.statuses import JobStatus

_MOST_SESSIONS_PER_REPLICA = 8  # their output must fit in one report of the agent
_RECHECK_SECONDS = 0.5


@dataclass(eq=False)
class _Session:
    id: str
    replica: Replica
    key: str | None  # of the job's node
    request: OpenSession
    heard_at: float
    caller: CallerState | None = None
    command: CommandState = field(default_factory=CommandState)

    @property
    def interruption(self) -> str | None:
        """Why the command cannot go on, if its replica or its job is gone."""
        if self.replica.phase.dismissed:
            return f"Replica {self.replica.id} of the {self.replica.fleet} is gone."
        if self.key is not None and self.key not in self.replica.allocations:
            return f"Job {self.request.job_id} has ended, and the command with it."
        return None


@dataclass(eq=False)
class Sessions:
    _state: State
    _clock: Clock
    _event_log: EventLog
    _open: dict[str, _Session] = field(default_factory=dict, init=False)

    async def open(self, request: OpenSession) -> str:
        """Open a session, and return its id. Nothing runs yet, so this may be repeated."""
        replica, key = await self._place(request)
        where = f"Replica {replica.id} of the {replica.fleet}"
        if replica.session is None or replica.phase.dismissed:
            raise ConflictError(f"{where} is {replica.status}, and has no agent that could run a command.")
        if replica.protocol < PROTOCOL:
            raise ConflictError(f"{where} runs the agent of an earlier release, which cannot do this. Replace it.")
        if sum(session.replica is replica for session in self._open.values()) >= _MOST_SESSIONS_PER_REPLICA:
            raise ConflictError(f"{where} already has {_MOST_SESSIONS_PER_REPLICA} open sessions. End one of them.")
        session = _Session(secrets.token_hex(16), replica, key, request, self._clock.now())
        self._open[session.id] = session
        self._close_if_silent(session)
        return session.id

    async def exchange(self, session_id: str, request: ExchangeSession) -> CommandState:
        """Take the caller's state, and answer as soon as the command's state is newer than the caller knows."""
        session = self._open.get(session_id)
        if session is None:
            raise NotFoundError(
                f"The command was ended, because the controller restarted or heard nothing for {SILENCE_SECONDS} s."
            )
        session.heard_at = self._clock.now()
        if request.state is not None and (session.caller is None or request.state.number > session.caller.number):
            if session.caller is None:
                self._record(session)
            session.caller = request.state
            self._state.feed.notify(session.replica)
        deadline = self._clock.now() + request.wait
        while session.command.number <= request.after:
            if error := session.interruption:
                return session.command.model_copy(update={"error": error})
            if (seconds := deadline - self._clock.now()) <= 0:
                return session.command.model_copy(update={"stdout": Chunk(), "stderr": Chunk()})
            await self._state.feed.wait(session, min(seconds, _RECHECK_SECONDS))
        return session.command

    def close(self, session_id: str) -> None:
        """Forget a session, which makes its agent end whatever is left of the command."""
        if session := self._open.pop(session_id, None):
            self._state.feed.notify(session.replica)

    def take_report(self, replica: Replica, report: AgentReport) -> None:
        for session_id, command in report.sessions.items():
            if (session := self._open.get(session_id)) and session.replica is replica:
                session.command = command
                self._state.feed.notify(session)

    def orders(self, replica: Replica, report: AgentReport) -> tuple[tuple[SessionOrder, ...], bool]:
        """Return the sessions that the agent must be running, and whether they hold news for it."""
        if not (self._open or report.sessions):
            return (), False
        orders = tuple(
            SessionOrder(
                id=each.id, key=each.key, command=each.request.command, terminal=each.request.terminal, caller=caller
            )
            for each in self._open.values()
            if each.replica is replica and (caller := each.caller) is not None and each.interruption is None
        )
        known = {session_id: command.caller_number for session_id, command in report.sessions.items()}
        return orders, known != {order.id: order.caller.number for order in orders}

    async def _place(self, request: OpenSession) -> tuple[Replica, str | None]:
        """Return the replica that the request means, and the key of the job's node if it names a job."""
        if request.job_id is None:
            fleet = self._state.fleet(request.fleet_id or "")
            if replica := fleet.replicas.get(request.replica_id or 0):
                return replica, None
            has = ", ".join(map(str, fleet.replicas)) or "none"
            raise NotFoundError(f"The {fleet} has no replica {request.replica_id}. It has {has}.")
        record = await self._state.job(request.job_id)
        job = self._state.jobs.get(record.id)
        if job is None or job.status not in (JobStatus.STARTING, JobStatus.RUNNING):
            raise ConflictError(f"Job {record.id} is {record.status}. A command can run only beside a running job.")
        if job.batch is not None:
            raise ConflictError(f"Job {job.id} is a batch, which has no process. Name the job of one of its items.")
        for allocation in job.allocations:
            if allocation.rank == request.rank:
                return allocation.replica, allocation.key if job.runs_on_agent else None
        raise NotFoundError(f"Job {job.id} has no running node of rank {request.rank}.")

    def _record(self, session: _Session) -> None:
        request = session.request
        # Only the program is named. Its arguments may hold a password, and events are shown to every reader.
        what = repr(request.command[0][:100]) if request.command else "a shell"
        beside = "" if request.job_id is None else f", beside job {request.job_id}"
        self._event_log.record(session.replica.fleet, f"A caller runs {what} on replica {session.replica.id}{beside}.")

    def _close_if_silent(self, session: _Session) -> None:
        if self._clock.now() >= session.heard_at + SILENCE_SECONDS:
            self.close(session.id)
        elif session.id in self._open:
            self._clock.call_at(session.heard_at + SILENCE_SECONDS, self._close_if_silent, session)
