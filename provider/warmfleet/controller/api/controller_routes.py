"""The routes about the controller itself, and about the DAG runs that use it."""

import os
from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from warmfleet.controller.api.gate import Gate
from warmfleet.controller.api.parameters import After, Wait
from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.feed import ANYTHING
from warmfleet.controller.state.memory import State
from warmfleet.controller.workflows.monitoring import Monitoring
from warmfleet.controller.workflows.owners import Owners
from warmfleet.model.base import API_VERSION
from warmfleet.model.errors import UnavailableError
from warmfleet.model.identity import Owner
from warmfleet.model.requests import EndOwner, KeepAlive
from warmfleet.model.views import Changes, ControllerInfo
from warmfleet.policy.admission import Limits
from warmfleet.settings import Settings
from warmfleet.version import __version__


def controller_routes(
    state: State,
    clock: Clock,
    settings: Settings,
    limits: Limits,
    runs: Owners,
    monitoring: Monitoring,
    gate: Gate,
    *,
    url: str,
    embedded: bool,
) -> APIRouter:
    router = APIRouter(route_class=StrictRoute)

    @router.get("/v1/controller")
    async def describe(request: Request) -> ControllerInfo:
        return ControllerInfo(
            id=state.identity.id,
            version=__version__,
            api_version=API_VERSION,
            pid=os.getpid(),
            url=url,
            embedded=embedded,
            started_at=clock.started_at,
            default_backend=settings.default_backend,
            fleets=len(state.fleets),
            active_jobs=len(state.jobs),
            limits=asdict(limits),
            revision=state.feed.revision,
            requests=gate.requests,
            read_only=request.scope["warmfleet.caller"].role == "reader",
        )

    @router.get("/v1/changes")
    async def changes(after: After = None, wait: Wait = 0) -> Changes:
        found = state.feed.since(after)
        if wait and not (found.resync or found.fleets or found.jobs or found.job_logs):
            await state.feed.wait(ANYTHING, wait)
            found = state.feed.since(after)
        return found

    @router.post("/v1/keepalive", status_code=204)
    async def keep_alive(request: KeepAlive) -> None:
        runs.keep_alive(request)

    @router.get("/v1/owners")
    async def owners(deployment: str | None = None) -> list[Owner]:
        return runs.active(deployment)

    @router.post("/v1/owners/end", status_code=204)
    async def end_owner(request: EndOwner) -> None:
        runs.end(request.owner, request.reason)

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(monitoring.render(), media_type=CONTENT_TYPE_LATEST)

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        if state.journal.outage:
            # This route is open to all, and the cause may name the database's host.
            raise UnavailableError("The controller cannot write to its database.")
        return {"status": "ok"}

    return router
