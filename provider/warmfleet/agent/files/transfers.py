"""Fetch archives from the controller's file store and send outputs to it, through outages of any length."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.errors import AgentError
from warmfleet.agent.link.retries import retry_delay
from warmfleet.agent.threads import in_thread, in_thread_to_completion

# The modules that only a transfer needs are imported by the first transfer: they are a fifth of the agent's memory.
if TYPE_CHECKING:
    from http.client import HTTPResponse

_BLOCK_BYTES = 256 * 1024
_SILENCE_SECONDS = 60
_CACHE_BYTES = 512 * 1024**2
_CACHE_ENTRIES = 32


class _InterruptedError(Exception):
    """A transfer failed for a passing reason, and should be tried again."""


class Transfers:
    """Downloads and uploads archives, and keeps the recently used downloads on disk."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._folder = os.path.join(config.folder, "archives")
        self._downloads: dict[str, asyncio.Future[None]] = {}
        self._cached: dict[str, int] = {}  # sizes, the least recently used first
        self._readers: Counter[str] = Counter()
        os.makedirs(self._folder, exist_ok=True)

    async def unpack(self, upload: dict[str, str], dest: str) -> None:
        """Extract an upload as `dest`. Callers that want the same archive share one download."""
        from warmfleet.system import archive

        digest = upload["digest"]
        path = os.path.join(self._folder, digest)
        self._readers[digest] += 1
        try:
            if not self._mark_used(digest):
                if digest not in self._downloads:
                    download = self._downloads[digest] = asyncio.ensure_future(
                        _retry_transfer(self._download, digest, path)
                    )
                    download.add_done_callback(lambda _: self._downloaded(digest))
                await asyncio.shield(self._downloads[digest])
            await in_thread_to_completion(archive.unpack, path, dest, upload.get("path", ""))
        except archive.ArchiveError as error:
            raise AgentError(str(error)) from None
        finally:
            self._readers -= Counter([digest])
            self._trim()

    async def upload(self, folder: str) -> str:
        """Send the folder's content to the controller, and return the digest under which it is stored."""
        import tempfile

        from warmfleet.system import archive

        with tempfile.TemporaryFile(dir=self._folder) as file:
            try:
                await in_thread_to_completion(
                    lambda: archive.pack(folder, archive.walk(folder), file, copy_linked_files=True)
                )
            except archive.ArchiveError as error:
                raise AgentError(str(error)) from None
            digest = await in_thread_to_completion(_digest, file)
            await _retry_transfer(self._upload, digest, file)
        return digest

    def _mark_used(self, digest: str) -> bool:
        """Count the archive as the most recently used one. Return False if it is not on disk."""
        self._cached.pop(digest, None)
        with contextlib.suppress(FileNotFoundError):
            self._cached[digest] = os.path.getsize(os.path.join(self._folder, digest))
        return digest in self._cached

    def _downloaded(self, digest: str) -> None:
        del self._downloads[digest]
        self._mark_used(digest)

    def _trim(self) -> None:
        for digest in list(self._cached):
            full = len(self._cached) > _CACHE_ENTRIES or sum(self._cached.values()) > _CACHE_BYTES
            if full and digest not in self._readers:
                del self._cached[digest]
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(self._folder, digest))

    def _download(self, digest: str, path: str) -> None:
        partial = f"{path}.partial"
        try:
            with open(partial, "w+b") as file:
                for block in self._request("GET", digest):
                    file.write(block)
                if _digest(file) != digest:
                    raise AgentError(f"The controller's copy of the archive {digest} is damaged. Apply the spec again.")
            os.rename(partial, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)

    def _upload(self, digest: str, file: IO[bytes]) -> None:
        for _ in self._request("PUT", digest, file):
            pass

    def _request(self, method: str, digest: str, body: IO[bytes] | None = None) -> Iterator[bytes]:
        from http.client import HTTPConnection, HTTPException

        config = self._config
        connection = HTTPConnection(config.host, config.port, timeout=_SILENCE_SECONDS, blocksize=_BLOCK_BYTES)
        headers = dict(config.headers)
        if body is not None:
            headers["Content-Length"] = str(body.seek(0, os.SEEK_END))
            body.seek(0)
        try:
            connection.connect()
            if config.tls is not None:
                connection.sock = config.tls.wrap_socket(connection.sock, server_hostname=config.host)
            # A refusal may come, and the connection close, before the whole body is sent.
            with contextlib.suppress(ConnectionError):
                connection.request(method, f"{config.path}/v1/files/{digest}", body, headers)
            with connection.getresponse() as response:
                _raise_for_status(response)
                yield from iter(lambda: response.read(_BLOCK_BYTES), b"")
                if response.length:
                    raise _InterruptedError
        except (OSError, HTTPException):
            raise _InterruptedError from None
        finally:
            connection.close()


def _raise_for_status(response: HTTPResponse) -> None:
    if response.status >= 500 or response.status in (408, 429):
        raise _InterruptedError
    if response.status >= 300:
        message = response.read(2000).decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError, TypeError):
            message = json.loads(message)["message"]
        raise AgentError(f"The controller answered {response.status}: {message}")


async def _retry_transfer(transfer: Callable[..., None], *arguments: object) -> None:
    for failures in itertools.count():
        try:
            await in_thread(transfer, *arguments)
            return
        except _InterruptedError:
            await asyncio.sleep(retry_delay(failures))


def _digest(file: IO[bytes]) -> str:
    import hashlib

    digest = hashlib.sha256()
    file.seek(0)
    for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
        digest.update(block)
    return digest.hexdigest()
