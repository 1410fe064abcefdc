"""Replay one seed with `SEED=123 pytest tests/simulation -k seeds --log-level INFO`; `SEED=0-999` tries a range."""

import dataclasses
import itertools
import os

import pytest

from tests.simulation.users import Users
from tests.simulation.world import World
from warmfleet.controller.exchanges.runs import RunOrders
from warmfleet.controller.fleets import balancer_pods
from warmfleet.controller.fleets import pool as pool_role
from warmfleet.controller.jobs.allocator import Allocator
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.pool_changes import PoolChanges
from warmfleet.controller.replicas.calls import BackendCalls
from warmfleet.controller.state.balancer_link import BalancerLink
from warmfleet.controller.state.entities import Fleet
from warmfleet.policy import service_plan
from warmfleet.policy.actions import Retire
from warmfleet.policy.rollout import Steps, resize
from warmfleet.policy.workers import Worker
from warmfleet.store.journal import Journal

first, _, last = os.environ.get("SEED", "0-7").partition("-")
SEEDS = range(int(first), int(last or first) + 1)


def simulate(folder, seed):
    with World(folder, seed, balancer_pods=2 * (seed % 2)) as world:
        users = Users(world)
        users.play(150)
        users.settle()
        return world.referee.trace


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_for_these_seeds(tmp_path, seed):
    assert simulate(tmp_path, seed), "no job ever ran"


def test_a_run_replays_exactly(tmp_path):
    assert simulate(tmp_path / "first", 1) == simulate(tmp_path / "second", 1)


def recover_without_proof(self, event):
    self.on_replica_stopped(event)


def start_beside_the_old_job(self, job, register=Jobs.register):
    register(self, job)
    if job.key is not None:
        self.by_key[job.key].sort(key=lambda each: -each.id)


async def answer_before_the_commit(self, patient=False, settled=Journal.settled):
    if patient:
        await settled(self, patient=True)


def book_no_cpus(self, share, sign):
    for index in share.devices:
        self.devices[index] += sign * share.fraction


def retire_the_old_at_once(new, old, leaving, wanted, size, policy):
    return Steps(resize(new, wanted).launch, tuple(member.id for member in old))


def retire_old_workers_at_once(fleet, now):
    return [
        Retire(each.id, "Old.") for each in fleet.active if each.template != fleet.wanted.template and not each.jobs
    ]


def take_back_what_is_still_held(self, replica, report, take_report=RunOrders.take_report):
    take_report(self, replica, report.model_copy(update={"held": ()}))


def free_a_lane_with_its_first_job(self, allocation, release=Allocator.release):
    release(self, allocation)
    if not allocation.is_alone and allocation.key == allocation.lane.name:
        allocation.worker.cpus += allocation.node.share.cpus
        self._queues.worker_changed(self._queues.schedule_of(allocation.job), allocation.worker)


def heed_one_balancer(self, replica_id, has_drained=BalancerLink.has_drained):
    first = dict(itertools.islice(self.balancers.items(), 1))
    return has_drained(dataclasses.replace(self, balancers=first), replica_id)


def stop_old_balancers_at_once(balancers, size, plan=balancer_pods.plan_balancers):
    return plan([each._replace(ended=each.ended or not each.current) for each in balancers], size)


async def forget_without_stopping(self, replica):
    self._replicas.finish_stop(replica)


@pytest.mark.no_cover  # a bug may take several histories to show, and coverage makes each three times as slow
@pytest.mark.parametrize(
    ("target", "name", "bug", "caught_as", "first_seed"),
    [
        (PoolChanges, "on_replica_lost", recover_without_proof, "two places", 15),
        (Jobs, "register", start_beside_the_old_job, "two places", 26),
        (Journal, "settled", answer_before_the_commit, "lost|two places|doubled", 0),
        (Worker, "_adjust", book_no_cpus, "overbooked", 0),
        (service_plan, "roll", retire_the_old_at_once, "capacity", 0),
        (pool_role, "plan_old_workers", retire_old_workers_at_once, "cold", 0),
        (Fleet, "possible_versions", lambda fleet: [fleet.wanted_version], "misjudged", 0),
        (BalancerLink, "has_drained", lambda *_: True, "dropped", 0),
        (BalancerLink, "has_drained", heed_one_balancer, "dropped", 1),
        (BalancerLink, "in_sync", property(lambda _: True), "stale", 1),
        (balancer_pods, "plan_balancers", stop_old_balancers_at_once, "unreachable", 5),
        (BackendCalls, "stop", forget_without_stopping, "leaked|two places", 0),
        (RunOrders, "take_report", take_back_what_is_still_held, "two places", 0),
        (Allocator, "release", free_a_lane_with_its_first_job, "overbooked", 0),
    ],
)
def test_a_planted_bug_is_caught(tmp_path, monkeypatch, target, name, bug, caught_as, first_seed):
    """`first_seed` only saves time, by skipping histories in which the bug is known not to show."""
    monkeypatch.setattr(target, name, bug)
    with pytest.raises(AssertionError, match=f"^({caught_as}):"):
        [simulate(tmp_path / str(seed), seed) for seed in range(first_seed, first_seed + 20)]
