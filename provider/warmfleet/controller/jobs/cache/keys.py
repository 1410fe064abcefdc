"""What must be the same for a result to be reused.

A key is made of three digests: of the work, of the environment and, in a batch, of the item. The first two cover
secrets, so they are keyed with the controller's secret key.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from warmfleet.controller.jobs.cache.contents import Contents, digest_of
from warmfleet.controller.state.definitions import Task
from warmfleet.controller.state.entities import Fleet, Job, Version
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.identity import Owner
from warmfleet.model.requests import FunctionCall, NewJob
from warmfleet.model.spec import Spec, Upload
from warmfleet.store.sealing import Sealer

# What changes no result. The fields are listed this way round so that a new field counts.
_IRRELEVANT = {
    *("name", "text", "warnings", "filled_in", "pool"),
    *("priority", "timeout", "job_recovery", "enforce_memory", "requirements_max_age"),
}
_REMEMBERED_POOLS = 1000


def entry_key(prefix: str, item: bytes = b"") -> str:
    """Return the key of a job, an item or a chunk. `prefix` is the digest of the work and that of the environment."""
    return digest_of(prefix.encode() + item).hex()


def chunk_digest(items: Iterable[bytes]) -> bytes:
    return b"chunk " + b"".join(items)


@dataclass(eq=False)
class CacheKeys:
    _sealer: Sealer
    _resolutions: Resolutions
    _pools: dict[str, str] = field(default_factory=dict, init=False)  # the digest of a pool's spec, by its template

    def of_work(self, task: Task, new: NewJob, owner: Owner | None, contents: Contents) -> str:
        """Return the digest of all that a job brings with it, apart from a batch's items. This blocks."""
        spec = task.spec
        files = {
            target: contents.of_upload(source) if isinstance(source, Upload) else source and source.model_dump()
            for target, source in (("", spec.workdir), *spec.file_mounts.items())
        }
        parts = [
            owner and [owner.deployment, owner.dag_id],
            _relevant(spec, {"workdir", "file_mounts"}),
            files,
            task.function and _call(task.function, contents),
            [new.rank, new.num_jobs] if task.batch is None else task.batch.chunk_size is None,
        ]
        return self._sealer.digest("cached work", json.dumps(parts))

    def expected_environment(self, spec: Spec, pool: Fleet | None) -> str | None:
        """Return the digest of the environment that a new job would get, or None if that is not known yet."""
        if pool is None:
            return self._environment(None, self._resolutions.choose(spec))
        version = pool.wanted_version
        return self._environment(version, version.resolution, self._resolutions.choose_for_job(spec, version.spec))

    def actual_environment(self, job: Job, resolution: str | None, pool: Fleet) -> str | None:
        """Return the digest of the environment in which a job has run. During an update, that may be the old one."""
        workers = [pool.replicas.get(node.replica_id) for node in job.history[-1].nodes]
        first = workers[0]
        if first is None or any(each is None or each.template != first.template for each in workers):
            return None
        version = pool.versions[first.version]
        if job.variant == "one_off":
            return self._environment(None, version.resolution)
        return self._environment(version, version.resolution, resolution)

    def _environment(self, version: Version | None, *resolutions: str | None) -> str | None:
        """Neither a pool's name nor a resolution's id counts, since a run's own pool has new ones each time."""
        packages = [None if each is None else self._resolutions.packages(each) for each in resolutions]
        if {} in packages:
            return None
        return self._sealer.digest("environment", json.dumps([version and self._pool(version), packages]))

    def _pool(self, version: Version) -> str:
        if version.template not in self._pools:
            if len(self._pools) >= _REMEMBERED_POOLS:
                self._pools.clear()
            self._pools[version.template] = self._sealer.digest("pool", _relevant(version.spec, set()))
        return self._pools[version.template]


def _relevant(spec: Spec, without: set[str]) -> str:
    fields = spec.without_prices().model_dump(mode="json", exclude_defaults=True, exclude=_IRRELEVANT | without)
    return json.dumps(fields, sort_keys=True)


def _call(call: FunctionCall, contents: Contents) -> list[Any]:
    """Return a call with its code by what it says, and its arguments by content. A dict's order counts."""
    arguments = call.model_dump(mode="json", include={"args", "kwargs", "encoded"})
    if call.encoded:
        contents.replace_references(arguments)
    code = [(each.name, each.fingerprint or (each.source, each.code)) for each in call.sources]
    # A fingerprint covers the modules that its code imports.
    modules = None if all(each.fingerprint for each in call.sources) else call.modules
    return [code, list(call.warm), modules and modules.model_dump(), arguments]
