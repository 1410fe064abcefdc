"""The controller's side of the agent protocol, which `warmfleet.model.agent_protocol` describes."""

from __future__ import annotations

import binascii
from typing import TYPE_CHECKING

from warmfleet.controller.assignments import assignment_for, plan_for
from warmfleet.controller.entities import Replica, Seat
from warmfleet.controller.events import describe_error
from warmfleet.controller.jobs.items import parse_value
from warmfleet.controller.sources import uploads_of
from warmfleet.model.agent_protocol import REPLICA_LOG, AgentOrders, AgentReport, Assignment, Ending, LogChunk
from warmfleet.model.errors import GoneError, InvalidInputError, UnavailableError
from warmfleet.model.limits import MAX_RESULT_BYTES
from warmfleet.model.records import Outcome
from warmfleet.model.statuses import JobStatus, ReplicaStatus
from warmfleet.store.logs import job_log, replica_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core


class Agents:
    def __init__(self, core: Core) -> None:
        self._core = core

    def may_fetch(self, name: str, digest: str) -> bool:
        replica = self._core.state.replicas.get(name)
        if replica is None:
            return False
        return digest in uploads_of(replica.spec) or any(
            digest in seat.job.definition.uploads for seat in replica.seats.values()
        )

    async def exchange(self, name: str, report: AgentReport) -> AgentOrders:
        core, boot = self._core, self._core.identity.boot
        replica = core.state.replicas.get(name)
        if replica is None or replica.launch_began_at is None:
            # To a controller that has been replaced, its successor's replicas would look unknown.
            core.journal.touch()
            raise await self._dismissal()
        if replica.session is None:
            core.replicas.introduce(replica, report.session, report.machine)
        elif replica.session != report.session:
            core.replicas.lose(
                replica, ReplicaStatus.FAILED, "Its agent was restarted, and has lost what it was doing."
            )
            raise await self._dismissal()
        if report.number <= replica.exchange:
            return AgentOrders(number=report.number, boot=boot, superseded=True)
        replica.exchange = report.number
        core.feed.notify(replica)
        current = report.boot == boot
        self._take(replica, report, current)

        urgent = report.logs or report.ended or not (current and report.configured)
        seconds = 0 if urgent else core.lifetimes.poll_seconds(core.lifetimes.remaining(replica.fleet), report.wait)
        replica.due = deadline = core.clock.now() + seconds
        plan = None if report.configured else await plan_for(core, replica)
        while True:
            if replica.exchange != report.number:
                return AgentOrders(number=report.number, boot=boot, superseded=True)
            if replica.stopping:
                raise await self._dismissal()
            start, stop = self._orders(replica, report) if current else ((), frozenset())
            if start or not stop <= replica.stops_sent or (seconds := deadline - core.clock.now()) <= 0:
                break
            await core.feed.wait(replica, seconds)
        replica.stops_sent, replica.due = stop, core.clock.now()
        lifetime = core.lifetimes.remaining(replica.fleet)
        overdue = tuple(key for key, seat in replica.seats.items() if _merely_overdue(seat))
        await core.journal.settled()
        return AgentOrders(
            number=report.number,
            boot=boot,
            plan=plan,
            start=start,
            stop=tuple(stop),
            overdue=overdue,
            lifetime=lifetime,
        )

    async def _dismissal(self) -> GoneError:
        await self._core.journal.settled()
        return GoneError("This replica is no longer wanted.")

    def _take(self, replica: Replica, report: AgentReport, current: bool) -> None:
        core = self._core
        replica.due = core.clock.now()
        for chunk in report.logs:
            self._append(replica, chunk)
        for ending in report.ended:
            if (seat := replica.seats.get(ending.key)) and seat.job.kind != "reservation":
                self._end(seat, ending)
        if report.state.phase == "failed" or (current and not (replica.heard and report.state == replica.reported)):
            replica.heard = True
            replica.machine = (report.machine.cpus, report.machine.memory_gib)
            core.replicas.take_state(replica, report.state)
            replica.fleet.role.replica_changed(replica)
        for key in report.running:
            if (seat := replica.seats.get(key)) and seat.job.status is JobStatus.STARTING:
                core.jobs.set_status(seat.job, JobStatus.RUNNING)
        # So that this very answer can carry the next job.
        core.dispatcher.run()

    def _orders(self, replica: Replica, report: AgentReport) -> tuple[tuple[Assignment, ...], frozenset[str]]:
        core, running = self._core, set(report.running)
        start, stop = [], running - replica.seats.keys()
        for seat in list(replica.seats.values()):
            if seat.job.kind == "reservation" or seat.node.ended:
                continue
            if seat.key in running:
                if seat.attempt.stopping and not _merely_overdue(seat):
                    stop.add(seat.key)
            elif seat.attempt.stopping:
                # Its latest report does not list it, and no earlier answer will be acted on: it never started.
                core.attempts.end_node(seat, "stopped")
            else:
                try:
                    start.append(assignment_for(core, seat))
                except (OSError, ValueError) as error:
                    core.attempts.end_node(
                        seat, "error", f"It could not be sent to its worker: {describe_error(error)}"
                    )
        return tuple(start), frozenset(stop)

    def _append(self, replica: Replica, chunk: LogChunk) -> None:
        core = self._core
        try:
            data = binascii.a2b_base64(chunk.data)
        except ValueError:
            raise InvalidInputError("A log chunk is not base64.") from None
        try:
            if chunk.stream == REPLICA_LOG:
                log = replica_log(replica.fleet_id, replica.id)
                known = core.logs.size(log) - replica.log_base - chunk.offset
                if core.logs.append(log, data, replica.log_base + chunk.offset):
                    core.feed.notify(("log", log))
                    core.one_off.mirror(replica, data[max(0, known) :])
            elif seat := replica.seats.get(chunk.stream):
                job = seat.job
                if core.logs.append(
                    job_log(job.id, len(job.history), seat.rank), data, seat.node.log_base + chunk.offset
                ):
                    core.feed.publish("job_log", job.id, listed=job.parent_id is None)
        except OSError as error:
            # The agent keeps the chunk and sends it again.
            raise UnavailableError(f"The controller cannot write logs: {error.strerror}.") from None

    def _end(self, seat: Seat, ending: Ending) -> None:
        outcome: Outcome = ending.outcome
        reason = ending.reason
        if seat.replica.lost and outcome != "succeeded":
            outcome = "lost"
        if seat.rank == 0:
            seat.job.outputs = ending.outputs
            if problem := ending.result and _problem_with(ending.result):
                if outcome == "succeeded":
                    outcome, reason = (
                        "error",
                        f"Its result cannot be kept: {problem}. Put large data in $WARMFLEET_OUTPUTS.",
                    )
            else:
                seat.job.result = ending.result or None
        self._core.attempts.end_node(seat, outcome, reason, ending.exit_code, ending.signal)


def _merely_overdue(seat: Seat) -> bool:
    """Only its agent knows whether it ended in time, as when the controller was down meanwhile."""
    return seat.attempt.overdue and seat.attempt.outcome is None and seat.job.verdict is None


def _problem_with(result: str) -> str | None:
    if len(result) > MAX_RESULT_BYTES:
        return "it is larger than 1 MiB"
    try:
        parse_value(result)
    except ValueError as error:
        return f"it is not plain JSON ({error})"
    return None
