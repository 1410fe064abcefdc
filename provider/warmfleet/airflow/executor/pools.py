"""Makes the pool of each queue: from its spec in `[warmfleet] executor_pools`, or else the default pool."""

import logging
from pathlib import Path

from airflow.sdk import conf

from warmfleet.airflow import compat, config
from warmfleet.client import Client
from warmfleet.model.errors import ConflictError, InvalidInputError, NotFoundError
from warmfleet.model.spec import MAX_TASKS_PER_WORKER

# Like the local executor's, its tasks are limited by [core] parallelism, and see the GPUs that the scheduler sees.
_DEFAULT_POOL = {
    "resources": {"infra": "local"},
    "envs": {"WARMFLEET_SCHEDULER_GPUS": "1"},
    "pool": {"workers": 1, "tasks_per_worker": MAX_TASKS_PER_WORKER, "idle_timeout": "30m"},
}

logger = logging.getLogger(__name__)


def default_queue() -> str:
    return str(conf.get("operators", "default_queue"))


def spec_files() -> dict[str, Path]:
    """Return the spec of each queue that has one."""
    paths = sorted(folder.glob("[!.]*")) if (folder := _specs_folder()) else []
    return {path.stem: path for path in paths if path.suffix in (".yaml", ".yml") and path.is_file()}


class QueuePools:
    """Applies the queues' specs to one controller."""

    def __init__(self, client: Client, runs_locally: bool) -> None:
        self._client = client
        self._runs_locally = runs_locally
        self._applied: dict[str, bytes] = {}  # the text of each queue's spec when it was last applied, or refused
        self._refusals: dict[str, str] = {}
        self._may_have_failed: set[str] = set()

    def apply_changed(self) -> None:
        """Apply the specs that are new or have changed. A bad spec leaves its pool as it was."""
        for queue, path in spec_files().items():
            if self._applied.get(queue) != (text := _content_of(path)):
                self._apply(queue, path)
                self._applied[queue] = text

    def note_failure(self, queue: str) -> None:
        """Note that a job has ended without a worker, so that the queue's pool may have failed."""
        self._may_have_failed.add(queue)

    def revive(self, queue: str) -> None:
        """Apply the queue's spec again if its pool may have failed, which gives a failed pool a fresh start."""
        if queue not in self._may_have_failed:
            return
        if path := spec_files().get(queue):
            self._apply(queue, path)
        elif self._has_default_pool(queue):
            self._client.apply_pool(queue, _DEFAULT_POOL, if_exists="reuse")
        self._may_have_failed.discard(queue)

    def create(self, queue: str) -> None:
        """Make the missing pool of a queue, or raise an error that says how to."""
        if path := spec_files().get(queue):
            self._apply(queue, path)
            if queue in self._refusals:
                raise InvalidInputError(self._refusals[queue])
        elif queue == default_queue() and self._runs_locally:
            self._client.apply_pool(queue, _DEFAULT_POOL, if_exists="reuse")
        else:
            folder = _specs_folder() or "a folder that [warmfleet] executor_pools names"
            raise NotFoundError(
                f"The queue {queue!r} has no pool. Put a pool's spec named {queue}.yaml in {folder}, "
                f"or run `warmfleet pool apply SPEC --pool {queue}`."
            )

    def _has_default_pool(self, queue: str) -> bool:
        """Return whether the queue's pool is the one that `create` makes, rather than a user's pool of that name."""
        try:
            newest = max(self._client.versions(queue), key=lambda version: version.number)
        except NotFoundError:
            return False
        return newest.spec.get("envs") == _DEFAULT_POOL["envs"]

    def _apply(self, queue: str, path: Path) -> None:
        self._refusals.pop(queue, None)
        try:
            if (applied := self._client.apply_pool(queue, path)).changed:
                logger.info("Applied %s as version %d of the pool %r", path, applied.version, queue)
        except (InvalidInputError, ConflictError) as error:
            self._refusals[queue] = f"The spec of the queue {queue!r} cannot be applied. {error}"
            logger.error("%s", self._refusals[queue])


def _specs_folder() -> Path | None:
    folder = config.text("executor_pools")
    return Path(compat.AIRFLOW_HOME, Path(folder).expanduser()) if folder else None


def _content_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # applying it will name the problem
