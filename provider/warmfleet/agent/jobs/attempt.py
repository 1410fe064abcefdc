"""One attempt of a job, from its assignment to its ending."""

from __future__ import annotations

import asyncio
import itertools
import math
import os
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from warmfleet.agent.console import note
from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.errors import AgentError, RequirementsError
from warmfleet.agent.files import results
from warmfleet.agent.files.homes import JobHome
from warmfleet.agent.functions.pipeline import Followers, QuietCall
from warmfleet.agent.jobs.lanes import Lane
from warmfleet.agent.jobs.time_limit import TimeLimit
from warmfleet.agent.jobs.usage import CAN_SAMPLE, GpuMonitor, UsageMeter
from warmfleet.agent.link.exchange import JobEnding, Message
from warmfleet.agent.link.logs import Log
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.processes.shell import SETUP_BEGINS, SETUP_ENDS
from warmfleet.agent.threads import in_thread
from warmfleet.system.exit_codes import describe_exit, exit_fields
from warmfleet.system.removal import remove

if TYPE_CHECKING:
    from warmfleet.agent.environments.provider import Environment
    from warmfleet.agent.functions.cache import ResidentCache
    from warmfleet.agent.functions.call_values import CallValues
    from warmfleet.agent.functions.resident import ResidentProcess

# What a script leaves behind gets a moment to finish, as the `tee` of `exec > >(tee log)` needs, and a short grace.
_LEFTOVER_PATIENCE_SECONDS = 0.2
_LEFTOVER_GRACE_SECONDS = 2
_LOST_CHILDREN = (
    "[warmfleet] Processes that an earlier call started were ended with that call. If a warm value needs them, "
    "start them in its loader. The next call gets a fresh process."
)
# For how long after an attempt's start its followers may start. The one that runs then is timed and sampled as usual.
_PIPELINE_SECONDS = 0.05
_SHORTEST_PIPELINED_TIMEOUT = 1
_numbers = itertools.count(1)


class JobAttempt:
    """Runs an assignment in `task`, ends every process that it started, and only then reports how it ended.

    A call may be followed by the next calls of its lane, within the resident process. The object then reports those
    that are over, and carries on as the attempt of the last.
    """

    def __init__(
        self,
        context: ReplicaContext,
        get_residents: Callable[[], ResidentCache],
        gpu_monitor: GpuMonitor,
        assignment: Message,
    ) -> None:
        self.key: str = assignment["key"]
        self.place: tuple[dict[str, str], str] | None = None  # its own variables and its folder, once it has them
        self.lane: Lane | None = None
        self._began = time.monotonic()
        self._context = context
        self._assignment = assignment
        self._gpu_monitor = gpu_monitor
        self._stem = os.path.join(context.folder, str(next(_numbers)))
        self._result_file, self._outputs = f"{self._stem}.result", f"{self._stem}.outputs"
        self._tree = context.trees.create()
        self._resident: ResidentProcess | None = None
        secrets = set(assignment.get("secrets", {}).values())
        if assignment["kind"] == "function":
            self._residents = get_residents()
            self._resident = self._residents.claim(assignment)
            self._resident.expect_secrets(secrets.union(assignment["function"].get("masked", ())))
            secrets = self._resident.secrets
        elif assignment["kind"] == "workload":
            secrets.add(assignment["workload"]["token"])
        self._secrets = [*context.secrets, *secrets]
        self._log = Log(context.exchange.spool, self.key, self._secrets)
        self._pipe: OutputPipe | None = None
        self._private: str | None = None
        self._home: JobHome | None = None
        self._environment: Environment | None = None
        self._values: CallValues | None = None
        self._shared_mounts: list[str] = []
        self._interruption: Message | None = None
        self._interruptible = False
        self._work_done = False
        self._abandoned = False
        self._warnings: list[str] = []
        self._start_measuring()
        self.task = asyncio.ensure_future(self._run())

    def settle(self) -> None:
        """Let no further follower start, and report those that are over. This may change `key`."""
        if self._resident is not None:
            self._resident.settle()

    def stop(self) -> None:
        self._interrupt({"outcome": "stopped"})

    def time_out(self) -> None:
        """End the job for running too long, unless its work is done and only its outputs are still on their way."""
        if not self._work_done:
            limit = round(self._assignment.get("timeout") or 0, 1)
            self._interrupt({"outcome": "timed_out", "reason": f"The job ran past its time limit of {limit:g} s."})

    def abandon(self) -> None:
        """Report no ending. The replica is stopping, and how the job exits then says nothing about the job."""
        self._abandoned = True

    def _start_measuring(self) -> None:
        self._time_limit = TimeLimit(self._assignment.get("timeout"), self.time_out)
        trees = [self._tree] if self._resident is None else [self._tree, self._resident.tree]
        self._meter = UsageMeter(self._context, self._gpu_monitor, self._assignment, trees, self._fail)

    def _fail(self, reason: str, **fields: object) -> None:
        if self._interruption is None:
            self._log.write_line(f"[warmfleet] {reason}")
            self._interrupt({"outcome": "failed", "reason": reason, **fields})

    def _fail_loading(self) -> None:
        limit = self._assignment["load_timeout"]
        reason = f"Loading the warm values took longer than its limit of {limit:g} s. Mend the loader, or raise"
        self._fail(f"{reason} `load_timeout`.", failed_loading=True)

    def _interrupt(self, ending: Message) -> None:
        if self._interruption is None:
            self._interruption = ending
            if self._interruptible:
                self.task.cancel()

    async def _run(self) -> None:
        self._time_limit.run()
        ending = await self._interruptible_step(self._work)
        self._work_done = True
        self._meter.add_call(ending.pop("usage", None))
        self._meter.stop()
        self._time_limit.cancel()
        if ending["outcome"] == "error" and (defect := self._context.find_defect()):
            # Stop this worker. It would otherwise always be free, and so take and fail the whole queue.
            raise AgentError(defect)
        interrupted = ending is self._interruption
        await self._end_processes(interrupted)
        ending["usage"] = self._meter.total()
        if not interrupted and "exit_code" in ending:
            self._take_result(ending)
        has_outputs = not self._context.output_folders.take_back(self._outputs)
        if has_outputs and not interrupted:
            self._add_outputs(ending, await self._interruptible_step(self._upload))
        if self._values is not None or ending.get("encoded"):
            self._call_values().finish(ending, self._outputs)
        if has_outputs:
            in_thread(remove, self._outputs)
        if self._environment is not None:
            self._environment.release_after(self._resident.exited if self._resident else None)
        if self._home is not None:
            await self._home.leave(keep_workdir=self._resident is not None)
        if self._shared_mounts:
            await self._context.mounts.release_shared(self._shared_mounts)
        if self._private is not None:
            in_thread(remove, self._private)
        self._report(ending)

    async def _interruptible_step(self, work: Callable[[], Awaitable[Message]]) -> Message:
        """Run a step that a stop or a timeout may interrupt. Whatever happens, return fields for the job's ending."""
        if self._interruption is not None:
            return self._interruption
        self._interruptible = True
        try:
            return await work()
        except asyncio.CancelledError:
            return self._interruption or {"outcome": "stopped"}
        except RequirementsError as error:
            return {"outcome": "bad_requirements", "reason": str(error)}
        except (AgentError, OSError) as error:
            return {"outcome": "error", "reason": str(error)}
        except Exception as error:
            note(self._log.masker.text(traceback.format_exc()))
            return {"outcome": "error", "reason": f"The agent could not run the job: {error!r}"}
        finally:
            self._interruptible = False

    async def _work(self) -> Message:
        """Place the job's files, run its setup, and then run its command or function."""
        assignment, context, resident = self._assignment, self._context, self._resident
        if assignment["kind"] not in ("command", "function"):
            raise AgentError(f"This worker is too old for a job of kind {assignment['kind']!r}. Replace it.")
        envs = self._prepare_variables()
        context.shared_cache.keep_private(assignment)
        cwd = await self._mount() if assignment.get("workdir") or assignment.get("file_mounts") else None
        cwd = cwd or context.mounts.workdir
        if assignment.get("resolution"):
            self._environment = await context.environments.for_job(assignment, context.env | envs, cwd, self._log)
            envs |= self._environment.variables(context.env | envs)
        if assignment.get("workdir") and envs.get("HOME", context.env["HOME"]) == context.home:
            self._home = await context.mounts.job_homes.enter(assignment, cwd)
            if self._home is not None:
                envs["HOME"], cwd = self._home.path, self._home.workdir
        self.place = envs, cwd
        if assignment.get("setup") and (code := await self._set_up(assignment["setup"], envs, cwd)):
            return {"outcome": "failed_setup", "reason": f"The job's setup {describe_exit(code)}.", **exit_fields(code)}
        if resident is None:
            code = await self._script(assignment.get("run") or "", envs, cwd)
            reply = {**exit_fields(code), "reason": f"The job {describe_exit(code)}."} if code else exit_fields(0)
        else:
            encoded = assignment["function"].get("encoded") or assignment.get("item_encoded")
            values = await self._call_values().provide(assignment) if encoded else None
            if resident.pid is None:
                if assignment["function"].get("warm"):
                    self._time_limit.pause(assignment.get("load_timeout"), self._fail_loading)
                    resident.on_loaded = self._time_limit.run
                await self._residents.start(resident, {**context.env, **envs}, cwd, self._log)
            await resident.unpack(assignment["function"].get("modules"))
            followers = self._followers(resident) if values is None else None
            reply = await resident.call(assignment, envs, cwd, self._tree, self._log, values, followers)
            if self.lane is not None:
                self.lane.note_call(quiet=reply.pop("quiet", False) and not self._log.size)
            if "reason" in reply and resident.lost_children:
                # A warm value may have started them, as a process pool does on first use, and be broken for good.
                resident.warm_key = None
                self._log.write_line(_LOST_CHILDREN)
        return {"outcome": "failed" if "reason" in reply else "succeeded", **reply}

    def _followers(self, resident: ResidentProcess) -> Followers | None:
        """Return the calls that may follow this one, unless the agent has work to do before or during each of them."""
        assignment, seconds = self._assignment, self._began + _PIPELINE_SECONDS - time.monotonic()
        if (
            self.lane is None
            or seconds <= 0
            or not (resident.loaded and resident.warm_key)
            or self._home is not None
            or assignment.get("setup")
            or assignment.get("memory_limit_mib")
            or (assignment.get("timeout") or math.inf) < _SHORTEST_PIPELINED_TIMEOUT
        ):
            return None
        calls: list[Message] = []
        for number, job in enumerate(self.lane.followers(assignment.get("resolution"))):
            stem = f"{self._stem}.{number}"
            envs = {**job["envs"], "WARMFLEET_RESULT": f"{stem}.result", "WARMFLEET_OUTPUTS": f"{stem}.outputs"}
            calls.append({"item": job.get("item") or (), "envs": envs})
        return Followers(calls, seconds, lambda passed: self._move_on(passed, calls[len(passed) - 1]["envs"]))

    def _move_on(self, passed: list[QuietCall], envs: dict[str, str]) -> None:
        """Report the calls that are over, and become the attempt of the follower that has these variables."""
        assert self.lane is not None
        assert self.place is not None
        assert self._resident is not None
        exchange = self._context.exchange
        self._meter.stop()
        self._time_limit.cancel()
        for result, usage, seconds in passed:
            ending = {"outcome": "succeeded", "exit_code": 0, "usage": usage, "seconds": seconds}
            if result is not None:
                ending["result"] = result
                self._take_result(ending)
            self._began += seconds
            self._end_job(ending, None, followed=True)
            self._assignment = self.lane.take_next()
            self.key = self._assignment["key"]
            self._log = Log(exchange.spool, self.key, self._secrets)
            exchange.running[self.key] = self
        self._result_file, self._outputs = envs["WARMFLEET_RESULT"], envs["WARMFLEET_OUTPUTS"]
        self.place = {**self.place[0], **envs}, self.place[1]
        self._resident.follow_with(self._log)
        self._start_measuring()
        self._time_limit.run()

    def _prepare_variables(self) -> dict[str, str]:
        """Return the job's own variables, after making the folder for its outputs."""
        assignment = self._assignment
        if assignment.get("memory_limit_mib") and not CAN_SAMPLE:
            raise AgentError("`enforce_memory` needs a worker that runs Linux. Turn it off.")
        envs = {
            **assignment.get("envs", {}),
            **assignment.get("secrets", {}),
            "WARMFLEET_RESULT": self._result_file,
            "WARMFLEET_OUTPUTS": self._outputs,
        }
        if assignment.get("gpus") is not None:
            envs["CUDA_VISIBLE_DEVICES"] = ",".join(assignment["gpus"])
        self._context.output_folders.provide(self._outputs)
        return envs

    def _call_values(self) -> CallValues:
        # Imported only now, since most workers never see an encoded value.
        from warmfleet.agent.functions.call_values import CallValues

        self._values = self._values or CallValues(self._residents.values, f"{self._stem}.values")
        return self._values

    async def _mount(self) -> str | None:
        """Place the job's files, and return its private folder if it needs one. A resident process keeps its folder."""
        mounts, resident = self._context.mounts, self._resident
        self._shared_mounts = await mounts.acquire_shared(self._assignment)
        if not mounts.is_private(self._assignment):
            return None
        if resident is None:
            folder = self._private = f"{self._stem}.workdir"
        else:
            folder = resident.folder
        if resident is None or resident.pid is None:
            await mounts.fill_private(self._assignment, folder)
        return folder

    async def _set_up(self, script: str, envs: dict[str, str], cwd: str) -> int:
        self._pipe = self._pipe or OutputPipe(self._log)
        self._log.write_line(SETUP_BEGINS)
        try:
            env = {**self._context.env, **envs}
            code, warnings = await self._context.shell.run_setup(script, self._tree, env, cwd, self._pipe)
        finally:
            self._pipe.drain()
            self._log.write_line(SETUP_ENDS)
        self._warnings += map(self._log.write_warning, warnings)
        return code

    async def _script(self, script: str, envs: dict[str, str], cwd: str) -> int:
        if self._pipe is None:
            self._pipe = OutputPipe(self._log)
        return await self._context.shell.run(script, self._tree, {**self._context.env, **envs}, cwd, self._pipe)

    async def _end_processes(self, interrupted: bool) -> None:
        """End what the job has left running, and also its resident process unless that can be reused."""
        context, resident = self._context, self._resident
        kept = resident is not None and self._residents.is_reusable(resident)
        trees = [self._tree] if resident is None or kept else [self._tree, resident.tree]
        if kept and resident is not None and self._tree.host is not None and context.trees.members([self._tree]):
            resident.lost_children = True
        if self._abandoned:
            await context.trees.kill_all(context.grace)
        elif self._meter.exceeded:
            await context.trees.kill(trees, 0)  # during a grace, it could grow until it takes the worker with it
        elif interrupted:
            await context.trees.kill(trees, context.grace)
        else:
            patience = _LEFTOVER_PATIENCE_SECONDS if len(trees) == 1 else 0
            await context.trees.kill(trees, min(context.grace, _LEFTOVER_GRACE_SECONDS), patience)
        if self._pipe is not None:
            self._pipe.close()
        if resident is not None:
            (self._residents.release if kept else self._residents.forget)(resident)

    def _take_result(self, ending: Message) -> None:
        """Add the checked result to the ending. A bad result fails a job that would otherwise have succeeded."""
        returned = ending.pop("result", None)
        try:
            ending["result"] = results.read(self._result_file) if returned is None else results.check(returned.encode())
        except results.ResultError as error:
            if ending["outcome"] == "succeeded":
                ending.update(outcome="failed", reason=str(error))
                self._log.write_line(f"[warmfleet] {error}")

    async def _upload(self) -> Message:
        return {"outputs": await self._context.transfers.upload(self._outputs)}

    def _add_outputs(self, ending: Message, uploaded: Message) -> None:
        if "outputs" in uploaded:
            ending.update(uploaded)
        elif ending["outcome"] == "succeeded":
            ending.update(uploaded)
            if uploaded["outcome"] == "error":
                ending["reason"] = f"The job's outputs could not be kept. {uploaded['reason']}"

    def _report(self, ending: Message) -> None:
        if self._warnings:
            ending["warnings"] = [*self._warnings, *ending.get("warnings", ())]
        if ending["outcome"] in ("error", "bad_requirements"):
            self._log.write_line(f"[warmfleet] {self._log.fit_reason(ending['reason'])}")
        self._log.flush()
        has_result = ending.get("result") is not None
        if not has_result and os.path.lexists(self._result_file):
            remove(self._result_file)
        if not self._abandoned:
            ending["seconds"] = round(max(0, time.monotonic() - self._began), 6)
            followed = self.lane is not None and self.lane.start_next()
            self._end_job(ending, self._result_file if has_result else None, followed=followed)

    def _end_job(self, ending: Message, result_file: str | None, *, followed: bool) -> None:
        if ending.get("reason"):
            ending["reason"] = self._log.fit_reason(ending["reason"])
        ended = JobEnding({"key": self.key, **ending}, self._log, result_file, len(ending.get("result") or ""))
        # A failure may be the one that stops a batch.
        self._context.exchange.end_job(self.key, ended, may_wait=followed and ending["outcome"] == "succeeded")
