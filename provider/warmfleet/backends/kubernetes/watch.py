"""A live copy of this controller's pods in one namespace."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from warmfleet.backends.base import BackendError, BackendUnreachableError
from warmfleet.backends.kubernetes.api import Api, Object, RefusedError
from warmfleet.backends.kubernetes.manifests import CONTROLLER_LABEL

logger = logging.getLogger(__name__)

_SYNC_SECONDS = 20
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5
_REMEMBER_SECONDS = 3600


@dataclass(frozen=True)
class Deleted:
    pod: Object  # as last seen
    at: float  # on the monotonic clock


class PodWatch:
    """`on_change` gets a pod's old and new state, or two `None`s when the whole copy has been renewed."""

    def __init__(
        self, api: Api, namespace: str, controller_id: str, on_change: Callable[[Object | None, Object | None], None]
    ) -> None:
        self.api = api
        self.root = f"/api/v1/namespaces/{namespace}"
        self.pods: dict[str, Object] = {}
        self.deleted: dict[str, Deleted] = {}
        self.first_listed_at: float | None = None  # on the monotonic clock; earlier deletions went unseen
        self._selectors = {"labelSelector": f"{CONTROLLER_LABEL}={controller_id}"}
        self._on_change = on_change
        self._current = False
        self._error: BackendError | None = None
        self._news = asyncio.Event()
        self._task = asyncio.create_task(self._follow())

    async def require_current(self) -> None:
        """Raise unless the copy can be trusted."""
        await self.until(lambda: self._current or self._error is not None, _SYNC_SECONDS)
        if isinstance(self._error, RefusedError):
            raise RefusedError(self._error.status)
        if not self._current:
            raise BackendUnreachableError(str(self._error or "The Kubernetes API server is slow to list pods."))

    async def until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._news.wait(), left)
        return condition()

    async def fetch(self) -> tuple[dict[str, Object], str]:
        """Ask the server itself, and leave the copy alone."""
        pods, version = await self.api.list(f"{self.root}/pods", self._selectors)
        return {pod["metadata"]["name"]: _slim(pod) for pod in pods}, version

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _follow(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                version = await self._renew()
                while True:
                    version = await self._watch_from(version)
            except RefusedError as error:
                # 410 is routine: the server has forgotten our version. A 403 may come from one that is still starting.
                self._lose(None if error.code == 410 else error)
            except BackendError as error:
                self._lose(error)
            except Exception as error:
                logger.exception("The watch on %s failed", self.root)
                self._lose(BackendError(f"Cannot follow the pods in Kubernetes: {type(error).__name__}."))
            pause = _FIRST_PAUSE if time.monotonic() - began > 30 else min(pause * 2, _LONGEST_PAUSE)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _renew(self) -> str:
        pods, version = await self.fetch()
        for name in self.pods.keys() - pods.keys():
            self._remember(self.pods[name])
        self.pods, self._current, self._error = pods, True, None
        self.first_listed_at = self.first_listed_at or time.monotonic()
        self._announce()
        self._on_change(None, None)
        return version

    async def _watch_from(self, version: str) -> str:
        began = time.monotonic()
        async for kind, pod in self.api.watch(f"{self.root}/pods", self._selectors, version):
            version = pod["metadata"]["resourceVersion"]
            if kind != "BOOKMARK":
                self._apply(_slim(pod), deleted=kind == "DELETED")
        # A server that is shutting down ends every watch at once.
        await asyncio.sleep(max(0, began + 1 - time.monotonic()))
        return version

    def _apply(self, pod: Object, deleted: bool) -> None:
        name = pod["metadata"]["name"]
        old = self.pods.pop(name, None)
        if deleted:
            self._remember(pod)
        else:
            self.pods[name] = pod
        self._announce()
        self._on_change(old, None if deleted else pod)

    def _remember(self, pod: Object) -> None:
        now = time.monotonic()
        self.deleted[pod["metadata"]["name"]] = Deleted(pod, now)
        while now - self.deleted[oldest := next(iter(self.deleted))].at > _REMEMBER_SECONDS:
            del self.deleted[oldest]

    def _lose(self, error: BackendError | None) -> None:
        if error is not None and self._error is None:
            logger.warning("%s Trying again.", error)
        self._current, self._error = False, error
        self._announce()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


def _slim(pod: Object) -> Object:
    """Without its two largest parts, which say nothing about its state."""
    pod["metadata"].pop("managedFields", None)
    for container in pod["spec"]["containers"]:
        container.pop("command", None)
    return pod
