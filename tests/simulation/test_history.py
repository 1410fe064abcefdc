"""What is kept of more replicas than a fleet lists, over days of virtual time."""

from tests.simulation.steps import apply, machines
from tests.simulation.world import World
from warmfleet.controller.api.logs import FleetLogQuery, LogPages
from warmfleet.controller.replicas.lifecycle import KEPT_PAST_REPLICAS
from warmfleet.model.requests import RemoveFleet
from warmfleet.store.logs import replica_log

COUNT = KEPT_PAST_REPLICAS + 5


def pool_that_has_lost_many(world):
    fleet = apply(world, {"pool": {}, "resources": {"use_spot": True}})
    while fleet.last_replica <= COUNT:
        world.run_until(lambda: machines(world), 600)
        world.cloud.preempt(machines(world)[0])
        world.run_for(1)
    world.run_until(lambda: fleet.past[-1].id >= COUNT, 600)
    return fleet


def logged(world, fleet):
    return [each for each in range(1, COUNT + 1) if (world.home.logs / replica_log(fleet.id, each)).exists()]


def test_a_removed_fleet_has_every_replica_that_it_ever_had(world):
    fleet = pool_that_has_lost_many(world)
    world.ask(lambda controller: controller.teardown.take_down(fleet.id, RemoveFleet()))
    world.run_until(lambda: fleet.gone, 60)
    removed = world.ask(lambda controller: controller.history.fleet(fleet.id))
    assert [each.id for each in removed.past_replicas] == list(range(1, fleet.last_replica + 1))
    assert logged(world, fleet) == list(range(1, COUNT + 1))


def test_a_fleet_that_stays_keeps_its_last_replicas_and_the_others_until_they_are_old(tmp_path):
    with World(tmp_path, faulty=False, retention_days=3600 / 86400) as world:
        fleet = pool_that_has_lost_many(world)
        pages = LogPages(
            world.controller.state.feed, world.controller.clock, world.controller.logs, world.controller.history
        )
        assert fleet.past[0].id > 1
        page = world.ask(lambda _: pages.of_fleet(fleet, FleetLogQuery(replica=1)))
        assert ("PREEMPTED" in page.text, page.complete) == (True, True)

        world.run_for(4000)
        assert logged(world, fleet) == list(range(fleet.past[0].id, COUNT + 1))
        assert world.ask(lambda controller: controller.history.replica_ids(fleet.id)) == []
