"""The controller's side of the agent protocol, which `warmfleet.model.agent_protocol` describes."""

import binascii
import contextlib
import logging
from dataclasses import dataclass, field

from warmfleet.controller.exchanges.assignments import Assignments
from warmfleet.controller.exchanges.runs import RunOrders
from warmfleet.controller.exchanges.sessions import Sessions
from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.dispatcher import Dispatcher
from warmfleet.controller.jobs.items import parse_value
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import uploads_of
from warmfleet.controller.state.entities import Allocation, Lane, Replica
from warmfleet.controller.state.event_log import describe_error
from warmfleet.controller.state.events import EventBus, ReplicaLogged
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.agent_protocol import REPLICA_LOG, AgentOrders, AgentReport, Assignment, Ending, LogChunk
from warmfleet.model.errors import GoneError, InvalidInputError, UnavailableError
from warmfleet.model.limits import MAX_RESULT_BYTES
from warmfleet.model.records import Outcome
from warmfleet.model.statuses import JobStatus, ReplicaStatus
from warmfleet.store.files import LostFileError
from warmfleet.store.logs import LogStore, job_log, replica_log
from warmfleet.store.patience import Patience

logger = logging.getLogger(__name__)

_FORGOTTEN_RUN = b"\n[warmfleet] The controller was restored from a backup, so the job runs again from here.\n"


@dataclass(eq=False)
class AgentExchanges:
    _state: State
    _events: EventBus
    _clock: Clock
    _logs: LogStore
    _replicas: Replicas
    _lifetimes: Lifetimes
    _attempts: Attempts
    _dispatcher: Dispatcher
    _assignments: Assignments
    _runs: RunOrders
    _resolutions: Resolutions
    _sessions: Sessions
    _patience: Patience = field(default_factory=Patience, init=False)
    _dropping_logs: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._last_restored_job = self._state.identity.last_job

    def may_fetch(self, name: str, digest: str) -> bool:
        """Whether this replica, or a job on it, uses this file."""
        replica = self._state.replicas.get(name)
        if replica is None:
            return False
        return digest in uploads_of(replica.spec) or any(
            digest in allocation.job.definition.uploads or digest in self._assignments.files_of_item(allocation.job)
            for allocation in replica.allocations.values()
        )

    async def exchange(self, name: str, report: AgentReport) -> AgentOrders:
        """Take an agent's report, and answer as soon as there is a new order or its long poll is over."""
        state, clock, boot = self._state, self._clock, self._state.identity.boot
        replica = self._identify(name, report)
        if replica is None:
            raise await self._dismissal()
        if report.number <= replica.exchange:
            return AgentOrders(number=report.number, boot=boot, superseded=True)
        replica.exchange = report.number
        state.feed.notify(replica)
        current = report.boot == boot
        self._take(replica, report, current)

        urgent = report.logs or report.ended or not (current and report.configured)
        seconds = 0 if urgent else self._lifetimes.poll_seconds(replica.fleet, report.wait)
        replica.due = deadline = clock.now() + seconds
        plan = None if report.configured else await self._assignments.plan_for(replica)
        while True:
            if replica.exchange != report.number:
                return AgentOrders(number=report.number, boot=boot, superseded=True)
            if replica.phase.dismissed:
                raise await self._dismissal()
            start, stop = self._orders(replica, report) if current else ((), frozenset())
            runs, recall = self._runs.orders(replica, report) if current and replica.lanes else ((), ())
            sessions, has_news = self._sessions.orders(replica, report)
            has_news |= bool(start or runs or recall)
            if has_news or not stop <= replica.stops_sent or (seconds := deadline - clock.now()) <= 0:
                break
            await state.feed.wait(replica, seconds)
        replica.stops_sent, replica.due = stop, clock.now()
        lifetime = self._lifetimes.remaining(replica.fleet)
        overdue = tuple(key for key, allocation in replica.allocations.items() if _merely_overdue(allocation))
        await state.journal.settled()
        return AgentOrders(
            number=report.number,
            boot=boot,
            plan=plan,
            start=start,
            runs=runs,
            recall=recall,
            stop=tuple(stop),
            overdue=overdue,
            sessions=sessions,
            lifetime=lifetime,
        )

    def _identify(self, name: str, report: AgentReport) -> Replica | None:
        """Return the replica that this agent speaks for, or None if the agent must exit."""
        replica = self._state.replicas.get(name)
        if replica is None or replica.launch_began_at is None:
            # To a controller that has been replaced, its successor's replicas would look unknown.
            self._state.journal.touch()
            return None
        if replica.session is None:
            log_size = self._logs.size(replica_log(replica.fleet_id, replica.id))
            self._replicas.register_agent(replica, report, log_size)
        elif replica.session != report.session:
            reason = "Its agent was restarted, and has lost what it was doing."
            self._replicas.lose(replica, ReplicaStatus.FAILED, reason)
            return None
        return replica

    async def _dismissal(self) -> GoneError:
        await self._state.journal.settled()
        return GoneError("This replica is no longer wanted.")

    def _take(self, replica: Replica, report: AgentReport, current: bool) -> None:
        """Record what the report says. Unless it is `current`, it may be older than this run of the controller."""
        replica.due = self._clock.now()
        for chunk in report.logs:
            self._append(replica, chunk)
        self._sessions.take_report(replica, report)
        for key, live in report.usage.items():
            # Not saved for its own sake: it goes into the database with the job's next change.
            if allocation := replica.allocations.get(key):
                allocation.node.usage, allocation.load = live.total, live.load
        progressing: dict[Lane, None] = {}
        for ending in report.ended:
            if (allocation := replica.allocations.get(ending.key)) and allocation.job.runs_on_agent:
                self._end(allocation, ending)
                if allocation.lane is not None:
                    progressing[allocation.lane] = None
        if current and replica.lanes:
            self._runs.take_report(replica, report)
        if report.state.phase == "failed" or (current and not (replica.reporting and report.state == replica.reported)):
            self._replicas.take_report(replica, report.state, report.machine)
        for key in report.running:
            if (allocation := replica.allocations.get(key)) and allocation.job.status is JobStatus.STARTING:
                self._state.set_job_status(allocation.job, JobStatus.RUNNING)
        # So that this very answer can carry the next job.
        self._dispatcher.run(progressing)

    def _orders(self, replica: Replica, report: AgentReport) -> tuple[tuple[Assignment, ...], frozenset[str]]:
        """Return the nodes that the agent must start, and the keys of those that it must stop."""
        running = set(report.running)
        start, stop = [], running.union(report.held) - replica.allocations.keys()
        for allocation in list(replica.allocations.values()):
            if not allocation.job.runs_on_agent or allocation.node.ended:
                continue
            if allocation.attempt.held:
                if allocation.attempt.stopping:
                    stop.add(allocation.key)
                elif allocation.unsent:
                    self._write_after_forgotten_run(allocation)
            elif allocation.key in running:
                if allocation.attempt.stopping and not _merely_overdue(allocation):
                    stop.add(allocation.key)
            elif allocation.attempt.stopping:
                # Its latest report does not list it, and no earlier answer will be acted on: it never started.
                self._attempts.end_node(allocation, "stopped")
            else:
                self._write_after_forgotten_run(allocation)
                try:
                    start.append(self._assignments.assignment_for(allocation))
                except (OSError, ValueError, LostFileError) as error:
                    reason = f"It could not be sent to its worker: {describe_error(error)}"
                    self._attempts.end_node(allocation, "error", reason)
        return tuple(start), frozenset(stop)

    def _write_after_forgotten_run(self, allocation: Allocation) -> None:
        """Make room for a node that is about to start, if its log already has text.

        That happens when a restored database does not know that the job has run. The new output would otherwise be
        taken for a repeat of the old, and dropped.
        """
        job, node = allocation.job, allocation.node
        if job.id > self._last_restored_job:
            return
        log = job_log(job.id, len(job.history), allocation.rank)
        with contextlib.suppress(OSError):
            if self._logs.size(log) > node.log_base:
                self._logs.append(log, _FORGOTTEN_RUN)
                node.log_base = self._logs.size(log)
                self._state.save_job(job)

    def _append(self, replica: Replica, chunk: LogChunk) -> None:
        try:
            data = binascii.a2b_base64(chunk.data)
        except ValueError:
            raise InvalidInputError("A log chunk is not base64.") from None
        try:
            if chunk.stream == REPLICA_LOG:
                log = replica_log(replica.fleet_id, replica.id)
                known = self._logs.size(log) - replica.log_base - chunk.offset
                if self._logs.append(log, data, replica.log_base + chunk.offset):
                    self._state.feed.notify(("log", log))
                    self._events.publish(ReplicaLogged(replica, data[max(0, known) :]))
            elif allocation := replica.allocations.get(chunk.stream):
                job = allocation.job
                log = job_log(job.id, len(job.history), allocation.rank)
                if self._logs.append(log, data, allocation.node.log_base + chunk.offset):
                    self._state.feed.publish("job_log", job.id, listed=job.parent_id is None)
        except OSError as error:
            if self._patience.allows_retry(error):
                # The agent keeps the chunk and sends it again.
                raise UnavailableError(f"The controller cannot write logs: {error.strerror}.") from None
            # The same exchange carries the endings of jobs, which matter more than their logs.
            if not self._dropping_logs:
                logger.error("Logs are dropped until they can be written again: %s", error)
            self._dropping_logs = True
        else:
            if self._dropping_logs:
                logger.info("Logs are written again.")
            self._dropping_logs = False

    def _end(self, allocation: Allocation, ending: Ending) -> None:
        outcome: Outcome = ending.outcome
        reason = ending.reason
        if allocation.attempt.held:
            self._attempts.begin_held(allocation.job, ending.seconds or 0)
        if ending.seconds is not None:
            allocation.job.definition.pace.note(ending.seconds)
        allocation.node.usage = ending.usage
        allocation.attempt.failed_loading |= ending.failed_loading
        allocation.job.add_warnings(ending.warnings)
        if allocation.replica.lost and outcome != "succeeded":
            outcome = "lost"
        made = (ending.outputs,) if ending.encoded and ending.outputs else ()
        if outcome == "succeeded" and (made or allocation.job.values):
            allocation.worker.note_values((*made, *allocation.job.values))
        if outcome == "bad_requirements":
            self._resolutions.on_bad_requirements(allocation.job)
        if allocation.rank == 0:
            allocation.job.outputs = ending.outputs
            if not (problem := ending.result and _problem_with(ending.result)):
                allocation.job.result, allocation.job.encoded = ending.result or None, ending.encoded
            elif outcome == "succeeded":
                outcome = "error"
                reason = f"Its result cannot be kept: {problem}. Put large data in $WARMFLEET_OUTPUTS."
        self._attempts.end_node(allocation, outcome, reason, ending.exit_code, ending.signal)


def _merely_overdue(allocation: Allocation) -> bool:
    """Whether only its time limit is against this node.

    The node may have ended in time while the controller was down, which only its agent can tell.
    """
    attempt = allocation.attempt
    return attempt.overdue and attempt.outcome is None and allocation.job.verdict is None


def _problem_with(result: str) -> str | None:
    if len(result) > MAX_RESULT_BYTES:
        return "it is larger than 1 MiB"
    try:
        parse_value(result)
    except ValueError as error:
        return f"it is not plain JSON ({error})"
    return None
