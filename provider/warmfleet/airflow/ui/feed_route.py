"""Serves the controllers' change feeds as one long poll, which holds no thread of the API server.

The answer tells only that something has changed. The page then reads again, under the user's permissions.
"""

import asyncio
import contextlib
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from warmfleet.airflow.ui.connections import ConnectionsDep, UserConnection
from warmfleet.client import AsyncClient
from warmfleet.client.http import calls
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.views import Changes

router = APIRouter()

_LONGEST_WAIT_SECONDS = 25
# The pause between two reads of a feed that is busy with what this view does not show.
_PAUSE_SECONDS = 0.5


class _FeedClient(AsyncClient):
    async def changes(self, after: int | None, wait: float) -> Changes:
        return await self._send(calls.changes(after, wait))


@router.get("/changes")
async def changes(
    connections: ConnectionsDep,
    after: str = "",
    wait: Annotated[float, Query(ge=0, le=_LONGEST_WAIT_SECONDS)] = _LONGEST_WAIT_SECONDS,
    job: int | None = None,
) -> dict[str, Any]:
    """Answer once a fleet or a job has changed since the cursor `after`; with `job`, once that job or its log has."""
    revisions = {conn_id: int(text) for conn_id, text in parse_qsl(after) if text.isdecimal() and len(text) < 17}

    async def follow(connection: UserConnection) -> None:
        with contextlib.suppress(WarmfleetError):
            async with _FeedClient(**await run_in_threadpool(connection.hook.options)) as client:
                while True:
                    found = await client.changes(revisions.get(connection.conn_id), _LONGEST_WAIT_SECONDS)
                    revisions[connection.conn_id] = found.revision
                    if found.resync or _matters(found, job):
                        return
                    await asyncio.sleep(_PAUSE_SECONDS)
        # The controller failed. Without a revision, its first answer in a later poll counts as a change.
        revisions.pop(connection.conn_id, None)
        await asyncio.Future()

    followers = [asyncio.create_task(follow(connection)) for connection in connections]
    try:
        ended, _ = await asyncio.wait(followers, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
        if ended:
            # The other controllers may have news too, which would otherwise cost the page a round each.
            await asyncio.wait(followers, timeout=0.05)
    finally:
        for follower in followers:
            follower.cancel()
        await asyncio.wait(followers)
    for follower in ended:
        follower.result()
    return {"changed": bool(ended), "cursor": urlencode(revisions)}


def _matters(found: Changes, job: int | None) -> bool:
    return bool(found.fleets or found.jobs) if job is None else job in found.jobs or job in found.job_logs
