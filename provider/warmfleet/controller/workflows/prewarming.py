"""Keep a pool awake for a DAG's next run, and load on its workers what the DAG's last run loaded.

The controller knows no schedule. Airflow's scheduler asks for a short lease, and renews it for as long as a run is due.
So nothing is stored, and a pool is let go of when its DAG is paused or deleted, or when Airflow is down.
"""

import asyncio
import math
from dataclasses import dataclass, field

from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import Definition, Definitions, Task
from warmfleet.controller.state.entities import Fleet, Job
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.events import JobEnded, PoolArranged
from warmfleet.controller.state.memory import State
from warmfleet.model.base import MAX_NAME_LENGTH
from warmfleet.model.errors import ConflictError
from warmfleet.model.records import Share
from warmfleet.model.requests import FunctionSource, Prewarm
from warmfleet.model.spec import JobRecovery
from warmfleet.policy.admission import Limits
from warmfleet.policy.workers import Worker
from warmfleet.store import queries

_NO_OP = FunctionSource(name="prewarm", source="def prewarm(**loaded):\n    pass\n")
# A value may expire during a long wait, and is then loaded again. But a loader that fails, or loaders that evict each
# other, must not run without a break.
_RELOAD_SECONDS = 600

_Dag = tuple[str, str]  # its deployment and its id


@dataclass(eq=False)
class _Lease:
    run_at: float
    timer: asyncio.Handle | None = None
    loads: list[Definition] = field(default_factory=list)
    loads_known: bool = False  # False until they are read, and again when the DAG has run something since
    tried_at: dict[tuple[int, Definition], float] = field(default_factory=dict)  # by worker and load


@dataclass(eq=False)
class Prewarming:
    _state: State
    _clock: Clock
    _limits: Limits
    _event_log: EventLog
    _definitions: Definitions
    _queues: Queues
    _jobs: Jobs
    _attempts: Attempts
    _leases: dict[Fleet, dict[_Dag, _Lease]] = field(default_factory=dict, init=False)

    async def renew(self, fleet: Fleet, request: Prewarm) -> None:
        """Start or extend the DAG's lease on the pool."""
        if fleet.kind != "pool" or fleet.owner is not None or fleet.one_off_job is not None:
            raise ConflictError(f"The {fleet} is not a shared pool, so it cannot be prewarmed.")
        dag = (request.deployment, request.dag_id)
        lease = self._leases.get(fleet, {}).get(dag)
        if lease is None or lease.run_at != request.run_at:
            lease = _Lease(request.run_at)
        leases = self._leases.setdefault(fleet, {})
        if (previous := leases.get(dag)) is None:
            self._event_log.record(fleet, f"Kept awake for a scheduled run of the DAG {request.dag_id!r}.")
        elif previous.timer is not None:
            previous.timer.cancel()
        leases[dag] = lease
        lease.timer = self._clock.call_at(self._clock.now() + request.seconds, self._expire, fleet, dag)
        self._queues.pool(fleet).expects_jobs = True
        self._queues.note_activity(fleet)
        if request.begun:
            # The run's own jobs load what they need, which may be newer.
            lease.loads = []
        elif not lease.loads_known:
            lease.loads_known = True
            try:
                lease.loads = await self._last_loads(fleet, dag)
            except BaseException:
                lease.loads_known = False
                raise
            self._state.wake(fleet)

    def on_job_ended(self, event: JobEnded) -> None:
        job = event.job
        if not (self._leases and job.parent_id is None and (fleet := self._state.fleets.get(job.pool_id))):
            return
        for dag, lease in self._leases.get(fleet, {}).items():
            if job.owner and dag == (job.owner.deployment, job.owner.dag_id):
                # The lease may have begun while the DAG's last run was still under way.
                lease.loads_known = False
            elif job.must_run_alone:
                # A load that took its worker down would do the same to each new one.
                lease.loads = [load for load in lease.loads if load.digest != job.digest]

    def on_pool_arranged(self, event: PoolArranged) -> None:
        """Start each load on each worker that lacks it and has room, unless a real job waits."""
        fleet = event.fleet
        if fleet not in self._leases or fleet.removing:
            return
        schedule, now = self._queues.pool(fleet).schedule, self._clock.now()
        for worker in () if schedule.queue else [*schedule.workers.idle.values(), *schedule.workers.partial.values()]:
            for (_, dag_id), lease in self._leases[fleet].items():
                for load in lease.loads:
                    tried_at = lease.tried_at.get((worker.id, load), -math.inf)
                    if load.warm_key in worker.warm or now < tried_at + _RELOAD_SECONDS:
                        continue
                    if self._queues.running < self._limits.running_jobs and (share := worker.offer(load.demand)):
                        lease.tried_at[worker.id, load] = now
                        self._start(fleet, dag_id, load, worker, share)

    async def _last_loads(self, fleet: Fleet, dag: _Dag) -> list[Definition]:
        """Return a job that only loads, for each set of loaders of the DAG's last run on this pool."""
        records = await self._state.read(queries.definitions_of_last_run, fleet.name, *dag)
        tasks = filter(None, (_only_loading(self._definitions.restore(record).task()) for record in records))
        loads = {load.warm_key: load for load in map(self._definitions.define, tasks)}
        # A worker that cannot keep them all evicts the first, so what the run needs first is loaded last.
        return list(reversed(loads.values()))

    def _start(self, fleet: Fleet, dag_id: str, load: Definition, worker: Worker, share: Share) -> None:
        """Start a job without a turn in the queue, which would send it to a worker that is warm already."""
        self._definitions.store(load, load.task())
        job = Job(
            id=self._state.new_job_id(),
            kind="function",
            digest=load.digest,
            pool_id=fleet.id,
            pool=fleet.name,
            submitted_at=self._clock.now(),
            name=f"prewarm {dag_id}"[:MAX_NAME_LENGTH],
            resources="" if load.demand.one_whole_worker else str(load.demand),
            definition=load,
            demand=load.demand,
            run_key="",
        )
        self._jobs.register(job)
        self._attempts.start(job, [(worker, share)])

    def _expire(self, fleet: Fleet, dag: _Dag) -> None:
        del self._leases[fleet][dag]
        if not self._leases[fleet]:
            del self._leases[fleet]
            self._queues.pool(fleet).expects_jobs = False
            self._state.wake(fleet)


def _only_loading(task: Task) -> Task | None:
    """Return a task that has the same `warm_key` and calls a function that does nothing, if this one has loaders."""
    call = task.function
    if call is None or not call.warm:
        return None
    no_op = call.model_copy(update={"function": _NO_OP, "args": (), "kwargs": {}})
    spec = task.spec.model_copy(update={"num_nodes": 1, "job_recovery": JobRecovery(strategy="none")})
    return task.model_copy(update={"spec": spec, "function": no_op, "batch": None})
