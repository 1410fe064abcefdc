"""The requests on every job's path, answered without the framework, which would cost more than they do."""

import re
from collections.abc import Awaitable
from dataclasses import dataclass

from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from warmfleet.controller.api.answers import to_json
from warmfleet.controller.api.gate import send_json
from warmfleet.controller.api.job_routes import JobHandlers
from warmfleet.controller.api.parsing import read_model
from warmfleet.controller.exchanges.agents import AgentExchanges
from warmfleet.controller.exchanges.balancers import BalancerExchanges
from warmfleet.model.agent_protocol import AgentReport
from warmfleet.model.balancer_protocol import BalancerReport
from warmfleet.model.limits import MAX_WAIT_SECONDS
from warmfleet.model.requests import SubmitJobs, WaitJobs

_JOB = re.compile(r"/v1/jobs/([0-9]{1,15})")
_WAIT = re.compile(rb"wait=([0-9]{1,2}(?:\.[0-9]+)?)")


@dataclass(eq=False)
class FastPath:
    _jobs: JobHandlers
    _agents: AgentExchanges
    _balancers: BalancerExchanges
    _rest: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        answer: Awaitable[BaseModel | bytes] | None = None
        if scope["method"] == "POST":
            if path == "/v1/agent/exchange":
                report = await read_model(receive, AgentReport)
                answer = self._agents.exchange(scope["warmfleet.caller"].subject, report)
            elif path == "/v1/jobs":
                answer = self._jobs.submit(await read_model(receive, SubmitJobs))
            elif path == "/v1/jobs/wait":
                answer = self._jobs.wait(await read_model(receive, WaitJobs))
            elif path == "/v1/balancer/exchange":
                traffic = await read_model(receive, BalancerReport)
                answer = self._balancers.exchange(scope["warmfleet.caller"].subject, traffic)
        elif scope["method"] == "GET" and (job := _JOB.fullmatch(path)):
            wait = _WAIT.fullmatch(scope["query_string"])
            if wait and float(wait[1]) <= MAX_WAIT_SECONDS:
                answer = self._jobs.show(int(job[1]), float(wait[1]))
        if answer is None:
            await self._rest(scope, receive, send)
        else:
            # Only the bytes are held while the answer waits for its commit. The models are several times their size.
            await send_json(send, 200, _as_body(await answer))


def _as_body(answer: BaseModel | bytes) -> bytes:
    return answer if isinstance(answer, bytes) else to_json(answer)
