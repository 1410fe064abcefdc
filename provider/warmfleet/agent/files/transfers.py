"""Fetch archives from the controller's file store and send outputs to it, through outages of any length."""

from __future__ import annotations

import asyncio
import contextlib
import io
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any, TypeVar, cast

from warmfleet.agent.config import AgentConfig
from warmfleet.agent.errors import AgentError
from warmfleet.agent.link.retries import retry_delay
from warmfleet.agent.threads import in_thread, in_thread_to_completion

# The modules that only a transfer needs are imported by the first transfer: they are a fifth of the agent's memory.
if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

T = TypeVar("T")

_BLOCK_BYTES = 256 * 1024
_SILENCE_SECONDS = 60
_CACHE_BYTES = 512 * 1024**2
_CACHE_ENTRIES = 32
_PART_HEADER = "x-warmfleet-part"


class _InterruptedError(Exception):
    """A transfer failed for a passing reason, and should be tried again."""


class Transfers:
    """Downloads and uploads archives, and keeps the recently used downloads on disk."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._folder = os.path.join(config.folder, "archives")
        self._downloads: dict[str, asyncio.Future[None]] = {}
        self._cached: dict[str, os.stat_result] = {}  # as each was when it arrived, the least recently used first
        self._readers: Counter[str] = Counter()
        os.makedirs(self._folder, exist_ok=True)

    async def unpack(self, upload: dict[str, str], dest: str) -> None:
        """Extract an upload as `dest`. Only its `path` is fetched, and callers that want the same share a download."""
        import hashlib

        from warmfleet.system import archive

        digest, inner = upload["digest"], upload.get("path", "")
        name = digest
        if inner and not (digest in self._downloads or self._mark_used(digest)):
            name += "-" + hashlib.sha256(os.fsencode(inner)).hexdigest()
        path = os.path.join(self._folder, name)
        self._readers[name] += 1
        try:
            if not self._mark_used(name):
                if name not in self._downloads:
                    download = self._downloads[name] = asyncio.ensure_future(
                        _retry_transfer(self._download, digest, inner, path)
                    )
                    download.add_done_callback(lambda _: self._downloaded(name))
                await asyncio.shield(self._downloads[name])
            await in_thread_to_completion(archive.unpack, path, dest, inner)
        except archive.ArchiveError as error:
            raise AgentError(str(error)) from None
        finally:
            self._readers -= Counter([name])
            self._trim()

    async def upload(self, folder: str) -> str:
        """Send the folder's content to the controller, and return the digest under which it is stored."""
        from warmfleet.system import archive

        try:
            return await _retry_transfer(self._upload, folder)
        except archive.ArchiveError as error:
            raise AgentError(str(error)) from None

    async def post(self, path: str, message: dict[str, Any]) -> dict[str, Any]:
        """Send a message to one of the controller's routes, and return the answer."""
        answer = io.BytesIO()
        await _retry_transfer(self._copy_answer, "POST", path, io.BytesIO(json.dumps(message).encode()), answer)
        received: dict[str, Any] = json.loads(answer.getvalue())
        return received

    async def fetch(self, path: str, file: IO[bytes]) -> None:
        """Write what one of the controller's routes serves to a file."""
        await _retry_transfer(self._copy_answer, "GET", path, None, file)

    def _copy_answer(self, method: str, path: str, body: IO[bytes] | None, answer: IO[bytes]) -> None:
        answer.seek(0)
        answer.truncate()
        with self._request(method, path, body) as response:
            while block := _read_block(response):
                answer.write(block)

    def _mark_used(self, name: str) -> bool:
        """Count the archive as the most recently used one. Return False unless it is on disk as it was downloaded."""
        arrived = self._cached.pop(name, None)
        with contextlib.suppress(FileNotFoundError):
            now = os.stat(os.path.join(self._folder, name))
            if arrived is not None and (now.st_size, now.st_mtime_ns) == (arrived.st_size, arrived.st_mtime_ns):
                self._cached[name] = arrived
        return name in self._cached

    def _downloaded(self, name: str) -> None:
        download = self._downloads.pop(name)
        if not download.cancelled() and download.exception() is None:
            with contextlib.suppress(FileNotFoundError):
                self._cached[name] = os.stat(os.path.join(self._folder, name))

    def _trim(self) -> None:
        for name in list(self._cached):
            size = sum(status.st_size for status in self._cached.values())
            full = len(self._cached) > _CACHE_ENTRIES or size > _CACHE_BYTES
            if full and name not in self._readers:
                del self._cached[name]
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(self._folder, name))

    def _download(self, digest: str, inner: str, path: str) -> None:
        from urllib.parse import quote

        partial = f"{path}.partial"
        query = f"?path={quote(inner)}" if inner else ""
        try:
            with open(partial, "w+b") as file, self._request("GET", f"/v1/files/{digest}{query}") as response:
                while block := _read_block(response):
                    file.write(block)
                # A part has no digest of its own. The controller checks it, and sends no damaged part to its end.
                if not response.getheader(_PART_HEADER) and _digest(file) != digest:
                    raise AgentError(f"The controller's copy of the archive {digest} is damaged. Apply the spec again.")
            os.rename(partial, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)

    def _upload(self, folder: str) -> str:
        """Pack, hash and send in one pass, so that the controller stores the archive while it is being made."""
        from warmfleet.agent.files.chunked_body import ChunkedBody
        from warmfleet.system import archive

        def send(data: bytes) -> None:
            with _on_the_network():
                connection.send(data)

        body, digest = ChunkedBody(send), None
        with self._connect() as connection:
            # A refusal may cut the body short, so an answer is looked for even then.
            with contextlib.suppress(_InterruptedError):
                with _on_the_network():
                    connection.putrequest("POST", f"{self._config.path}/v1/files/new")
                    for name, value in {**self._config.headers, "Transfer-Encoding": "chunked"}.items():
                        connection.putheader(name, value)
                    connection.endheaders()
                archive.pack(folder, archive.walk(folder), cast("IO[bytes]", body), copy_linked_files=True)
                digest = body.finish()
            with _on_the_network(), connection.getresponse() as response:
                _raise_for_status(response)
                stored: str = json.loads(response.read())["digest"]
        if stored != digest:
            raise _InterruptedError
        return stored

    @contextlib.contextmanager
    def _request(self, method: str, target: str, body: IO[bytes] | None = None) -> Iterator[HTTPResponse]:
        headers = dict(self._config.headers)
        if body is not None:
            headers["Content-Type"] = "application/json"
            headers["Content-Length"] = str(body.seek(0, os.SEEK_END))
            body.seek(0)
        with self._connect() as connection:
            with _on_the_network():
                # A refusal may come, and the connection close, before the whole body is sent.
                with contextlib.suppress(ConnectionError):
                    connection.request(method, self._config.path + target, body, headers)
                response = connection.getresponse()
            with response:
                with _on_the_network():
                    _raise_for_status(response)
                yield response

    @contextlib.contextmanager
    def _connect(self) -> Iterator[HTTPConnection]:
        from http.client import HTTPConnection

        config = self._config
        with contextlib.closing(HTTPConnection(config.host, config.port, timeout=_SILENCE_SECONDS)) as connection:
            with _on_the_network():
                connection.connect()
                if config.tls is not None:
                    connection.sock = config.tls.wrap_socket(connection.sock, server_hostname=config.host)
            yield connection


@contextlib.contextmanager
def _on_the_network() -> Iterator[None]:
    """Count an error in this block as a passing one, unlike an error of the worker's own disk."""
    from http.client import HTTPException

    try:
        yield
    except (OSError, HTTPException):
        raise _InterruptedError from None


def _read_block(response: HTTPResponse) -> bytes:
    with _on_the_network():
        block = response.read(_BLOCK_BYTES)
    if not block and response.length:
        raise _InterruptedError
    return block


def _raise_for_status(response: HTTPResponse) -> None:
    if response.status >= 500 or response.status in (408, 429):
        raise _InterruptedError
    if response.status >= 300:
        message = response.read(2000).decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError, TypeError):
            message = json.loads(message)["message"]
        raise AgentError(f"The controller answered {response.status}: {message}")


async def _retry_transfer(transfer: Callable[..., T], *arguments: object) -> T:
    failures = itertools.count()
    while True:
        try:
            return await in_thread(transfer, *arguments)
        except _InterruptedError:
            await asyncio.sleep(retry_delay(next(failures)))


def _digest(file: IO[bytes]) -> str:
    import hashlib

    digest = hashlib.sha256()
    file.seek(0)
    for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
        digest.update(block)
    return digest.hexdigest()
