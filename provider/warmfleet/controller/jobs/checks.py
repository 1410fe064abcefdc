"""Everything about a submission that can be refused or fetched before any state changes."""

import asyncio
from dataclasses import dataclass

from warmfleet.controller.jobs.item_results import failures_as_items
from warmfleet.controller.jobs.items import extract_items, index_items, item_starts
from warmfleet.controller.jobs.results import results_as_items
from warmfleet.controller.jobs.values import check_item_values, check_values
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.state.definitions import Definition, Definitions, Task
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.sources import Sources
from warmfleet.model.errors import InvalidInputError, SpecError
from warmfleet.model.requests import Batch, BatchResults, NewJob, SubmitJobs
from warmfleet.model.spec import Bucket, Infra, JobOutputs, Spec, Upload
from warmfleet.model.values import argument_values
from warmfleet.store.files import FileStore

_ANYWHERE = Infra()


@dataclass(eq=False)
class Prepared:
    """A checked task, shared by the jobs of a request that run the same thing."""

    task: Task
    definition: Definition
    total_items: int = 0
    warnings: tuple[str, ...] = ()
    unusable: tuple[int, ...] = ()


@dataclass(eq=False)
class Preparer:
    _state: State
    _files: FileStore
    _sources: Sources
    _definitions: Definitions
    _backends: Backends

    async def prepare(self, request: SubmitJobs) -> list[Prepared]:
        """Check each job of the request, and resolve the files and items that it names."""
        one_off = request.pool is None and request.pool_id is None and request.reservation is None
        distinct: dict[str, Prepared] = {}
        prepared = []
        for new in request.jobs:
            _check_job(new, request, one_off)
            batch, total = (None, 0) if new.batch is None else await self._resolve_batch(new.batch, new)
            spec = await self._sources.resolve_all(new.spec)
            if new.function is not None and new.function.encoded:
                await check_values(self._state, self._files, argument_values(new.function))
            if new.function is not None and new.function.modules is not None:
                await self._sources.resolve("function.modules", new.function.modules)
            task = Task(
                spec=spec, function=new.function, batch=batch, reserve=new.reserve, workload=new.workload is not None
            )
            definition = self._definitions.define(task)
            if definition.digest not in distinct:
                warnings, unusable = await self._backends.check(spec) if one_off else (spec.warnings, ())
                distinct[definition.digest] = Prepared(task, definition, total, warnings, unusable)
            prepared.append(distinct[definition.digest])
        return prepared

    async def _resolve_batch(self, batch: Batch, new: NewJob) -> tuple[Batch, int]:
        """Return the batch with its items as one JSON Lines file in the store, and their number."""
        encoded = batch.encoded
        if isinstance(batch.items, BatchResults):
            write = failures_as_items if batch.items.failed_items else results_as_items
            digest, encoded = await write(self._state, self._files, batch.items.job_id)
        else:
            upload = await self._sources.resolve("items", batch.items)
            digest = upload.digest
            if upload.path or isinstance(batch.items, JobOutputs):
                digest = await asyncio.to_thread(extract_items, self._files, digest, upload.path)
        if encoded and new.function is None:
            raise InvalidInputError(
                "items: a command can take only plain JSON, and these items hold more, such as dates or arrays. "
                "Give the batch a `function`, or make the items plain."
            )
        index = await asyncio.to_thread(
            index_items, self._files, digest, batch.chunk_size, in_variable=new.function is None
        )
        if batch.item_versions is not None:
            await self._check_versions(batch.item_versions, index.total)
        uploads = await check_item_values(self._state, self._files, digest) if encoded else ()
        resolved = {"items": Upload(digest=digest), "encoded": encoded, "value_uploads": uploads}
        return batch.model_copy(update=resolved), index.total

    async def _check_versions(self, versions: Upload, total: int) -> None:
        await self._sources.resolve("item_versions", versions)
        count = len(await asyncio.to_thread(item_starts, self._files, versions.digest)) - 1
        if count != total:
            raise InvalidInputError(f"item_versions: there are {count:,} for {total:,} items. Give one for each item.")


def check_against_pool(prepared: Prepared, fleet: Fleet) -> tuple[str, ...]:
    """Refuse what the pool's workers cannot give a job. Return warnings for what merely has no effect."""
    spec, version = prepared.task.spec, fleet.wanted_version
    limit, lifetime = prepared.definition.timeout, version.section.max_lifetime
    if limit is not None and lifetime is not None and limit > lifetime:
        raise SpecError(
            f"timeout: the job's time limit of {limit:g} s exceeds the max_lifetime of the {fleet}, {lifetime:g} s. "
            "Lower the one or raise the other."
        )
    for field in _machine_fields(spec, version.spec):
        raise SpecError(f"{field}: a running worker cannot be given this. Put it in the spec of the {fleet} instead.")
    ignored = {
        name
        for resources in spec.resources
        for name, given in (
            ("infra", resources.infra != _ANYWHERE),
            ("use_spot", resources.use_spot),
            ("ports", resources.ports),
            ("hourly_cost", resources.hourly_cost is not None),
        )
        if given
    }.union(*(resources.hardware for resources in spec.resources))
    notes = (f"resources.{name} has no effect on a job that runs on a pool." for name in sorted(ignored))
    return (*prepared.warnings, *notes)


def _machine_fields(spec: Spec, pool: Spec) -> list[str]:
    """Return the job's fields that only a new machine could honour, and that the pool's machines do not already."""
    fields = [
        name for name in ("volumes", "config") if getattr(spec, name) and getattr(spec, name) != getattr(pool, name)
    ]
    images = [resources.image_id for resources in pool.resources]
    if any(resources.image_id not in (None, *images) for resources in spec.resources):
        fields.append("resources.image_id")
    return fields + [
        f"file_mounts.{target}"
        for target, source in spec.file_mounts.items()
        if isinstance(source, Bucket) and pool.file_mounts.get(target) != source
    ]


def _check_job(new: NewJob, request: SubmitJobs, one_off: bool) -> None:
    spec = new.spec
    if spec.kind != "job":
        raise SpecError(
            f"{spec.kind}: this spec describes a {spec.kind}, not a job. Apply it instead of submitting it."
        )
    if new.work is not None and request.owner is None:
        raise InvalidInputError("A job of a task needs an owner.")
    if new.reserve and (spec.run or new.function or new.batch or request.reservation is not None):
        raise InvalidInputError("A reservation runs nothing itself. Submit jobs that name it once it is held.")
    if new.function is not None and spec.run:
        raise SpecError("run: a job is a command or a function, not both. Remove one.")
    if new.workload and (one_off or new.reserve or new.function or new.batch or spec.run or spec.setup):
        raise InvalidInputError("A workload needs a pool, and runs nothing but itself.")
    if not (new.reserve or new.function or new.workload or spec.run or spec.setup):
        raise SpecError("run: the job has nothing to run. Add a command.")
    if one_off and (new.reserve or new.batch):
        raise InvalidInputError(f"A {'reservation' if new.reserve else 'batch'} needs a pool. Name one.")
    if new.cache and (new.reserve or new.workload or request.reservation is not None):
        raise InvalidInputError(
            "`cache` does not work with a reserved worker, where a job may rely on what the one before it has left, "
            "or with a task of the executor. Remove `cache`."
        )
    if request.reservation is not None and spec.num_nodes > 1:
        raise SpecError("num_nodes: a reservation holds one worker. Submit a job of several nodes to the pool itself.")
