"""Answer with a stored file, or with one path of a stored archive."""

import asyncio
import contextlib
from collections.abc import Generator
from typing import Annotated

from fastapi import Query, Response
from starlette.types import Receive, Scope, Send

from warmfleet.model.errors import NotFoundError
from warmfleet.store.archive_index import END_OF_ARCHIVE, member_name
from warmfleet.store.files import FileStore, LostFileError

ArchivePath = Annotated[str, Query(max_length=4096, description="Send only this file or folder of the archive.")]
# Marks an archive that holds only the path that was asked for, and so does not have the digest of the whole.
_PART_HEADER = "x-warmfleet-part"


class Download(Response):
    """Sends blocks as a thread reads and checks them.

    Damage in the first block is an ordinary error. Damage in a later block can only cut the answer short; the caller
    then asks again, and gets the error.
    """

    def __init__(self, blocks: Generator[bytes, None, None], media_type: str, headers: dict[str, str]) -> None:
        super().__init__(headers=headers, media_type=media_type)
        self._blocks = blocks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        block = await self._next_block()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        hung_up = asyncio.ensure_future(_wait_for_disconnect(receive))
        try:
            with contextlib.suppress(LostFileError):
                while block is not None and not hung_up.done():
                    await send({"type": "http.response.body", "body": block, "more_body": True})
                    block = await self._next_block()
                self._blocks.close()
                await send({"type": "http.response.body"})
        finally:
            hung_up.cancel()

    async def _next_block(self) -> bytes | None:
        return await asyncio.to_thread(next, self._blocks, None)


async def download(files: FileStore, digest: str, path: str, media_type: str) -> Download:
    """Return the answer for a file. With a `path`, it is a tar archive of only that part, under the same names."""
    size, name = files.keep(digest), member_name(path)
    # A compressed archive has no index, so it is sent whole.
    if name and (index := await files.index(digest)):
        entries = index.select(name)
        if not entries:
            raise NotFoundError(f"There is no {name!r} among the files. They hold: {', '.join(index.names[:10])}.")
        if len(entries) < len(index.names):
            size = sum(entry.end - entry.start for entry in entries) + len(END_OF_ARCHIVE)
            headers = {"content-length": str(size), _PART_HEADER: "1"}
            return Download(files.read_entries(digest, entries), media_type, headers)
    return Download(files.read(digest), media_type, {"content-length": str(size)})


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
