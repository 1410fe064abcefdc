"""The routes that concern `requirements`: their locks, and the uv that builds them."""

import platform

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse
from uv import find_uv_bin

from warmfleet.controller.api.credentials import Caller
from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.agent_protocol import LockAnswer, LockQuestion
from warmfleet.model.errors import NotFoundError
from warmfleet.model.views import Refreshed


def requirement_routes(state: State, resolutions: Resolutions) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=StrictRoute)

    @router.post("/requirements/refresh")
    async def refresh() -> Refreshed:
        return Refreshed(count=resolutions.withdraw_all())

    @router.post("/agent/lock", include_in_schema=False)
    async def lock(request: Request, question: LockQuestion) -> LockAnswer:
        caller: Caller = request.scope["warmfleet.caller"]
        return resolutions.answer(state.replicas.get(caller.subject), question)

    @router.get("/agent/uv", response_class=FileResponse, include_in_schema=False)
    async def uv(machine: str) -> FileResponse:
        if machine != platform.machine():
            raise NotFoundError(f"The controller has uv only for {platform.machine()}.")
        return FileResponse(find_uv_bin(), media_type="application/octet-stream")

    return router
