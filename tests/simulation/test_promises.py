"""Replay one seed with `SEED=123 pytest tests/simulation -k seeds --log-level INFO`; `SEED=0-999` tries a range."""

import os

import pytest

from tests.simulation.users import Users
from tests.simulation.world import World
from warmfleet.controller.fleets import service_role
from warmfleet.controller.fleets.balancer_link import BalancerLink
from warmfleet.controller.fleets.provisioner import Provisioner
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.policy.rollout import Steps, resize
from warmfleet.policy.workers import Worker
from warmfleet.store.journal import Journal

first, _, last = os.environ.get("SEED", "0-7").partition("-")
SEEDS = range(int(first), int(last or first) + 1)


def simulate(folder, seed):
    with World(folder, seed) as world:
        users = Users(world)
        users.play(150)
        users.settle()
        return world.referee.trace


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_for_these_seeds(tmp_path, seed):
    assert simulate(tmp_path, seed), "no job ever ran"


def test_a_run_replays_exactly(tmp_path):
    assert simulate(tmp_path / "first", 1) == simulate(tmp_path / "second", 1)


def recover_without_proof(self, replica, reason, worker_lost=Attempts.worker_lost):
    worker_lost(self, replica, reason)
    for seat in list(replica.seats.values()):
        if seat.job.kind != "reservation" and not seat.node.ended:
            self.end_node(seat, "lost")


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


async def forget_without_stopping(self, replica):
    self._core.replicas.bury(replica)


@pytest.mark.parametrize(
    ("target", "name", "bug", "caught_as"),
    [
        (Attempts, "worker_lost", recover_without_proof, "two places"),
        (Jobs, "register", start_beside_the_old_job, "two places"),
        (Journal, "settled", answer_before_the_commit, "lost|two places|doubled"),
        (Worker, "_adjust", book_no_cpus, "overbooked"),
        (service_role, "roll", retire_the_old_at_once, "capacity"),
        (BalancerLink, "has_let_go", lambda *_: True, "dropped"),
        (Provisioner, "_stop", forget_without_stopping, "leaked|two places"),
    ],
)
def test_a_planted_bug_is_caught(tmp_path, monkeypatch, target, name, bug, caught_as):
    monkeypatch.setattr(target, name, bug)
    with pytest.raises(AssertionError, match=f"^({caught_as}):"):
        [simulate(tmp_path / str(seed), seed) for seed in range(20)]
