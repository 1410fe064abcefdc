"""Keep a live copy of the pods that have a label, in one namespace."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from warmfleet.backends.base import BackendError, BackendUnreachableError
from warmfleet.backends.kubernetes.api import KubernetesApi, Object, RefusedError
from warmfleet.backoff import Backoff
from warmfleet.timeouts import with_timeout

logger = logging.getLogger(__name__)

LAG_SECONDS = 30  # how far the copy may fall behind the server
_SYNC_SECONDS = 20
_BACKOFF = Backoff(first=0.1, longest=5)
_HEALTHY_SECONDS = 30  # a watch that has lasted this long starts the back-off afresh
_REMEMBER_SECONDS = 3600


@dataclass(frozen=True)
class DeletedPod:
    """A pod that the watch saw disappear."""

    pod: Object  # as last seen
    at: float  # on the monotonic clock


class PodWatch:
    """Mirrors the pods in `pods`, and remembers the recently deleted ones in `deleted`.

    `on_change` gets a pod's old and new state, or two `None`s when the whole copy has been renewed.
    """

    def __init__(
        self,
        api: KubernetesApi,
        namespace: str,
        selector: str,
        on_change: Callable[[Object | None, Object | None], None],
    ) -> None:
        self.api = api
        self.root = f"/api/v1/namespaces/{namespace}"
        self.pods: dict[str, Object] = {}
        self.deleted: dict[str, DeletedPod] = {}
        self.first_listed_at: float | None = None  # on the monotonic clock; earlier deletions went unseen
        self._selectors = {"labelSelector": selector}
        self._on_change = on_change
        self._current = False
        self._error: BackendError | None = None
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._follow())

    async def require_current(self) -> None:
        """Raise unless the copy can be trusted."""
        await self.until(lambda: self._current or self._error is not None, _SYNC_SECONDS)
        if isinstance(self._error, RefusedError):
            raise RefusedError(self._error.status)
        if not self._current:
            raise BackendUnreachableError(str(self._error or "The Kubernetes API server is slow to list pods."))

    async def require_seen(self, name: str) -> None:
        """Wait until the copy has heard of a pod that was just created, and raise if that takes too long."""
        if not await self.until(lambda: name in self.pods or name in self.deleted, LAG_SECONDS):
            await self.require_current()
            raise BackendUnreachableError("The Kubernetes API server is slow to report new pods.")

    async def until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Wait at most `seconds` for a condition on the copy, and return whether it holds."""
        deadline = time.monotonic() + seconds
        while not condition() and (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(asyncio.TimeoutError):
                await with_timeout(self._changed.wait(), left)
        return condition()

    async def fetch(self) -> tuple[dict[str, Object], str]:
        """Return the pods and their version from the server itself, and leave the copy alone."""
        pods, version = await self.api.list(f"{self.root}/pods", self._selectors)
        return {pod["metadata"]["name"]: _slim(pod) for pod in pods}, version

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _follow(self) -> None:
        """List the pods and then watch them, and begin again after any failure, until closed."""
        failures = 1
        while True:
            began = time.monotonic()
            try:
                version = await self._list_afresh()
                while True:
                    version = await self._watch_from(version)
            except RefusedError as error:
                # 410 is routine: the server has forgotten our version. A 403 may come from a server still starting.
                self._mark_stale(None if error.code == 410 else error)
            except BackendError as error:
                self._mark_stale(error)
            except Exception as error:
                logger.exception("The watch on %s failed", self.root)
                self._mark_stale(BackendError(f"Cannot follow the pods in Kubernetes: {type(error).__name__}."))
            failures = 1 if time.monotonic() - began > _HEALTHY_SECONDS else failures + 1
            await asyncio.sleep(_BACKOFF.jittered(failures))

    async def _list_afresh(self) -> str:
        pods, version = await self.fetch()
        for name in self.pods.keys() - pods.keys():
            self._remember_deleted(self.pods[name])
        self.pods, self._current, self._error = pods, True, None
        self.first_listed_at = self.first_listed_at or time.monotonic()
        self._wake_waiters()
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
            self._remember_deleted(pod)
        else:
            self.pods[name] = pod
        self._wake_waiters()
        self._on_change(old, None if deleted else pod)

    def _remember_deleted(self, pod: Object) -> None:
        now = time.monotonic()
        self.deleted[pod["metadata"]["name"]] = DeletedPod(pod, now)
        while now - self.deleted[oldest := next(iter(self.deleted))].at > _REMEMBER_SECONDS:
            del self.deleted[oldest]

    def _mark_stale(self, error: BackendError | None) -> None:
        if error is not None and self._error is None:
            logger.warning("%s Trying again.", error)
        self._current, self._error = False, error
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _slim(pod: Object) -> Object:
    """Drop a pod's two largest parts, which say nothing about its state."""
    pod["metadata"].pop("managedFields", None)
    for container in pod["spec"]["containers"]:
        container.pop("command", None)
    return pod
