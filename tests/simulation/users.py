"""What users and bad luck do to a simulated world, and the checks once both have stopped."""

import itertools
import json

from tests.simulation.machine import CPUS
from warmfleet.model.errors import UnavailableError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import (
    ApplyFleet,
    Batch,
    CancelJob,
    NewJob,
    Promote,
    RemoveFleet,
    Resize,
    SearchJobs,
    SubmitJobs,
)
from warmfleet.model.spec import Upload
from warmfleet.spec import load_spec
from warmfleet.store import queries

OWNER = Owner(deployment="simulated", dag_id="dag", run_id="run")
ITEMS = b"".join(b"%d\n" % number for number in range(30))


def script(name, seconds, cpus=CPUS, failures=0, task=None, slow=None, once=False, bad=(), greedy=()):
    """Return what a simulated job does.

    :param slow: the seconds of the items that take longer
    :param once: whether it has `job_recovery: none`
    :param bad: the items that fail every chunk that they are in
    :param greedy: the items that make their worker run out of memory, or `[None]` for a job that is no batch
    """
    fields = {"name": name, "seconds": seconds, "cpus": cpus, "failures": failures, "task": task}
    return json.dumps({**fields, "slow": slow or {}, "once": once, "bad": sorted(bad), "greedy": greedy})


class Users:
    def __init__(self, world):
        self.world, self.random = world, world.time.random
        self.accepted = {}  # job id to its name
        self._pending = 0
        self._numbers = itertools.count(1)
        self._reservations = []
        self._bad_items = {}  # by the id of the batch
        with world.controller.files.begin() as incoming:
            incoming.write(ITEMS)
            self._items = incoming.finish()

    def play(self, seconds):
        world, actions = self.world, self._actions()
        self._apply_pool(broken=False)
        self._apply_service(broken=False)
        for _ in range(seconds):
            for action in self.random.choices(list(actions), list(actions.values()), k=2):
                world.time.later(self.random.random(), action)
            world.run_for(1)

    def settle(self):
        """With no more faults, everything converges, and a teardown leaves nothing."""
        world = self.world
        world.time.faulty = False
        world.run_for(45)
        world.run_until(lambda: not self._pending, 600)
        self._apply_pool(broken=False)
        self._apply_service(broken=False)
        for reservation in self._reservations:
            self._cancel(reservation)
        world.run_until(self._converged, 1500, self._describe)
        for job_id, name in self.accepted.items():
            found = world.ask(lambda controller, job_id=job_id: controller.state.read(queries.jobs_by_id, [job_id]))
            assert [job.name for job in found] == [name], f"lost: job {job_id}, which was accepted as {name}"
        everything = SearchJobs(with_items=True, limit=1000)
        for listed in world.ask(lambda controller: controller.state.read(queries.search_jobs, everything)):
            world.referee.check_job(world.ask(lambda controller, listed=listed: controller.state.job(listed.id)))
        for job_id, bad in self._bad_items.items():
            world.referee.check_items(job_id, bad)
        for fleet_id in list(world.controller.state.fleets):
            world.ask(lambda controller, fleet_id=fleet_id: controller.teardown.take_down(fleet_id, RemoveFleet()))
        world.run_until(lambda: not world.controller.state.fleets, 600, self._describe)
        assert not world.cloud.machines, f"leaked: {list(world.cloud.machines)}"
        assert not world.balancers.alive, f"leaked: the balancers {list(world.balancers.alive)}"
        # A request that arrives after its service has gone leaves an orphan, until the next sweep.
        world.run_for(5 * bool(world.cluster.size))
        left = [*world.cluster.addresses, *world.cluster.pods]
        assert not left, f"leaked: the endpoints and pods {left}"

    def _converged(self):
        state = self.world.controller.state
        fleets = state.fleets.values()
        settled = all(fleet.ready and len(fleet.replicas) == fleet.target for fleet in fleets)
        cluster = self.world.cluster
        pods = [(pod.release, pod.serves) for pod in cluster.pods.values()]
        settled &= pods == [(cluster.release, True)] * cluster.size
        return not self._pending and not state.jobs and len(fleets) == 2 and settled

    def _describe(self):
        state = self.world.controller.state
        fleets = [(str(fleet), fleet.status, fleet.reason) for fleet in state.fleets.values()]
        return fleets, [(job.id, job.kind, job.status, job.reason) for job in state.jobs.values()]

    def _actions(self):
        return {
            self._submit_job: 30,
            self._submit_task: 10,
            self._submit_batch: 3,
            self._submit_one_off: 2,
            self._reserve: 1,
            self._cancel: 6,
            self._apply_pool: 1,
            self._apply_service: 3,
            self._promote: 2,
            self._resize: 1,
            self._crash_controller: 3,
            self._break_database: 1,
            self._break_machine: 5,
            self._kill_balancer: 1,
            (lambda: None): 30,
        }

    def _persist(self, handler, done=lambda answer: None):
        """Repeat a request until it is answered, as the client does. `handler` is told whether it is a repeat."""
        self._pending += 1
        answered = []

        def hear(answer):
            if not answered and not isinstance(answer, UnavailableError):
                answered.append(answer)
                self._pending -= 1
                if not isinstance(answer, Exception):
                    done(answer)

        def attempt(repeat):
            if not answered:
                self.world.call(lambda controller: handler(controller, repeat), hear)
                self.world.time.later(3, attempt, True)

        attempt(False)

    def _submit(self, spec, done=None, pool="pool", owner=None, reservation=None, **options):
        name = f"job {next(self._numbers)}"
        job = NewJob(spec=load_spec(spec), name=options.pop("name", name), **options)

        async def submit(controller, repeat):
            request = SubmitJobs(
                jobs=(job,), request_id=name, repeat=repeat, pool=pool, owner=owner, reservation=reservation
            )
            return (await controller.submission.submit(request))[0].id

        def accepted(job_id):
            self.accepted[job_id] = job.name
            if done is not None:
                done(job_id)

        self._persist(submit, accepted)

    def _command(self, cpus=CPUS):
        seconds = self.random.choice([0.002, 0.5, 3, 12])
        return script(f"work {next(self._numbers)}", seconds, cpus, self.random.choice([0, 0, 0, 1, 5]))

    def _submit_job(self):
        cpus = self.random.choice([None, 1, 1, 2, 3])
        resources = {"job_recovery": {"max_restarts_on_errors": 1}, "priority": self.random.choice([0, 0, 5])}
        if cpus is not None:
            resources |= {"cpus": cpus, "accelerators": self.random.choice([None, "L4:1"])}
        spec = {"run": self._command(cpus or CPUS), "resources": resources}
        if self._reservations and self.random.random() < 0.2:
            self._submit(spec, reservation=self._reservations[-1])
        else:
            extras = self.random.choice([{}, {}, {}, {}, {"num_nodes": 2}, {"timeout": 2}])
            self._submit(spec | extras)

    def _submit_task(self):
        """A few task instances, retried and cleared over and over."""
        task = f"task {self.random.randrange(3)}"
        work = Work(task_id=task, generation=self.random.randrange(2), try_number=next(self._numbers))
        self._submit({"run": script(task, 8, task=task)}, owner=OWNER, work=work, name=task)

    def _submit_batch(self):
        batch = Batch(items=Upload(digest=self._items), max_failures=2)
        slow, once = {self.random.randrange(30): 3 for _ in range(2)}, self.random.random() < 0.25
        number, bad = next(self._numbers), ()
        if number % 3 == 0:
            batch, bad = batch.model_copy(update={"chunk_size": 4, "split_failed_chunks": True}), (number % 30, 17)
        run = script(f"batch {number}", self.random.choice([0.005, 0.03]), 2, slow=slow, once=once, bad=bad)
        resources = {"cpus": 2, "priority": self.random.choice([0, 5, 6])} | ({"job_recovery": "none"} if once else {})
        self._submit(
            {"run": run, "resources": resources}, lambda job_id: self._bad_items.update({job_id: bad}), batch=batch
        )

    def _submit_one_off(self):
        self._submit({"run": self._command()}, pool=None)

    def _reserve(self):
        self._submit({"timeout": 30}, self._reservations.append, reserve=True)

    def _cancel(self, job_id=None):
        if job_id or self.accepted:
            job_id = job_id or self.random.choice(list(self.accepted)[-10:])
            self._persist(lambda controller, _: controller.control.cancel(job_id, CancelJob()))

    def _apply(self, name, spec, broken, **options):
        number = next(self._numbers)
        broken = self.random.random() < 0.2 if broken is None else broken
        spec = load_spec({**spec, "setup": "broken" if broken else f"setup {number}"})
        request = ApplyFleet(name=name, spec=spec, request_id=str(number), **options)
        self._persist(lambda controller, _: controller.applier.apply(request))

    def _apply_pool(self, broken=None):
        size = {"min_workers": self.random.randrange(2), "max_workers": 4, "downscale_delay_seconds": 10}
        resources = {"accelerators": "L4:2", "use_spot": True}
        broken = self.random.random() < 0.4 if broken is None else broken
        if broken and self.world.referee.pool_has_worked:
            # Too small for most jobs, which must outlast this version all the same.
            resources["cpus"] = 1
        self._apply("pool", {"pool": size, "resources": resources}, broken)

    def _apply_service(self, broken=None):
        update = self.random.choice([{}, {"max_surge": 1}])
        spec = {"service": {"replicas": 3, "ports": 80, "update": update}, "run": "serve"}
        mode, promote = self.random.choice([("rolling", True), ("blue_green", True), ("blue_green", broken is False)])
        self._apply("service", spec, broken, mode=mode, promote=promote)

    def _promote(self):
        async def promote(controller):
            if fleet := controller.state.fleets_by_name.get("service"):
                await controller.releases.promote(fleet, Promote())

        self.world.call(promote, lambda _: None)

    def _resize(self):
        request = Resize(min_replicas=self.random.randrange(1, 4))

        async def resize(controller):
            if fleet := controller.state.fleets_by_name.get("service"):
                controller.releases.resize(fleet, request)

        self.world.call(resize, lambda _: None)

    def _crash_controller(self):
        self.world.crash()
        if self.world.cluster.size and self.random.random() < 0.3:
            self.world.cluster.release += 1
        self.world.time.later(self.random.choice([0.1, 1, 1, 3, 40]) * self.random.random(), self.world.boot)

    def _break_database(self):
        self.world.outage_until = self.world.time.now + self.random.uniform(0, 8)

    def _break_machine(self):
        cloud = self.world.cloud
        if not cloud.machines:
            return
        machine, how = self.random.choice(list(cloud.machines.values())), self.random.randrange(3)
        if how == 0:
            cloud.preempt(machine)
        elif how == 1:
            machine.agent_alive = False
            cloud.changed()
        else:
            machine.cut_off_until = self.world.time.now + self.random.uniform(0, 44)

    def _kill_balancer(self):
        for fleet_id in list(self.world.balancers.alive):
            self.world.balancers.kill(fleet_id)
        if pods := list(self.world.cluster.pods.values()):
            pod = self.random.choice(pods)
            self.random.choice([pod.delete, pod.delete, pod.crash, pod.hang, pod.vanish])()
            self.world.referee.accident_at = self.world.time.now
