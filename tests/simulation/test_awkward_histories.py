"""Sequences that random histories seldom reach, in virtual time."""

import asyncio
import itertools

import pytest

from tests.simulation.cloud import FlakyBackend
from tests.simulation.steps import apply, machines, send, submit
from tests.simulation.users import OWNER, script
from warmfleet.backends.base import BackendError
from warmfleet.controller.fleets.applying import Applier
from warmfleet.controller.jobs import kind
from warmfleet.model.errors import ConflictError, SpecError
from warmfleet.model.requests import NewJob, RemoveFleet
from warmfleet.model.spec import Accelerator, Resources, Spec
from warmfleet.spec import load_spec


def service(setup="one", **fields):
    return {"service": {"ports": 80, **fields}, "run": "serve", "setup": setup}


def fail_launches(monkeypatch, which):
    numbers, launch = itertools.count(1), FlakyBackend.launch

    async def unreliable(backend, order):
        if which(next(numbers)):
            raise BackendError("It failed.")
        return await launch(backend, order)

    monkeypatch.setattr(FlakyBackend, "launch", unreliable)


@pytest.mark.parametrize(("promote", "gone_later"), [(False, False), (True, True)])
def test_a_new_lifetime_counts_from_when_its_version_takes_over(world, promote, gone_later):
    fleet = apply(world, service())
    world.run_for(400)
    apply(world, service("two", max_lifetime=300), promote=promote)
    world.run_for(290)
    assert not fleet.removing
    world.run_for(60)
    assert fleet.gone == gone_later


@pytest.mark.parametrize(("setup", "promote"), [("two", False), ("broken", False), ("broken", True)])
def test_an_update_that_comes_to_nothing_spares_a_service_that_was_still_coming_up(world, setup, promote):
    world.cloud.full = lambda _: len(machines(world)) >= 2
    fleet = apply(world, service(replicas=3))
    world.run_for(30)
    serving = machines(world)
    world.cloud.full = lambda _: False
    apply(world, service(setup, replicas=3), promote=promote, owner=OWNER)
    world.run_for(60)
    world.loop.call_soon(world.controller.owners.end, OWNER, None)
    world.run_for(60)
    assert (fleet.status, fleet.wanted_version.spec.setup) == ("READY", "one")
    assert set(serving) <= set(machines(world))


def test_a_worker_that_cannot_start_spares_the_jobs_of_those_that_did(world, monkeypatch):
    fail_launches(monkeypatch, lambda number: number > 1)
    fleet = apply(world, {"pool": {"workers": 2}})
    job = submit(world)
    world.run_until(lambda: fleet.status == "FAILED", 1100)
    assert job.status == "SUCCEEDED"


def test_failures_that_are_not_in_a_row_do_not_fail_an_update(world, monkeypatch):
    fields = {"replicas": 8, "update": {"max_surge": 1}}
    fleet = apply(world, service(**fields))
    world.run_until(lambda: fleet.ready, 60)
    fail_launches(monkeypatch, lambda number: number % 2)
    apply(world, service("two", **fields))
    world.run_until(lambda: fleet.ready, 600)
    assert fleet.live == 2


def test_a_broken_update_of_a_pool_at_zero_is_undone_when_a_job_finds_it_out(world):
    size = {"min_workers": 0, "max_workers": 1, "downscale_delay_seconds": 1}
    fleet = apply(world, {"pool": size})
    submit(world, seconds=1)
    world.run_for(30)
    apply(world, {"pool": size, "setup": "broken"})
    submit(world)
    assert [version.status for version in fleet.versions.values()][:2] == ["RETIRED", "FAILED"]


def test_a_job_that_returns_from_its_back_off_wakes_a_pool_that_has_shrunk_to_nothing(world):
    fleet = apply(world, {"pool": {"min_workers": 0, "max_workers": 1, "downscale_delay_seconds": 0}})
    spec = {"run": script("flaky", 1, failures=5), "resources": {"job_recovery": {"max_restarts_on_errors": 5}}}
    job = send(world, NewJob(spec=load_spec(spec)))
    world.run_until(lambda: job.status == "RECOVERING" and not fleet.target, 600)
    world.run_until(lambda: job.status == "SUCCEEDED", 600)


def test_a_pool_that_cannot_reach_its_size_still_falls_asleep(world):
    world.cloud.full = lambda _: len(machines(world)) >= 2
    apply(world, {"pool": {"workers": 6, "idle_timeout": 100}})
    world.run_until(lambda: machines(world), 60)
    world.run_until(lambda: not machines(world), 200)


def test_a_replica_that_keeps_dying_is_replaced_more_and_more_slowly(world):
    fleet = apply(world, service())

    def kill_the_ready():
        for machine in machines(world):
            if fleet.ready and machine.agent_alive:
                machine.power_off()
                world.cloud.changed()

    for _ in range(300):
        world.run_for(1)
        kill_the_ready()
    assert 3 < len(world.cloud.launches) < 15


def test_a_balancer_that_hangs_is_noticed_and_replaced(world):
    fleet = apply(world, service())
    world.run_until(lambda: fleet.ready, 60)
    hung = world.balancers.alive[fleet.id]
    hung._exchange = lambda: None
    world.run_until(lambda: "stopped reporting" in (fleet.reason or ""), 30)
    world.run_until(lambda: fleet.reason is None, 60)
    assert world.balancers.alive[fleet.id] is not hung


def test_a_job_gets_the_size_of_worker_that_it_needs(world):
    apply(world, {"pool": {}, "resources": {"any_of": [{"cpus": 1}, {"cpus": 4}]}})
    world.run_for(30)
    submit(world, resources={"cpus": 4})
    assert [machine.resources.cpus.count for machine in machines(world)] == [4]


@pytest.mark.parametrize("held_first", [True, False])
def test_a_job_too_large_for_its_reserved_worker_fails(world, held_first):
    apply(world, {"pool": {}})
    reservation = send(world, NewJob(reserve=True))
    world.run_for(30 * held_first)
    job = send(world, NewJob(spec=load_spec({"run": "x", "resources": {"cpus": 64}})), reservation=reservation.id)
    world.run_until(lambda: job.status == "FAILED_NO_RESOURCE", 60)


def test_a_job_cannot_replace_its_own_reservation(world):
    apply(world, {"pool": {}})
    reservation = send(world, NewJob(reserve=True, key="key"))
    with pytest.raises(ConflictError, match="cannot replace reservation"):
        send(world, NewJob(spec=Spec(run="x"), key="key"), reservation=reservation.id)


def test_a_paused_pool_keeps_jobs_of_several_nodes(world):
    apply(world, {"pool": {"workers": 0}})
    assert send(world, NewJob(spec=Spec(run="x", num_nodes=2))).status == "PENDING"


def test_hung_stops_do_not_hold_up_the_recovery_of_a_job(world, monkeypatch):
    doomed, _ = apply(world, {"pool": {"workers": 20}}, "doomed"), apply(world, {"pool": {}})
    job, stop = submit(world), FlakyBackend.stop
    world.run_until(lambda: doomed.ready, 60)
    hang = lambda self, name, *rest: asyncio.sleep(1e6) if doomed.id in name else stop(self, name, *rest)  # noqa: E731
    monkeypatch.setattr(FlakyBackend, "stop", hang)
    world.ask(lambda controller: controller.teardown.take_down(doomed.id, RemoveFleet()))
    world.cloud.preempt(next(machine for machine in machines(world) if machine.running))
    world.run_until(lambda: len(job.history) == 2, 60)


def test_a_job_with_no_pool_skips_an_alternative_that_was_refused(world, monkeypatch):
    def check(backend, spec, resources):
        if resources.cpus.count == 1:
            raise SpecError("Not here.")
        return []

    monkeypatch.setattr(FlakyBackend, "check", check)
    submit(world, pool=None, resources={"ordered": [{"cpus": 1}, {"cpus": 4}]})
    assert [launch.choices[0].cpus.count for launch in world.cloud.launches] == [4]


def test_a_vanishing_share_runs_and_a_job_that_breaks_the_scheduler_fails_alone(world, monkeypatch):
    apply(world, {"pool": {}, "resources": {"accelerators": "L4"}})
    tiny = Resources(accelerator=Accelerator(name="L4", count=1e-320))
    job = send(world, NewJob(spec=Spec(run=script("tiny", 1), resources=(tiny,))))
    world.run_until(lambda: job.status == "SUCCEEDED", 60)
    monkeypatch.setattr(world.crashes, "emit", lambda record: None)
    monkeypatch.setattr(kind, "too_large_for_pool", lambda *_: 1 / 0)
    assert send(world, NewJob(spec=Spec(run="x"))).status == "FAILED_PRECHECKS"


def test_a_job_whose_own_pool_cannot_be_made_fails_alone_also_after_waiting_for_room(world, monkeypatch):
    create = Applier.create

    def break_for_one(applier, fleet_id, name, proposal, *rest):
        if proposal.spec.setup == "unforeseen":
            raise RuntimeError("Nobody thought of this.")
        return create(applier, fleet_id, name, proposal, *rest)

    monkeypatch.setattr(world.crashes, "emit", lambda record: None)
    monkeypatch.setattr(Applier, "create", break_for_one)
    monkeypatch.setattr(Applier, "has_room", lambda _: not world.controller.state.fleets)
    submit(world, pool=None, seconds=20)
    broken = send(world, NewJob(spec=Spec(run="x", setup="unforeseen")), pool=None, request_id="broken")
    behind = send(world, NewJob(spec=Spec(run=script("behind", 1))), pool=None, request_id="behind")
    assert (broken.status, behind.status) == ("PENDING", "PENDING")
    world.run_until(lambda: behind.status == "SUCCEEDED", 120)
    assert (broken.status, broken.reason) == ("FAILED_PRECHECKS", "It cannot be scheduled: Nobody thought of this.")


def test_a_first_try_that_arrives_after_its_repeat_and_a_restart_makes_no_second_job(world):
    apply(world, {"pool": {"workers": 0}})
    job = NewJob(spec=Spec(run="x"))
    first = send(world, job, request_id="one call", repeat=True)
    world.crash()
    world.boot()
    world.run_until(lambda: world.controller, 10)
    assert send(world, job, request_id="one call").id == first.id
