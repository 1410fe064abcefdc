"""A replica's price, and the division of its time."""

import pytest

from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError, SpecError
from warmfleet.model.records import ReplicaRecord, Shape, Share
from warmfleet.model.worker_time import Rate
from warmfleet.policy.prices import hourly_cost
from warmfleet.policy.timesheet import Account, Timesheet, part_of
from warmfleet.settings import Settings
from warmfleet.spec import load_spec

RATE = Rate(replica=0.01, cpu=0.1, memory_gib=0.02, accelerators={"L4": 1})
SIZE = {"cpus": 2, "memory": 8}


@pytest.mark.parametrize(
    ("resources", "rate", "replica", "price"),
    [
        ({}, None, {}, None),
        ({"hourly_cost": 0, **SIZE}, RATE, {"granted_hourly_cost": 9}, 0),
        (SIZE, RATE, {"granted_hourly_cost": 9}, 0.37),
        ({"accelerators": "l4:2", **SIZE}, RATE, {}, 2.37),
        ({"accelerators": "H100", **SIZE}, RATE, {}, None),
        ({"cpus": 2}, RATE, {"granted_hourly_cost": 9}, 9),
        ({"use_spot": True, "hourly_cost": 1}, None, {"spot": True}, 1),
        ({"use_spot": True, "hourly_cost": 1}, None, {"spot": False}, None),
        ({"ordered": [{"hourly_cost": 1}, {"hourly_cost": 2}]}, None, {}, 1),
        ({"ordered": [{"hourly_cost": 1}, {"hourly_cost": 2}]}, None, {"choices": (0, 1)}, 2),
        ({"ordered": [{"hourly_cost": 1}, {"cpus": 2}]}, None, {"choices": (0, 1)}, None),
    ],
)
def test_the_first_known_price_counts_and_never_a_part_of_one(resources, rate, replica, price):
    names = dict.fromkeys(("fleet_id", "name", "template", "backend", "infra", "resources"), "")
    record = ReplicaRecord(**names, id=1, version=1, created_at=0, **{"choices": (0,), **replica})
    alternatives = load_spec({"run": "true", "resources": resources}).resources
    assert hourly_cost(record, alternatives, rate) == pytest.approx(price)


@pytest.mark.parametrize("price", [-1, "$2", "nan", [1]])
def test_a_price_is_a_plain_number(price):
    with pytest.raises(SpecError, match=r"resources\.hourly_cost.*a plain number from 0"):
        load_spec({"run": "true", "resources": {"hourly_cost": price}})


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        ('{"local": {"cpus": 1}}', r"hourly_rates\.local\.cpus is unknown; the nearest is hourly_rates\.local\.cpu\."),
        ('{"local": 0.5}', r"hourly_rates\.local must be a map, such as"),
        ('{"aws": {}}', r"hourly_rates\.aws is wrong.*'skypilot'"),
    ],
)
def test_a_wrong_rate_is_refused_with_its_fix(tmp_path, rates, message):
    with pytest.raises(InvalidInputError, match=message):
        Settings.load(Home(tmp_path), {"WARMFLEET_HOURLY_RATES": rates})


@pytest.mark.parametrize(
    ("share", "part"),
    [
        (Share(whole=True), 1),
        (Share(cpus=1, memory_gib=16), 1 / 2),
        (Share(cpus=1, devices=(0,), fraction=0.5), 1 / 4),
        (Share(slots=1), 1 / 16),
    ],
)
def test_a_share_counts_by_its_largest_part(share, part):
    assert part_of(share, Shape(cpus=8, memory_gib=32, devices=2, slots=16)) == part


def test_shares_that_pass_the_whole_shrink_in_proportion():
    sheet, (one, other) = Timesheet(0), (Account("here", "dag", "run", task) for task in "ab")
    sheet.claim("cpus", one, 0.9, at=0)
    sheet.claim("memory", other, 0.6, at=0)
    sheet.count_until(100)
    busy = {account: entry.busy_seconds for (_, account), entry in sheet.hand_over().items()}
    assert busy == pytest.approx({one: 60, other: 40})
