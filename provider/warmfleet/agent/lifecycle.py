"""The agent's life cycle: run the setup once, then serve or take jobs until it is time to stop."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import traceback
from typing import TYPE_CHECKING

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.console import note
from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.errors import AgentError, RequirementsError
from warmfleet.agent.jobs.runner import JobRunner
from warmfleet.agent.link.exchange import Exchange, Message
from warmfleet.agent.link.logs import SEGMENT_BYTES
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.processes.trees import ProcessTrees
from warmfleet.agent.watchdog import Watchdog
from warmfleet.system import machine, tags
from warmfleet.system.exit_codes import describe_exit
from warmfleet.timeouts import with_timeout

if TYPE_CHECKING:
    from warmfleet.agent.sessions.runner import SessionRunner

_FINAL_REPORTS_SECONDS = 2


class Agent:
    """Carries out the controller's orders in one replica."""

    def __init__(self, config: AgentConfig, watchdog: Watchdog) -> None:
        resources = {
            "pid": os.getpid(),
            "cpus": machine.usable_cpus(),
            "memory_gib": machine.usable_memory_gib(),
            "gpus": machine.usable_gpus(os.environ),
        }
        self._config = config
        self._watchdog = watchdog
        self._loop = asyncio.get_running_loop()
        self._trees = ProcessTrees(_replica_tag())
        self._exchange = Exchange(config, resources)
        self._context: ReplicaContext | None = None
        self._jobs: JobRunner | None = None
        self._sessions: SessionRunner | None = None
        self._service: object = None  # kept, so that its claims on ports last for as long as the agent does
        self._pipe: OutputPipe | None = None
        self._main_task: asyncio.Future[None] | None = None
        self._stop_reason: asyncio.Future[str] = self._loop.create_future()
        self._expiry: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Run until a signal, the controller or `max_lifetime` stops the replica; then end all its processes."""
        self._watchdog.on_signal = self._on_signal
        exchanging = asyncio.ensure_future(self._exchange.run(self._apply_orders))
        exchanging.add_done_callback(lambda _: self._request_stop("the controller no longer wants this replica"))
        why = await self._stop_reason
        self._watchdog.start_countdown()
        note(f"stopping, as {why}")
        await self._stop_everything(why)
        exchanging.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await exchanging
        with contextlib.suppress(asyncio.TimeoutError):
            await with_timeout(self._exchange.send_final_reports(), _FINAL_REPORTS_SECONDS)

    def _on_signal(self, received: signal.Signals) -> None:
        self._loop.call_soon_threadsafe(self._request_stop, f"it was sent {received.name}")

    def _request_stop(self, why: str) -> None:
        if not self._stop_reason.done():
            self._stop_reason.set_result(why)

    def _stop_if_failed(self, task: asyncio.Future[None]) -> None:
        """Stop the replica if the task of a job, or of the plan, has raised an error.

        Such a job gets no ending, so the controller would count it as running for ever. Once the replica is gone, the
        controller replaces it and recovers the job.
        """
        error = None if task.cancelled() else task.exception()
        if isinstance(error, AgentError):
            if self._context is not None:
                self._context.log.write_line(f"[warmfleet] This worker gives up, as {error}.")
            self._request_stop(str(error))
        elif error is not None:
            note("".join(traceback.format_exception(type(error), error, error.__traceback__)))
            self._request_stop(f"it met an error that it cannot handle ({type(error).__name__})")

    async def _stop_everything(self, why: str) -> None:
        if self._main_task is not None:
            self._main_task.cancel()
        if self._jobs is not None:
            self._jobs.abandon_all()
        if self._exchange.state["phase"] == "ready":
            self._exchange.set_state(phase="not_ready", reason=f"Its agent is stopping, as {why}.")
        await self._trees.kill_all(self._context.grace if self._context else 0)
        if self._pipe is not None:
            self._pipe.drain()
            self._pipe.log.flush()

    def _apply_orders(self, orders: Message) -> None:
        if self._stop_reason.done():
            return
        self._set_lifetime(orders.get("lifetime"))
        if orders.get("plan") and self._context is None:
            self._context = ReplicaContext(self._config, self._exchange, self._trees, orders["plan"])
            self._watchdog.grace_seconds = self._context.grace
            self._jobs = JobRunner(self._context, self._stop_if_failed)
            self._pipe = OutputPipe(self._context.log)
            self._main_task = asyncio.ensure_future(self._run_plan(self._context, orders["plan"], self._pipe))
            self._main_task.add_done_callback(self._stop_if_failed)
            self._exchange.configured = True
        if self._jobs is not None:
            self._jobs.apply(orders)
        if self._context is not None and (orders.get("sessions") or self._exchange.sessions):
            # Imported only here, since most replicas never see a session.
            from warmfleet.agent.sessions.runner import SessionRunner

            self._sessions = self._sessions or SessionRunner(self._context)
            self._sessions.apply(orders.get("sessions", []))

    def _set_lifetime(self, seconds: float | None) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        if seconds is not None:
            self._expiry = self._loop.call_later(seconds, self._request_stop, "its max_lifetime is over")

    async def _run_plan(self, context: ReplicaContext, plan: Message, pipe: OutputPipe) -> None:
        """Place the files and run the setup. Then a worker is ready, and a service runs until it fails."""
        kind = "setup"
        try:
            service = None
            if plan.get("service"):
                # Imported only here, to spare a pool's worker the memory of an HTTP client.
                from warmfleet.agent.service.runner import ServiceRunner

                service = self._service = ServiceRunner(context, plan)
            await context.prepare(plan)
            code = 0
            if plan.get("setup"):
                tree = self._trees.create()
                code, warnings = await context.shell.run_setup(
                    plan["setup"], tree, context.env, context.mounts.workdir, pipe
                )
                if warnings:
                    pipe.drain()
                    self._exchange.set_state(warnings=[context.log.write_warning(each) for each in warnings])
                # What the controller has of the log when the replica is ready counts as the setup's output.
                pipe.drain()
                if context.log.size - context.log.acknowledged >= SEGMENT_BYTES:
                    await context.log.delivered()
            if code:
                reason = f"The setup {describe_exit(code)}."
            elif service is None:
                pipe.drain()
                self._exchange.set_state(phase="ready")
                return
            else:
                kind = "exited"
                kind, reason = await service.serve(pipe)
        except RequirementsError as error:
            kind, reason = "requirements", str(error)
        except (AgentError, OSError) as error:
            reason = str(error)
        except Exception as error:
            note(context.log.masker.text(traceback.format_exc()))
            reason = f"The agent could not run the replica: {error!r}"
        await self._fail(context, pipe, kind, context.log.fit_reason(reason))

    async def _fail(self, context: ReplicaContext, pipe: OutputPipe, kind: str, reason: str) -> None:
        if self._exchange.state["phase"] == "ready":
            self._exchange.set_state(phase="not_ready", reason=reason)
        pipe.drain()
        context.log.write_line(f"[warmfleet] {reason}")
        # Whoever learns of the failure reads the log at once, so the log must arrive first.
        await context.log.delivered()
        self._exchange.set_state(phase="failed", failure=kind, reason=reason)
        await self._trees.kill_all(context.grace)


def _replica_tag() -> int:
    """Return the tag that the backend gave this replica, or else a new one."""
    given = os.environ.get(tags.VARIABLE, "")
    # A tag that holds a tree's number was inherited from another replica, not given to this one.
    if given.isdecimal() and tags.replica_of(int(given)) == int(given):
        return int(given)
    return tags.for_replica(os.urandom(8))
