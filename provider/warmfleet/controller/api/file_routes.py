"""The routes that move files: the store, and the agent itself."""

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from starlette.requests import ClientDisconnect

from warmfleet.agent_bundle import build
from warmfleet.controller.api.credentials import Caller
from warmfleet.controller.api.downloads import ArchivePath, download
from warmfleet.controller.exchanges.agents import AgentExchanges
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ConflictError, ForbiddenError, InvalidInputError
from warmfleet.model.limits import MIB
from warmfleet.model.spec import Upload
from warmfleet.store.files import FileStore, IncomingFile
from warmfleet.store.patience import Patience

Digest = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]


def file_routes(state: State, files: FileStore, agents: AgentExchanges) -> APIRouter:
    router = APIRouter(prefix="/v1")
    bundle = functools.cache(build)
    patience = Patience()

    def authorize(request: Request, digest: str) -> None:
        caller: Caller = request.scope["warmfleet.caller"]
        # A workdir may hold what its author would not show to a viewer.
        if caller.role == "reader" or (caller.role == "agent" and not agents.may_fetch(caller.subject, digest)):
            raise ForbiddenError("This token does not open that file.")

    @router.get("/agent.pyz", response_class=Response)
    async def agent() -> Response:
        return Response(bundle(), media_type="application/zip")

    @router.head("/files/{digest}", response_class=Response)
    async def has_file(request: Request, digest: Digest) -> Response:
        authorize(request, digest)
        await files.verify(digest)
        return Response()

    @router.get("/files/{digest}", response_class=Response)
    async def get_file(request: Request, digest: Digest, path: ArchivePath = "") -> Response:
        authorize(request, digest)
        return await download(files, digest, path, "application/octet-stream")

    async def receive(request: Request, digest: str | None) -> str:
        caller: Caller = request.scope["warmfleet.caller"]
        if caller.role == "agent" and caller.subject not in state.replicas:
            raise ForbiddenError("This replica is gone, and its token with it.")
        try:
            with files.begin() as incoming:
                await _copy(request.stream(), incoming)
                return await asyncio.to_thread(incoming.finish, digest)
        except ClientDisconnect:
            raise InvalidInputError("The upload was cut short.") from None
        except OSError as error:
            if patience.allows_retry(error, digest or caller.subject):
                raise
            # Not a 5xx, which an agent would repeat for ever while its job holds the worker.
            raise ConflictError(
                f"The controller cannot store the file: {error.strerror}. Check `files` in its state folder."
            ) from None

    @router.put("/files/{digest}", status_code=204)
    async def upload(request: Request, digest: Digest) -> None:
        await receive(request, digest)

    @router.post("/files/new")
    async def upload_new(request: Request) -> Upload:
        """Store a file whose digest the sender learns only while sending it."""
        return Upload(digest=await receive(request, None))

    return router


async def _copy(pieces: AsyncIterator[bytes], incoming: IncomingFile) -> None:
    """Write a body to a file. A thread hashes and writes each part while the next one arrives."""
    loop, writing = asyncio.get_running_loop(), None

    def write(group: list[bytes]) -> None:
        for piece in group:
            incoming.write(piece)

    try:
        async for group in _in_groups(pieces):
            if writing is not None:
                await writing
            writing = loop.run_in_executor(None, write, group)
    finally:
        if writing is not None:
            await writing


async def _in_groups(pieces: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """Group the pieces of a body, since handing a small piece to a thread costs more than storing it."""
    group, size = [], 0
    async for piece in pieces:
        group.append(piece)
        size += len(piece)
        if size >= MIB:
            yield group
            group, size = [], 0
    yield group
