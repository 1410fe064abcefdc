"""The requests on every job's path, answered without the framework, which would cost more than they do."""

import re
from collections.abc import Awaitable

from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from warmfleet.controller.api.gate import send_json
from warmfleet.controller.api.job_routes import show_job, submit_jobs, wait_for_jobs
from warmfleet.controller.api.parsing import read_model
from warmfleet.controller.core import Core
from warmfleet.controller.fleets.service_role import service_of
from warmfleet.model.agent_protocol import AgentReport
from warmfleet.model.balancer_protocol import BalancerOrders, BalancerReport
from warmfleet.model.errors import GoneError
from warmfleet.model.limits import MAX_WAIT_SECONDS
from warmfleet.model.requests import SubmitJobs, WaitJobs

_JOB = re.compile(r"/v1/jobs/([0-9]{1,15})")
_WAIT = re.compile(rb"wait=([0-9]{1,2}(?:\.[0-9]+)?)")


class FastLane:
    def __init__(self, core: Core, rest: ASGIApp) -> None:
        self._core = core
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        core, path = self._core, scope["path"]
        answer: Awaitable[BaseModel] | None = None
        if scope["method"] == "POST":
            if path == "/v1/agent/exchange":
                answer = core.agents.exchange(scope["warmfleet.caller"].subject, await read_model(receive, AgentReport))
            elif path == "/v1/jobs":
                answer = submit_jobs(core, await read_model(receive, SubmitJobs))
            elif path == "/v1/jobs/wait":
                answer = wait_for_jobs(core, await read_model(receive, WaitJobs))
            elif path == "/v1/balancer/exchange":
                answer = self._balancer(scope["warmfleet.caller"].subject, await read_model(receive, BalancerReport))
        elif scope["method"] == "GET" and (job := _JOB.fullmatch(path)):
            wait = _WAIT.fullmatch(scope["query_string"])
            if wait and float(wait[1]) <= MAX_WAIT_SECONDS:
                answer = show_job(core, int(job[1]), float(wait[1]))
        if answer is None:
            await self._rest(scope, receive, send)
        else:
            result = await answer
            await send_json(send, 200, result.__pydantic_serializer__.to_json(result))

    async def _balancer(self, fleet_id: str, report: BalancerReport) -> BalancerOrders:
        fleet = self._core.state.fleets.get(fleet_id)
        if fleet is None:
            self._core.journal.touch()
            raise GoneError("This service has been taken down.")
        return await service_of(fleet).link.exchange(report)
