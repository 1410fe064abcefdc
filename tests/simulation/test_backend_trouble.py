"""What no real backend here can be made to do on demand: one fault at a time, in virtual time."""

from collections import Counter

import pytest

from tests.simulation.cloud import FlakyBackend
from tests.simulation.steps import apply, failing, machines, submit
from warmfleet.backends.base import BackendError, BackendUnreachableError, Launched, NeverFitsError, Observation
from warmfleet.controller.fleets.pool import PoolRole
from warmfleet.model.requests import RemoveFleet

ZONES = {"use_spot": True, "any_of": [{"infra": f"aws/region/{zone}"} for zone in "abc"]}


def serve(world, resources, **policy):
    return apply(world, {"service": {"ports": 80, "replica_policy": policy}, "resources": resources, "run": "serve"})


def markets(world):
    return Counter("spot" if machine.resources.use_spot else "on demand" for machine in machines(world))


def test_preemptions_recover_jobs_and_never_fail_the_fleet(world):
    fleet = apply(world, {"pool": {}, "resources": {"use_spot": True}})
    for _ in range(5):
        world.run_until(lambda: machines(world), 60)
        world.cloud.preempt(machines(world)[0])
    job = submit(world)
    world.cloud.preempt(machines(world)[0])
    world.run_until(lambda: len(job.history) == 2 and job.status == "RUNNING", 60)
    assert [replica.status for replica in fleet.past] == ["PREEMPTED"] * 6


def test_on_demand_replicas_cover_for_spot_ones_until_they_return(world):
    serve(world, ZONES, min_replicas=3, base_ondemand_fallback_replicas=1, dynamic_ondemand_fallback=True)
    world.run_for(30)
    assert markets(world) == {"spot": 2, "on demand": 1}
    world.cloud.full = lambda resources: resources.use_spot
    for machine in machines(world):
        if machine.resources.use_spot:
            world.cloud.preempt(machine)
    world.run_for(60)
    assert markets(world) == {"on demand": 3}
    world.cloud.full = lambda resources: False
    world.run_for(400)
    assert markets(world) == {"spot": 2, "on demand": 1}


def test_the_spot_placer_spreads_and_avoids_a_zone_that_preempted(world):
    serve(world, ZONES, min_replicas=3, spot_placer="dynamic_fallback")
    world.run_for(30)
    by_zone = {machine.resources.infra.zone: machine for machine in machines(world)}
    assert set(by_zone) == set("abc")
    world.cloud.preempt(by_zone["a"])
    world.run_for(30)
    assert sorted(machine.resources.infra.zone for machine in machines(world)) == ["b", "b", "c"]


@pytest.mark.parametrize(("strategy", "next_zone"), [("eager_next_region", "b"), ("failover", "a")])
def test_the_strategy_picks_where_a_one_off_job_tries_next(world, strategy, next_zone):
    job = submit(world, pool=None, resources={**ZONES, "job_recovery": strategy})
    world.cloud.preempt(machines(world)[0])
    world.run_until(lambda: len(job.history) == 2, 60)
    assert [launch.choices[0].infra.zone for launch in world.cloud.launches] == ["a", next_zone]


def test_no_capacity_backs_off_visibly_and_moves_on_without_failing(world):
    world.cloud.full = lambda resources: True
    fleet = apply(world, {"pool": {}, "resources": ZONES})
    world.run_for(600)
    world.run_until(lambda: not fleet.replicas and fleet.waiting, 60)
    assert (fleet.status, "The zone is full" in fleet.reason, fleet.last_replica < 30) == ("REPLICA_INIT", True, True)
    world.cloud.full = lambda resources: resources.infra.zone != "c"
    world.run_until(lambda: fleet.ready, 400)


def test_no_alternative_replaces_a_replica_while_capacity_is_coming_for_it(world, monkeypatch):
    zones, coming = [], True

    async def launch(self, launch):
        zones.append(launch.choices[0].infra.zone)
        return Launched()

    async def listing(self, known, silent):
        return dict.fromkeys(known, Observation("starting", no_capacity=True, capacity_coming=coming))

    monkeypatch.setattr(FlakyBackend, "launch", launch)
    monkeypatch.setattr(FlakyBackend, "list", listing)
    serve(world, {"ordered": [{"infra": f"aws/region/{zone}"} for zone in "ab"]}, min_replicas=1)
    world.run_for(2000)
    coming = False
    world.run_for(10)
    assert zones == ["a"]
    world.run_until(lambda: zones == ["a", "b"], 60)


@pytest.mark.parametrize(("setup", "survivors"), [("broken", 3), ("better", 0)])
def test_an_update_with_no_room_takes_only_the_capacity_that_it_needs(world, setup, survivors):
    world.cloud.full = lambda _: len(machines(world)) + world.cloud.starting >= 4
    fleet = apply(world, {"pool": {"workers": 4}})
    world.run_until(lambda: fleet.ready, 60)
    old = set(machines(world))
    apply(world, {"pool": {"workers": 4}, "setup": setup})
    world.run_until(lambda: fleet.ready, 200)
    assert len(old & set(machines(world))) == survivors


def test_an_update_that_needs_the_room_of_all_old_workers_gets_it_without_backing_off(world):
    fleet = apply(world, {"pool": {"workers": 8}})
    world.run_until(lambda: fleet.ready, 60)
    world.cloud.full = lambda _: bool(machines(world))
    apply(world, {"pool": {"workers": 1}, "setup": "larger"})
    world.run_until(lambda: fleet.ready, 20)


def test_what_can_never_fit_fails_at_once(world, monkeypatch):
    monkeypatch.setattr(FlakyBackend, "launch", failing(NeverFitsError("No cloud has that.")))
    fleet = apply(world, {"pool": {}})
    world.run_until(lambda: fleet.status == "FAILED", 1)
    assert (fleet.reason, fleet.last_replica) == ("No cloud has that.", 1)


def test_an_outage_of_the_backend_or_the_controller_kills_no_worker(world, monkeypatch):
    apply(world, {"pool": {"workers": 2}})
    job = submit(world)
    with monkeypatch.context() as patch:
        patch.setattr(FlakyBackend, "list", failing(BackendUnreachableError("It is down.")))
        world.run_for(300)
    world.crash()
    world.run_for(300)
    world.boot()
    world.run_for(100)
    assert (len(world.cloud.launches), len(world.controller.state.jobs[job.id].history)) == (2, 1)


def test_a_job_waits_while_its_worker_cannot_be_confirmed_gone_and_a_purge_overrides_that(world, monkeypatch):
    fleet = apply(world, {"pool": {}})
    job = submit(world)
    monkeypatch.setattr(FlakyBackend, "stop", failing(BackendError("Its node cannot be reached.")))
    machines(world)[0].power_off()
    world.run_for(300)
    assert (job.status, len(job.history), fleet.replicas[1].status) == ("RECOVERING", 1, "FAILED_CLEANUP")
    assert "node cannot be reached" in world.views.job(job).reason
    world.loop.call_soon(lambda: world.controller.teardown.take_down_replica(fleet, 1, purge=True))
    world.run_until(lambda: len(job.history) == 2, 5)


@pytest.mark.parametrize("purge", [False, True])
def test_a_failed_cleanup_keeps_trying_until_it_passes_or_is_purged(world, monkeypatch, purge):
    fleet = apply(world, {"pool": {}})
    world.run_until(lambda: fleet.ready, 60)
    name = fleet.replicas[1].name
    with monkeypatch.context() as patch:
        patch.setattr(FlakyBackend, "stop", failing(BackendError("Forbidden.")))
        world.ask(lambda controller: controller.teardown.take_down(fleet.id, RemoveFleet()))
        world.run_for(300)
        assert (fleet.status, "Forbidden" in fleet.reason) == ("FAILED_CLEANUP", True)
        if purge:
            removal = world.ask(lambda controller: controller.teardown.take_down(fleet.id, RemoveFleet(purge=True)))
            assert (removal.gone, removal.leaked) == (True, (f"local replica {name}",))
    # After a purge it is the sweep that removes it.
    world.run_until(lambda: fleet.gone and not machines(world), 120)


def test_launches_past_the_limit_wait_and_say_so(world):
    fleet = apply(world, {"pool": {"workers": 10}})
    waiting = [replica.reason for replica in fleet.replicas.values() if replica.status == "PENDING"]
    assert len(waiting) >= 5
    assert all("limit of 4 launches" in reason for reason in waiting)
    world.run_until(lambda: fleet.ready or world.controller.provisioner.launching > 4, 60)
    assert fleet.ready


def test_a_setup_that_hangs_is_given_up(world, monkeypatch):
    monkeypatch.setattr("tests.simulation.machine.Machine._finish_setup", lambda _: None)
    fleet = apply(world, {"pool": {}})
    world.run_until(lambda: fleet.status == "FAILED", 500)
    assert "did not end within provision_timeout_seconds" in fleet.reason


def test_a_fleet_whose_reconciling_raises_is_marked_retried_and_harms_no_other(world, monkeypatch):
    def plan_replicas(role, fleet, snapshot, now, plan=PoolRole.plan_replicas):
        if fleet.name == "cursed":
            raise ZeroDivisionError("a bug")
        return plan(role, fleet, snapshot, now)

    with monkeypatch.context() as patch:
        patch.setattr(PoolRole, "plan_replicas", plan_replicas)
        patch.setattr(world.crashes, "emit", lambda record: None)
        cursed, healthy = apply(world, {"pool": {}}, "cursed"), apply(world, {"pool": {}}, "healthy")
        world.run_for(30)
        assert (cursed.status, healthy.status) == ("CONTROLLER_FAILED", "READY")
        assert "ZeroDivisionError: a bug" in cursed.reason
    world.run_until(lambda: cursed.status == "READY", 120)
