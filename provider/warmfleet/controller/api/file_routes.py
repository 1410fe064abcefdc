"""The routes that move files: the store, and the agent itself."""

import asyncio
import functools
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import FileResponse
from starlette.requests import ClientDisconnect

from warmfleet.agent_bundle import build
from warmfleet.controller.api.credentials import Caller
from warmfleet.controller.exchanges.agents import AgentExchanges
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ForbiddenError, InvalidInputError, NotFoundError
from warmfleet.store.files import FileStore

Digest = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]


def file_routes(state: State, files: FileStore, agents: AgentExchanges) -> APIRouter:
    router = APIRouter(prefix="/v1")
    bundle = functools.cache(build)

    def find(request: Request, digest: str) -> None:
        caller: Caller = request.scope["warmfleet.caller"]
        # A workdir may hold what its author would not show to a viewer.
        if caller.role == "reader" or (caller.role == "agent" and not agents.may_fetch(caller.subject, digest)):
            raise ForbiddenError("This token does not open that file.")
        if not files.keep(digest):
            raise NotFoundError(f"The controller has no file {digest}.")

    @router.get("/agent.pyz", response_class=Response)
    async def agent() -> Response:
        return Response(bundle(), media_type="application/zip")

    @router.head("/files/{digest}", response_class=Response)
    async def has_file(request: Request, digest: Digest) -> Response:
        find(request, digest)
        return Response()

    @router.get("/files/{digest}", response_class=FileResponse)
    async def download(request: Request, digest: Digest) -> FileResponse:
        find(request, digest)
        return FileResponse(files.path(digest), media_type="application/octet-stream")

    @router.put("/files/{digest}", status_code=204)
    async def upload(request: Request, digest: Digest) -> None:
        caller: Caller = request.scope["warmfleet.caller"]
        if caller.role == "agent" and caller.subject not in state.replicas:
            raise ForbiddenError("This replica is gone, and its token with it.")
        with files.begin() as incoming:
            try:
                async for block in request.stream():
                    await asyncio.to_thread(incoming.write, block)
            except ClientDisconnect:
                raise InvalidInputError("The upload was cut short.") from None
            await asyncio.to_thread(incoming.finish, digest)

    return router
