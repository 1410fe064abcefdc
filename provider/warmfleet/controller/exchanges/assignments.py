"""What an agent is told to run: its replica's plan, and each node of an attempt."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from warmfleet.controller.jobs.cache.lookup import POSITION_VARIABLES
from warmfleet.controller.jobs.items import ItemReader, read_items
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.state.definitions import Definitions, Task
from warmfleet.controller.state.entities import Allocation, Job, Replica
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.agent_protocol import Assignment, JobPart, ReplicaPlan, ServicePlan
from warmfleet.model.records import Share
from warmfleet.model.spec import Spec, Upload
from warmfleet.model.values import stored_values
from warmfleet.policy.demand import need_of
from warmfleet.settings import Settings
from warmfleet.store.files import FileStore


@dataclass(eq=False)
class Assignments:
    _controller_id: str
    _settings: Settings
    _files: FileStore
    _backends: Backends
    _resolutions: Resolutions
    _definitions: Definitions

    async def plan_for(self, replica: Replica) -> ReplicaPlan:
        """Return what the replica does once: its setup and, for a service, its server."""
        spec, service = replica.spec, replica.spec.service
        accelerator = replica.accelerator
        envs = {
            **_both_spellings(NODE_RANK=0, NUM_NODES=1, NODE_IPS=replica.host or "127.0.0.1"),
            "WARMFLEET_REPLICA_ID": str(replica.id),
            "SKYPILOT_SERVE_REPLICA_ID": str(replica.id),
            "SKYPILOT_NUM_GPUS_PER_NODE": str(math.ceil(accelerator.count) if accelerator else 0),
            "SKYPILOT_TASK_ID": replica.name,
        }
        return ReplicaPlan(
            **_preparation(spec),
            resolution=replica.fleet.versions[replica.version].resolution,
            run=spec.run if service else None,
            envs=spec.envs | envs,
            secrets=spec.secrets,
            service=ServicePlan(port=service.port, probe=service.readiness_probe) if service else None,
            stop_grace_seconds=self._settings.stop_grace_seconds,
            shared_machine=(await self._backends.get(replica.backend)).shared_machine,
        )

    def assignment_for(self, allocation: Allocation, task: Task | None = None) -> Assignment:
        """Return the order to start one node of an attempt. Pass the job's task if it has been parsed already."""
        job, replica, share = allocation.job, allocation.replica, allocation.node.share
        task = task or job.definition.task()
        fleet, own = replica.fleet, self._part_for(allocation, task, ItemReader(self._files))
        peers = (fleet.replicas.get(node.replica_id) for node in allocation.attempt.nodes)
        # An agent that cannot list its devices, such as a TPU's, has them numbered from 0.
        gpus = tuple(replica.gpus[index] if index < len(replica.gpus) else str(index) for index in share.devices)
        envs = _both_spellings(
            NODE_RANK=allocation.rank,
            NUM_NODES=len(allocation.attempt.nodes),
            NODE_IPS="\n".join((peer and peer.host) or "" for peer in peers),
        )
        envs["WARMFLEET_ATTEMPT"] = str(len(job.history))
        envs["SKYPILOT_NUM_GPUS_PER_NODE"] = str(
            math.ceil(allocation.worker.shape.devices) if share.whole else len(gpus)
        )
        # Like a job that states no resources, a workload that states none may use all of its worker's GPUs.
        sees_all_gpus = share.whole or not (share.cpus or share.memory_gib or share.devices)
        return Assignment(
            # A one-off job's requirements, setup and files are those of its worker, which has them already.
            **({} if job.variant == "one_off" else _preparation(task.spec)),
            resolution=own.resolution,
            key=allocation.key,
            kind="workload" if task.workload else "command" if task.function is None else "function",
            workload=self._definitions.unseal_workload(job.sealed_workload) if job.sealed_workload else None,
            run=task.spec.run,
            envs=task.spec.envs | envs | own.envs,
            secrets=task.spec.secrets,
            function=task.function,
            warm_key=job.warm_key,
            item=own.item,
            item_encoded=task.batch is not None and task.batch.encoded,
            gpus=None if sees_all_gpus else gpus,
            timeout=job.definition.timeout,
            load_timeout=job.definition.load_timeout,
            memory_limit_mib=_memory_limit_mib(task.spec, share),
        )

    def parts_for(self, allocations: Sequence[Allocation], task: Task) -> Iterator[JobPart]:
        """Yield what differs between the assignments of jobs that have one definition and one batch."""
        reader = ItemReader(self._files, max((each.job.span or (0, 0))[1] for each in allocations))
        return (self._part_for(allocation, task, reader) for allocation in allocations)

    def _part_for(self, allocation: Allocation, task: Task, reader: ItemReader) -> JobPart:
        job, pool = allocation.job, allocation.replica.spec
        rank, count = str(job.rank), str(job.num_jobs)
        envs = {
            "WARMFLEET_JOB_RANK": rank,
            "SKYPILOT_JOB_RANK": rank,
            "WARMFLEET_NUM_JOBS": count,
            "SKYPILOT_NUM_JOBS": count,
            "WARMFLEET_JOB_ID": str(job.id),
            "SKYPILOT_TASK_ID": f"warmfleet-{self._controller_id}-{job.id}",
        }
        item = None
        if job.span is not None and job.holder is not None and (batch := job.holder.batch) is not None:
            items = reader.read(batch.items, job.span, job.span_checksum)
            item = (items if batch.chunk_size else items[0],)
            envs["WARMFLEET_ITEM_INDEX"] = str(batch.items_in(job).start)
            if batch.manifest and not batch.positional:
                # Its result may be reused at any other position.
                envs = {name: value for name, value in envs.items() if not name.endswith(POSITION_VARIABLES)}
            if task.function is None:
                compact = json.dumps(item[0], ensure_ascii=False, separators=(",", ":"))
                envs["WARMFLEET_ITEM"] = item[0] if isinstance(item[0], str) else compact
        return JobPart(
            key=allocation.key,
            envs=envs,
            resolution=None if job.variant == "one_off" else self._resolutions.of_job(job, task.spec, pool),
            item=item if task.function else None,
        )

    def files_of_item(self, job: Job) -> set[str]:
        """Return the digests of the stored values in the item, or the chunk of items, that a job runs."""
        batch, record = job.definition.batch, job.holder.batch if job.holder else None
        if batch is None or not batch.encoded or record is None or job.span is None:
            return set()
        items = read_items(self._files, record.items, job.span, job.span_checksum)
        return {each.digest for each in stored_values(items)}


def _preparation(spec: Spec) -> dict[str, Any]:
    mounts = {target: source for target, source in spec.file_mounts.items() if isinstance(source, Upload)}
    return {"setup": spec.setup, "workdir": spec.workdir, "file_mounts": mounts}


def _memory_limit_mib(spec: Spec, share: Share) -> float | None:
    if not spec.enforce_memory:
        return None
    # The share tells which alternative the job got, unless it is a whole worker.
    return 1024 * (share.memory_gib or max(need_of(resources).memory_gib for resources in spec.resources))


def _both_spellings(**values: int | str) -> dict[str, str]:
    return {f"{prefix}_{name}": str(value) for name, value in values.items() for prefix in ("WARMFLEET", "SKYPILOT")}
