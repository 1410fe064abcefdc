"""Annotate busy workers, so that Karpenter does not evict them to consolidate or replace their nodes."""

import asyncio
import logging
from collections.abc import Collection, Iterable

from warmfleet.backends.base import BackendUnreachableError
from warmfleet.backends.kubernetes.api import RefusedError
from warmfleet.backends.kubernetes.watch import PodWatch

logger = logging.getLogger(__name__)

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_OURS = "warmfleet/busy"  # tells our annotation from one that a `pod_config` has set
_IDLE_SECONDS = 60  # so that a stream of short jobs costs one request
_REFUSED_SECONDS = 300


class DisruptionGuard:
    """Keeps the annotation on each pod that has lately been busy, and on no other."""

    def __init__(self) -> None:
        self._busy_at: dict[str, float] = {}
        self._refused_at: dict[PodWatch, float] = {}

    async def update(self, watches: Iterable[PodWatch], busy: Collection[str], now: float) -> None:
        self._busy_at = {name: at for name, at in self._busy_at.items() if now - at < _IDLE_SECONDS}
        self._busy_at |= dict.fromkeys(busy, now)
        changes = []
        for watch in watches:
            if watch in self._refused_at and now - self._refused_at[watch] < _REFUSED_SECONDS:
                continue
            for name, pod in watch.pods.items():
                annotations = pod["metadata"].get("annotations", {})
                if name in self._busy_at and _DO_NOT_DISRUPT not in annotations:
                    changes.append(self._annotate(watch, name, "true", now))
                elif name not in self._busy_at and _OURS in annotations:
                    changes.append(self._annotate(watch, name, None, now))
        await asyncio.gather(*changes)

    async def _annotate(self, watch: PodWatch, name: str, value: str | None, now: float) -> None:
        patch = {"metadata": {"annotations": {_DO_NOT_DISRUPT: value, _OURS: value}}}
        try:
            await watch.api.call("PATCH", f"{watch.root}/pods/{name}", body=patch)
        except BackendUnreachableError:
            pass  # The watch reports an outage, and the next update tries again.
        except RefusedError as error:
            if error.reason != "NotFound":
                if watch not in self._refused_at:
                    logger.warning("Cannot mark busy workers, so Karpenter may evict them. %s", error)
                self._refused_at[watch] = now
