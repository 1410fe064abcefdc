"""Keep DAG bundles unpacked, so that tasks share one copy of each, and its compiled modules."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass

from warmfleet.agent.errors import AgentError
from warmfleet.agent.files.transfers import Transfers
from warmfleet.agent.threads import in_thread
from warmfleet.system.removal import remove

_KEPT_UNUSED = 8


@dataclass
class _Bundle:
    folder: str
    unpacked: asyncio.Future[None]
    users: int = 0


class BundleCache:
    """Unpacks each bundle once, and removes the bundles that have been unused for longest."""

    def __init__(self, transfers: Transfers, folder: str) -> None:
        self._transfers = transfers
        self._folder = folder
        self._bundles: dict[str, _Bundle] = {}  # by digest, the least recently used first
        self._numbers = itertools.count(1)

    @contextlib.asynccontextmanager
    async def use(self, upload: dict[str, str] | None) -> AsyncIterator[str | None]:
        """Yield the folder that holds the upload's files, or None for no upload."""
        if upload is None:
            yield None
            return
        bundle = self._bundles.pop(upload["digest"], None)
        if bundle is None or _is_broken(bundle):
            folder = os.path.join(self._folder, f"bundle-{next(self._numbers)}")
            bundle = _Bundle(folder, asyncio.ensure_future(self._unpack(upload, folder)))
        self._bundles[upload["digest"]] = bundle
        bundle.users += 1
        try:
            await asyncio.shield(bundle.unpacked)
            yield bundle.folder
        finally:
            bundle.users -= 1
            self._trim()

    async def _unpack(self, upload: dict[str, str], folder: str) -> None:
        try:
            await self._transfers.unpack(upload, folder)
        except (AgentError, OSError) as error:
            await in_thread(remove, folder)
            raise AgentError(f"Cannot unpack the DAG bundle: {error}") from None

    def _trim(self) -> None:
        unused = [digest for digest, each in self._bundles.items() if not each.users and each.unpacked.done()]
        for digest in unused[:-_KEPT_UNUSED]:
            in_thread(remove, self._bundles.pop(digest).folder)


def _is_broken(bundle: _Bundle) -> bool:
    """Return whether the bundle could not be unpacked, or a task has removed it since."""
    return bundle.unpacked.done() and (bundle.unpacked.exception() is not None or not os.path.isdir(bundle.folder))
