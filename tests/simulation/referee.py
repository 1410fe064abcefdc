"""The promises, checked against what really happens on the machines."""

import json
import math
from collections import defaultdict

from tests.simulation.machine import CPUS, items_of
from warmfleet.controller.jobs.results import result_page
from warmfleet.model.statuses import JobStatus, ReplicaStatus

_NOTICE_SECONDS = 60


class Referee:
    def __init__(self, world):
        self.world = world
        self.trace = []
        self.starts = set()
        self.held = 0  # how many jobs have been sent ahead
        self._has_run = set()  # pieces of work
        self._items_of = {}  # by the id of a job that has started
        self.results = {}  # job id to the result whose receipt an agent has seen
        self.jobs_of = defaultdict(set)  # submission to the jobs that have run for it
        self._running = defaultdict(set)  # piece of work to its running nodes
        self._serving = {}
        self._warm = {}
        self._live = {}
        self.pool_has_worked = False
        self.accident_at = -math.inf  # when bad luck last hit a balancer's pod

    def started(self, machine, assignment):
        key, script = assignment.key, json.loads(assignment.run)
        self.trace.append((round(self.world.time.now, 6), key))
        assert key not in self.starts, f"two places: node {key} was started twice"
        self.starts.add(key)
        attempt = key.rpartition(".")[0]
        for work in _pieces(assignment):
            others = self._running[work]
            assert all(other.startswith(f"{attempt}.") for other in others), f"two places: {key} beside {others}"
            others.add(key)
            assert not (script["once"] and work in self._has_run), f"twice: {key}, with job_recovery: none"
            self._has_run.add(work)
        self._items_of[int(assignment.envs["WARMFLEET_JOB_ID"])] = items_of(assignment)
        if "WARMFLEET_ITEM" not in assignment.envs and not script["task"]:
            jobs = self.jobs_of[script["name"]]
            jobs.add(assignment.envs["WARMFLEET_JOB_ID"])
            assert len(jobs) == 1, f"doubled: one submission made the jobs {jobs}"
        together = [*machine.running.values(), assignment]
        assert sum(json.loads(each.run)["cpus"] for each in together) <= CPUS, f"overbooked: {key} on {machine.name}"
        devices = [device for each in together for device in each.gpus or ()]
        assert len(devices) == len(set(devices)), f"overbooked: the devices {devices}"

    def exited(self, assignment, outcome):
        pieces = _pieces(assignment)
        for work in pieces:
            self._running[work].remove(assignment.key)
        if outcome == "failed" and len(pieces) > 1:
            self._has_run -= set(pieces)  # the user has asked for its halves to run again

    def acknowledged(self, ending):
        job_id, _, rank = ending.key.split(".")
        if ending.outcome == "succeeded" and rank == "0":
            self.results[int(job_id)] = ending.result

    def stop_requested(self, name):
        replica = self.world.controller.state.replicas.get(name) if self.world.controller else None
        if replica and not replica.lost and name in self.world.cloud.machines:
            drained = not any(each.in_flight[replica.id] for each in self.world.balancers_of(replica.fleet_id))
            assert drained or self.world.time.now + self.world.EPOCH >= replica.drain_until, (
                f"dropped: {name} is in use"
            )

    def balancer_stop_requested(self, name):
        """A balancer that works is stopped only if another takes its clients, or would but for an unseen accident."""
        pod = self.world.cluster.pods.get(name)
        if pod and pod.serves:
            link = self.world.controller.state.fleets[pod.fleet_id].balancer
            others = [each for each in self.world.cluster.pods_of(pod.fleet_id) if each is not pod and each.serves]
            excused = self.world.time.now < self.accident_at + _NOTICE_SECONDS or not link.balancers[name].serving
            assert others or excused, f"unreachable: {name} was the last balancer"

    def after_step(self):
        """An update may retire a serving replica only while enough others serve."""
        controller = self.world.controller
        if controller is None:
            self._serving, self._warm, self._live = {}, {}, {}
            return
        for fleet in controller.state.fleets.values():
            if fleet.name == "pool":
                self._check_pool(fleet)
            if fleet.kind == "service" and not fleet.removing and not fleet.failed:
                serving = {
                    each for each in fleet.replicas.values() if each.exposed and each.status is ReplicaStatus.READY
                }
                left = self._serving.get(fleet.id, set()) - serving
                retired = [each for each in left if each.status is ReplicaStatus.SHUTTING_DOWN]
                # One that was lost in this same step may have counted when the decision was made.
                kept = len(serving) + len(left) - len(retired)
                assert not retired or kept >= fleet.target, f"capacity: {kept} of {fleet.target} are left"
                self._serving[fleet.id] = serving
                self._check_routes(fleet)
            else:
                self._serving.pop(fleet.id, None)

    def _check_routes(self, fleet):
        """No main port may lead to a version that awaits promotion, or to an older one once a version has gone live."""
        just_live = self._live.setdefault(fleet.id, fleet.live) != fleet.live and fleet.live is not None
        self._live[fleet.id] = fleet.live
        for balancer in self.world.balancers_of(fleet.id):
            routes = balancer.config.routes if balancer.config else ()
            for replica in filter(None, (fleet.replicas.get(route.replica_id) for route in routes)):
                assert not fleet.versions[replica.version].awaits_promotion, f"ungated: {replica.name} has traffic"
                stale = just_live and balancer.has_clients and replica.template != fleet.live_version.template
                assert not stale, f"stale: version {fleet.live} is live, and {replica.name} still has traffic"

    def _check_pool(self, fleet):
        """A version that can never work may take a warm worker only if it has been refused room."""
        wanted = fleet.wanted_version
        self.pool_has_worked |= any(each.proven for each in fleet.versions.values())
        if wanted.spec.setup == "broken" and fleet.target and not (fleet.removing or fleet.failed or wanted.refusal):
            retired = [each.id for each in self._warm.get(wanted, ()) if each.status is ReplicaStatus.SHUTTING_DOWN]
            assert not retired, f"cold: the broken version {wanted.number} has retired the workers {retired}"
        self._warm = {wanted: [each for each in fleet.replicas.values() if each.ready]}

    def check_job(self, job):
        assert "can never run on pool" not in (job.reason or ""), f"misjudged: job {job.id}: {job.reason}"
        assert job.status.ended, f"stuck: job {job.id} is {job.status}: {job.reason}"
        if job.batch is not None and job.status is JobStatus.SUCCEEDED:
            assert job.batch.succeeded + job.batch.failed == job.batch.total, f"lost: items of batch {job.id}"
        elif job.status is JobStatus.SUCCEEDED and job.kind != "reservation":
            assert f"{job.id}.{len(job.history)}.0" in self.starts, f"invented: job {job.id} never ran"
        if job.id in self.results and len(job.history[0].nodes if job.history else ()) <= 1:
            kept = (job.status, job.result)
            assert kept == (JobStatus.SUCCEEDED, self.results[job.id]), f"lost: the result of job {job.id}: {kept}"

    def check_items(self, job_id, bad):
        """A batch's results must be those of the jobs that really ran each item, and blame no good item."""
        ask = self.world.ask
        batch = ask(lambda controller: controller.state.job(job_id))
        page = ask(lambda controller: result_page(controller.state, controller.files, batch, 0, batch.batch.total))
        items = [item for item, _ in page.items]
        succeeded = [item for item in items if item.status is JobStatus.SUCCEEDED]
        assert len(succeeded) == batch.batch.succeeded, f"lost: batch {job_id} has miscounted its successes"
        for item in succeeded:
            assert item.index in set(self._items_of[item.job_id]) - set(bad), f"invented: {item} of batch {job_id}"
        for item in items if batch.status is JobStatus.SUCCEEDED else ():
            if item not in succeeded and item.index not in bad:
                job = ask(lambda controller, item=item: controller.state.job(item.job_id))
                assert not job.history or job.history[-1].outcome != "failed", f"blamed: {item} of batch {job_id}"


def _pieces(assignment):
    """Return the pieces of work that an assignment does: one for each of its items."""
    script = json.loads(assignment.run)
    return [(script["task"] or script["name"], item) for item in items_of(assignment)]
