"""The whole API as one ASGI application, and the routes about the controller itself."""

import os
from dataclasses import asdict

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware

from warmfleet import __version__
from warmfleet.controller.api.fast_lane import FastLane
from warmfleet.controller.api.file_routes import file_routes
from warmfleet.controller.api.fleet_routes import fleet_routes
from warmfleet.controller.api.gate import Gate, error_body
from warmfleet.controller.api.job_routes import job_routes
from warmfleet.controller.api.parameters import After, Wait
from warmfleet.controller.api.parsing import StrictRoute, invalid
from warmfleet.controller.core import Core
from warmfleet.controller.feed import ANYTHING
from warmfleet.model.base import API_VERSION, Frozen
from warmfleet.model.errors import UnavailableError
from warmfleet.model.identity import Owner
from warmfleet.model.requests import EndOwner, KeepAlive
from warmfleet.model.views import Changes, ControllerInfo, ErrorBody


def create_app(core: Core, embedded: bool) -> Gate:
    _build_models(Frozen)
    gate = Gate(core)
    api = FastAPI(
        title="Warmfleet",
        version=__version__,
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorBody}, 503: {"model": ErrorBody}},
        exception_handlers={RequestValidationError: _invalid_request, HTTPException: _no_such_route},
    )
    for router in (job_routes(core), fleet_routes(core), file_routes(core), _controller_routes(core, gate, embedded)):
        api.include_router(router)
    stack = api.build_middleware_stack()
    # The gate answers errors, for the fast lane too, so the framework must let them through.
    assert isinstance(stack, ServerErrorMiddleware)
    api.middleware_stack = stack.app
    gate.app = FastLane(core, api)
    return gate


def _build_models(base: type[Frozen]) -> None:
    """They are built on first use, to keep imports quick, and FastAPI warns about one that is not built yet."""
    for model in base.__subclasses__():
        model.model_rebuild()
        _build_models(model)


async def _invalid_request(_: Request, error: RequestValidationError) -> Response:
    raise invalid(error.errors())


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    message = f"{error.detail}. GET /v1/openapi.json lists the routes of Warmfleet {__version__}."
    return Response(error_body("no_such_route", message), error.status_code, error.headers, "application/json")


def _controller_routes(core: Core, gate: Gate, embedded: bool) -> APIRouter:
    router = APIRouter(route_class=StrictRoute)

    @router.get("/v1/controller")
    async def describe() -> ControllerInfo:
        return ControllerInfo(
            id=core.id,
            version=__version__,
            api_version=API_VERSION,
            pid=os.getpid(),
            url=core.addresses.url,
            embedded=embedded,
            started_at=core.started_at,
            default_backend=core.settings.default_backend,
            fleets=len(core.state.fleets),
            active_jobs=len(core.state.jobs),
            limits=asdict(core.limits),
            revision=core.feed.revision,
            requests=gate.requests,
        )

    @router.get("/v1/changes")
    async def changes(after: After = None, wait: Wait = 0) -> Changes:
        found = core.feed.since(after)
        if wait and not (found.resync or found.fleets or found.jobs or found.job_logs):
            await core.feed.wait(ANYTHING, wait)
            found = core.feed.since(after)
        return found

    @router.post("/v1/keepalive", status_code=204)
    async def keep_alive(request: KeepAlive) -> None:
        core.owners.keep_alive(request)

    @router.get("/v1/owners")
    async def owners(deployment: str | None = None) -> list[Owner]:
        return core.owners.active(deployment)

    @router.post("/v1/owners/end", status_code=204)
    async def end_owner(request: EndOwner) -> None:
        core.owners.end(request.owner, request.reason)

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(core.metrics.render(), media_type=CONTENT_TYPE_LATEST)

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        if core.journal.outage:
            # This route is open to all, and the cause may name the database's host.
            raise UnavailableError("The controller cannot write to its database.")
        return {"status": "ok"}

    return router
