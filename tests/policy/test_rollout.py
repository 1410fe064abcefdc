import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from warmfleet.model.spec import Accelerator, UpdatePolicy
from warmfleet.policy.rollout import Member, Mix, Steps, resize, roll
from warmfleet.policy.spot import Location, market_mix, narrow_choices, rank_locations
from warmfleet.spec import load_spec


def test_shrinking_takes_the_unready_then_the_newest_idle_then_the_busy():
    members = [Member(1, True), Member(2, True, busy=True), Member(3, False), Member(4, True)]
    assert resize(members, Mix(on_demand=0)).retire == (3, 4, 1, 2)
    assert resize(members, Mix(on_demand=6)) == Steps(Mix(on_demand=2))


def test_on_demand_replicas_stay_until_the_spot_ones_that_replace_them_are_ready():
    covering = [Member(1, True), Member(2, True), Member(3, True, spot=True), Member(4, False, spot=True)]
    assert resize(covering, Mix(spot=2)).retire == (2,)


@given(st.integers(1, 6), st.none() | st.integers(0, 3), st.integers(0, 3), st.randoms())
def test_a_rolling_update_ends_within_its_surge_and_keeps_its_capacity(size, surge, unavailable, random):
    assume(surge != 0 or unavailable)
    policy, ids = UpdatePolicy(max_surge=surge, max_unavailable=unavailable), itertools.count(100)
    old, new, leaving = [Member(index, True) for index in range(size)], [], 0
    for _ in range(100):
        steps = roll(new, old, leaving, Mix(size), size, policy)
        old = [member for member in old if member.id not in steps.retire]
        new += [Member(next(ids), False) for _ in range(steps.launch.total)]
        leaving += len(steps.retire)
        assert len(old) + sum(member.ready for member in new) >= size - unavailable
        assert surge is None or not old or len(old) + len(new) + leaving <= size + surge
        starting = [index for index, member in enumerate(new) if not member.ready]
        if starting and (not leaving or random.random() < 0.5):
            index = random.choice(starting)
            new[index] = new[index]._replace(ready=True)
        elif leaving:
            leaving -= 1
    assert (old, [member.ready for member in new]) == ([], [True] * size)


@pytest.mark.parametrize(
    ("policy", "ready_spot", "expected"),
    [
        ({}, 0, Mix(0, 4)),
        ({"base_ondemand_fallback_replicas": 1}, 0, Mix(1, 3)),
        ({"dynamic_ondemand_fallback": True}, 1, Mix(3, 4)),
        ({"dynamic_ondemand_fallback": True, "base_ondemand_fallback_replicas": 1}, 3, Mix(1, 3)),
    ],
)
def test_the_mix_of_markets(policy, ready_spot, expected):
    service = {"ports": 80, "replica_policy": {"min_replicas": 4, **policy}}
    spec = load_spec({"service": service, "resources": {"use_spot": True}, "run": "serve"})
    assert market_mix(spec, 4, ready_spot) == expected


def test_locations_that_refused_or_preempted_come_last_for_a_while():
    places = [Location(preempted_at=50), Location(refusals=1), Location(closed_until=200), Location(), Location()]
    assert rank_locations(places, {3: 1}, 100, spread=True, avoid_preempted=True) == [4, 3, 1, 0]
    assert rank_locations(places, {3: 1}, 100, spread=False, avoid_preempted=False) == [0, 3, 4, 1]
    assert rank_locations(places, {}, 5000, spread=True, avoid_preempted=True) == [0, 2, 3, 4, 1]


def test_the_alternative_that_a_backend_took_is_told_from_its_answer():
    places = [{"infra": "aws/us-east-1"}, {"infra": "aws/eu-west-1"}, {"infra": "gcp"}]
    spec = load_spec({"run": "true", "resources": {"accelerators": "L4", "any_of": places}})
    taken = [
        narrow_choices(spec.resources, (0, 1, 2), each, Accelerator(name="L4")) for each in ("AWS/eu-west-1/a", None)
    ]
    assert taken == [(1,), (0, 1, 2)]
