"""Which jobs each pool has, which of them wait, and which workers could take one."""

from collections import Counter
from dataclasses import dataclass, field

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Job, Lane
from warmfleet.controller.state.events import EventBus, FleetRemoved, JobMayStart
from warmfleet.controller.state.memory import State
from warmfleet.policy.autoscaling import PoolLoad
from warmfleet.policy.demand import Demand
from warmfleet.policy.queue import JobQueue
from warmfleet.policy.workers import OpenWorkers, Worker

# Jobs come and go far faster than a pool's size needs another look.
_RESIZE_DELAY_SECONDS = 0.05


@dataclass(slots=True, eq=False)
class Schedule:
    """A queue and the workers that serve it: those of a pool, or the one worker of a reservation."""

    queue: JobQueue = field(default_factory=JobQueue)
    workers: OpenWorkers = field(default_factory=OpenWorkers)
    demands: Counter[Demand] = field(default_factory=Counter)
    reserved: Worker | None = None
    lanes: dict[Lane, None] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Backlog:
    """The items of a batch that have no job yet."""

    job: Job
    done_before: set[int] = field(default_factory=set)  # chunks still ahead that an earlier try has finished

    @property
    def unmade(self) -> int:
        """How many jobs the batch has yet to make."""
        record = self.job.batch
        if record is None or self.job.verdict is not None:
            return 0
        return record.chunks - record.next_chunk - len(self.done_before) + len(record.parts)

    @property
    def size(self) -> int:
        """How many more of its jobs could run at once than have been made."""
        options, children = self.job.definition.batch, self.job.dependents or ()
        if options is None or options.max_concurrency is None:
            return self.unmade
        return min(self.unmade, options.max_concurrency - len(children))

    @property
    def waiting(self) -> int:
        """How many of the batch's jobs have yet to start, whether or not they have been made."""
        children = (self.job.dependents or {}).values()
        return self.unmade + sum(child.attempt is None or child.is_held for child in children)


@dataclass(slots=True, eq=False)
class PoolJobs:
    """The unfinished jobs of one pool."""

    schedule: Schedule = field(default_factory=Schedule)
    jobs: dict[int, Job] = field(default_factory=dict)  # by rising id
    backlogs: dict[int, Backlog] = field(default_factory=dict)  # by the id of the batch
    running: int = 0
    expects_jobs: bool = False  # it is being prewarmed
    announced: tuple[int, int] = (0, 0)  # `queued` and `running`, as the feed last told of them
    checked_against: object = None  # the version and shapes that its waiting jobs are known to fit

    @property
    def queued(self) -> int:
        return len(self.jobs) - self.running - len(self.backlogs)

    @property
    def waiting(self) -> int:
        """The length of the queue as users see it, which includes the jobs that batches have yet to make."""
        return self.queued + sum(backlog.unmade for backlog in self.backlogs.values())


@dataclass(eq=False)
class Queues:
    _state: State
    _events: EventBus
    _clock: Clock
    running: int = field(default=0, init=False)  # attempts that run on agents, in all pools
    reserved: dict[int, Schedule] = field(default_factory=dict, init=False)  # by the id of the reservation
    # Schedules that may be able to start a job. They take turns, so that at the controller's limit no pool gets it all.
    runnable: dict[Schedule, None] = field(default_factory=dict, init=False)
    _pools: dict[str, PoolJobs] = field(default_factory=dict, init=False)

    def pool(self, fleet: Fleet) -> PoolJobs:
        pool = self._pools.get(fleet.id)
        if pool is None:
            pool = PoolJobs()
            if not fleet.gone:
                self._pools[fleet.id] = pool
        return pool

    def schedule_of(self, job: Job) -> Schedule:
        return self._pools[job.pool_id].schedule if job.reservation is None else self.reserved[job.reservation]

    def waiting_batches(self) -> list[Job]:
        """Return the batches, of all pools, that have a job which has yet to start."""
        return [each.job for pool in self._pools.values() for each in pool.backlogs.values() if each.waiting]

    def load(self, fleet: Fleet) -> PoolLoad:
        """Return the snapshot from which the pool is sized."""
        pool = self.pool(fleet)
        waiting = Counter(pool.schedule.demands)
        for backlog in pool.backlogs.values():
            if backlog.job.reservation is None:
                waiting[backlog.job.demand] += backlog.size
        return PoolLoad(len(pool.jobs), tuple(pool.schedule.demands), +waiting, pool.expects_jobs)

    def add(self, job: Job) -> None:
        """Count a job among those of its pool, if that exists."""
        if fleet := self._state.fleets.get(job.pool_id):
            self.pool(fleet).jobs[job.id] = job
            self.note_activity(fleet)

    def remove(self, job: Job) -> None:
        if fleet := self._state.fleets.get(job.pool_id):
            del self.pool(fleet).jobs[job.id]
            self.note_activity(fleet)

    def count_attempt(self, job: Job, change: int) -> None:
        """Count an attempt that has begun (1) or ended (-1). All the attempts of a lane count as one."""
        fleet = self._state.fleets[job.pool_id]
        self.pool(fleet).running += change
        self.note_activity(fleet)
        if job.runs_on_agent:
            self.running += change
            if change < 0 and self.runnable:
                self._events.publish(JobMayStart())

    def note_activity(self, fleet: Fleet) -> None:
        """Keep the pool awake, and have its size looked at soon."""
        fleet.active_at = now = self._clock.now()
        self._state.wake(fleet, now + _RESIZE_DELAY_SECONDS)

    def enqueue(self, job: Job) -> None:
        schedule, job.queued = self.schedule_of(job), True
        schedule.queue.add(job.id, job.priority, job.run_key)
        if schedule.lanes and len(schedule.queue.of_run(job.priority, job.run_key)) == 1:
            self._make_way(schedule, job)
        schedule.demands[job.demand] += 1
        self._reconsider(schedule)

    def withdraw(self, job: Job, *, served: bool = False) -> None:
        """Take a job out of its queue, if it is in one. With `served`, its DAG run has had its turn."""
        if not job.queued:
            return
        schedule, job.queued = self.schedule_of(job), False
        schedule.queue.remove(job.id, job.priority, job.run_key, served=served)
        schedule.demands[job.demand] -= 1
        if not schedule.demands[job.demand]:
            del schedule.demands[job.demand]
        # The job may have held workers that others can use.
        self._reconsider(schedule)

    def worker_changed(self, schedule: Schedule, worker: Worker) -> None:
        schedule.workers.update(worker)
        self._reconsider(schedule)

    def on_fleet_removed(self, event: FleetRemoved) -> None:
        self._pools.pop(event.fleet.id, None)

    def _make_way(self, schedule: Schedule, newcomer: Job) -> None:
        """Have the lanes make way for the only waiting job of a DAG run. Their own runs are having a turn now."""
        for lane in schedule.lanes:
            if (job := lane.first).priority < newcomer.priority:
                self._state.feed.notify(lane.replica)  # the answer to its long poll recalls the held jobs
            elif job.priority == newcomer.priority and job.run_key != newcomer.run_key:
                schedule.queue.end_turn(job.priority, job.run_key)

    def _reconsider(self, schedule: Schedule) -> None:
        if schedule.queue and schedule.workers:
            self.runnable[schedule] = None
            self._events.publish(JobMayStart())
