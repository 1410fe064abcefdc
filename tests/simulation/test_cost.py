"""Worker time and its cost, in virtual time."""

import datetime

import pytest

from tests.simulation.cloud import FlakyBackend
from tests.simulation.steps import apply, machines, send
from tests.simulation.test_lanes import start_batch
from tests.simulation.users import script
from tests.simulation.world import World
from warmfleet.backends.base import Launched, Observation
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import CancelJob, NewJob, RemoveFleet, SubmitJobs
from warmfleet.model.worker_time import UsageQuery
from warmfleet.spec import load_spec
from warmfleet.store import tables

PRICE = 3.6  # a tenth of a cent for each second
ETL, REPORT = (Owner(deployment="here", dag_id=dag_id, run_id="run") for dag_id in ("etl", "report"))


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, faulty=False, agent_poll_seconds=30) as world:
        yield world


def pool(world, name="fleet", price=PRICE, **options):
    fleet = apply(world, {"pool": {"workers": 1}, "resources": {"hourly_cost": price}}, name, **options)
    world.run_until(lambda: fleet.ready, 60)
    return fleet


def start(world, owner, task_id, seconds, cpus=None, **fields):
    resources = {"cpus": cpus, **fields.pop("resources", {})}
    spec = load_spec({"run": script(task_id, seconds, cpus=cpus or 4), "resources": resources})
    return send(world, NewJob(spec=spec, work=Work(task_id=task_id)), owner=owner, **fields)


def report(world, *by, **filters):
    return world.ask(lambda controller: controller.metering.report(UsageQuery(by=by, **filters)))


def by_task(world, **filters):
    rows = report(world, "task", **filters).rows
    return {(row.dag_id, row.task_id): (row.busy_seconds, row.idle_seconds) for row in rows}


def about(*seconds, within=2):
    return pytest.approx(seconds, abs=within)


def seconds_of(time):
    return time.busy_seconds + time.idle_seconds


def run_to(world, seconds):
    world.run_for(seconds - world.time.now)


def restart(world, after):
    world.crash()
    world.run_for(after)
    world.boot()
    world.run_until(lambda: world.controller, 10)


def take_down(world):
    state = world.controller.state
    world.ask(lambda controller: controller.teardown.take_down(state.fleets_by_name["fleet"].id, RemoveFleet()))
    world.run_until(lambda: not state.fleets, 60)


def test_the_manuals_example_of_a_shared_worker_holds_across_two_crashes(world):
    pool(world)
    run_to(world, 300)
    start(world, ETL, "load", 2400, cpus=2)
    run_to(world, 600)
    start(world, REPORT, "draw", 1200, cpus=1)
    run_to(world, 1000)
    restart(world, after=300)
    # This crash follows the end of `draw` before that has been entered.
    run_to(world, 1803)
    restart(world, after=1)
    run_to(world, 3600)
    take_down(world)
    restart(world, after=100)

    found = report(world, "task")
    assert [(row.dag_id, row.task_id) for row in found.rows] == [(None, None), ("etl", "load"), ("report", "draw")]
    assert tuple(row.busy_seconds for row in found.rows) == about(0, 20 * 60, 5 * 60, within=3)
    assert tuple(row.idle_seconds for row in found.rows) == about(35 * 60, 0, 0, within=4)
    assert [round(row.cost, 2) for row in found.rows] == [2.10, 1.20, 0.30]
    assert (seconds_of(found.total),) == about(3600)


def test_a_run_pays_for_the_idle_time_of_what_it_owns_or_reserves(world):
    pool(world, "own", owner=ETL, owned=True)
    shared_at = world.time.now
    pool(world)
    held_at = world.time.now
    held = send(world, NewJob(reserve=True, work=Work(task_id="reserve")), owner=REPORT)
    start(world, REPORT, "inside", 40, cpus=2, reservation=held.id)
    start(world, ETL, "load", 30, pool="own")
    world.run_for(100)
    world.ask(lambda controller: controller.control.cancel(held.id, CancelJob()))
    world.run_for(50)

    idle = world.time.now - 30
    assert by_task(world, dag_id="etl") == {("etl", "load"): about(30, 0), ("etl", None): about(0, idle)}
    assert by_task(world, fleet="fleet") == {
        ("report", "inside"): about(20, 0),
        ("report", "reserve"): about(0, 80),
        (None, None): about(0, held_at - shared_at + 50),
    }


def test_a_job_with_its_own_worker_is_charged_all_of_it(world):
    job = start(world, ETL, "alone", 100, pool=None, resources={"hourly_cost": PRICE})
    world.run_until(lambda: job.status.ended and not world.controller.state.fleets, 200)

    [row] = report(world, "task").rows
    assert (row.task_id, row.busy_seconds) == ("alone", pytest.approx(100, abs=1))
    assert 0 < row.idle_seconds < 5
    assert row.cost == pytest.approx(seconds_of(row) / 1000)


def test_a_services_replicas_are_busy_while_they_are_ready(world):
    spec = {"run": "serve", "service": {"replicas": 2}, "resources": {"ports": 80, "hourly_cost": PRICE}}
    fleet = apply(world, spec, owner=ETL, owned=True)
    world.run_until(lambda: all(each.ready for each in fleet.replicas.values()) and fleet.ready, 60)
    world.run_for(100)

    [row] = report(world, "run").rows
    assert (row.run_id, row.busy_seconds) == ("run", pytest.approx(200, abs=3))
    assert 0 < row.idle_seconds < 10


def test_a_new_price_keeps_the_worker_and_the_earlier_cost(world):
    pool(world, price=None)
    run_to(world, 100)
    assert (report(world).total.cost, report(world).total.priced_cost) == (None, None)
    for until, price in ((200, PRICE), (300, 10 * PRICE)):
        pool(world, price=price)
        run_to(world, until)

    total = report(world).total
    assert len(world.cloud.launches) == 1
    assert (total.cost, total.priced_cost) == (None, pytest.approx(0.1 + 1, abs=0.02))
    assert (total.unpriced_seconds,) == about(100)


def test_the_backends_price_counts_from_the_start_of_the_launch_but_not_while_there_is_no_room(world, monkeypatch):
    async def launch(self, launch):
        await self._call(lambda: None)
        world.time.later(60, self.cloud.create, launch)
        return Launched(hourly_cost=PRICE)

    async def listing(self, known, silent):
        waiting = Observation("starting", no_capacity=True)
        return {name: Observation("running") if name in self.cloud.machines else waiting for name in known}

    monkeypatch.setattr(FlakyBackend, "launch", launch)
    monkeypatch.setattr(FlakyBackend, "list", listing)
    apply(world, {"pool": {"workers": 1}})
    run_to(world, 160)
    assert report(world).total.cost == pytest.approx(0.1, abs=0.006)


def test_a_worker_that_died_without_a_controller_is_not_charged_for_the_outage(world):
    fleet = pool(world)
    run_to(world, 100)
    report(world)
    world.crash()
    world.cloud.destroy(machines(world)[0].name)
    restart(world, after=5000)
    world.run_for(50)

    assert (seconds_of(report(world).total),) == about(150)
    events = b"".join(path.read_bytes() for path in world.home.logs.glob(f"fleets/{fleet.id}/controller/*"))
    assert b"Usage leaves out the 5,000 s" in events


def test_a_worker_whose_lifetime_ran_out_without_a_controller_is_charged_until_then(world):
    fleet = apply(world, {"pool": {"workers": 1, "max_lifetime": 200}})
    world.run_until(lambda: fleet.ready, 60)
    restart(world, after=1000)
    world.run_until(lambda: not world.controller.state.fleets, 60)
    assert (seconds_of(report(world).total),) == about(200)


def test_midnight_divides_a_job_and_old_days_are_removed(tmp_path, monkeypatch):
    midnight = datetime.datetime(2025, 2, 1, tzinfo=datetime.timezone.utc)
    monkeypatch.setattr(World, "EPOCH", midnight.timestamp() - 40)
    with World(tmp_path, faulty=False, usage_retention_days=100 / 86400) as world:
        pool(world)
        run_to(world, 10)
        start(world, ETL, "load", 100)
        run_to(world, 120)

        def days(**filters):
            return {str(row.day): round(row.busy_seconds) for row in report(world, "day", **filters).rows}

        assert days() == {"2025-01-31": 30, "2025-02-01": 70}
        assert days(until="2025-01-31") == {"2025-01-31": 30}
        assert days(days=1) == days(since="2025-02-01") == {"2025-02-01": 70}
        run_to(world, 200)
        assert days() == {"2025-02-01": 70}


def test_the_items_of_a_batch_write_nothing_of_their_own(world, monkeypatch):
    pool(world)
    commits = []
    monkeypatch.setattr(world.trace, "commit", commits.append)
    batch = start_batch(world, 300, owner=ETL)
    world.run_until(lambda: batch.status.ended, 9)

    assert not any(tables.worker_time in commit.writes for commit in commits)
    assert by_task(world, unowned=False) == {("etl", None): about(batch.ended_at - batch.started_at, 0, within=0.1)}


def test_tasks_that_take_turns_in_a_lane_are_charged_apart(world):
    pool(world)
    spec = load_spec({"run": script("same", 0.01, task="same")})
    for task_id in ("first", "second"):
        jobs = [NewJob(spec=spec, work=Work(task_id=task_id, map_index=index)) for index in range(60)]
        last = world.ask(
            lambda controller, jobs=jobs, task_id=task_id: controller.submission.submit(
                SubmitJobs(jobs=jobs, pool="fleet", owner=ETL, request_id=task_id)
            )
        )[-1]
    world.run_until(lambda: last.status.ended, 60)

    assert world.referee.held
    assert by_task(world, unowned=False) == {("etl", name): about(0.6, 0, within=0.25) for name in ("first", "second")}
