import pytest

from warmfleet.policy.liveness import AgentSnapshot, Liveness, Timeouts, excused_seconds, judge_agent, judge_report

TIMEOUTS = Timeouts(lost_seconds=120, provision_seconds=3600)


@pytest.mark.parametrize(
    ("agent", "now", "liveness"),
    [
        (AgentSnapshot(due=0), 10, Liveness.ON_TIME),
        (AgentSnapshot(due=0), 11, Liveness.SILENT),
        (AgentSnapshot(due=0), 120, Liveness.SILENT),
        (AgentSnapshot(due=0), 121, Liveness.LOST),
        (AgentSnapshot(due=0, connected=False), 3600, Liveness.ON_TIME),
        (AgentSnapshot(due=0, connected=False), 3601, Liveness.NEVER_CONNECTED),
        (AgentSnapshot(due=0, connected=False, expected=False), 9999, Liveness.NOT_EXPECTED),
        (AgentSnapshot(due=3601, starting_since=0), 3601, Liveness.SETUP_HANGS),
        (AgentSnapshot(due=3601, starting_since=0, probe_seconds=1200), 3601, Liveness.ON_TIME),
        (AgentSnapshot(due=0, starting_since=0), 121, Liveness.LOST),
    ],
)
def test_an_agent_is_judged_by_how_late_it_is(agent, now, liveness):
    assert judge_agent(agent, TIMEOUTS, now) is liveness


def test_a_short_limit_still_leaves_a_time_of_silence_before_the_loss():
    seen = [judge_report(0, TIMEOUTS._replace(lost_seconds=4), now) for now in (2, 3, 5)]
    assert seen == [Liveness.ON_TIME, Liveness.SILENT, Liveness.LOST]


@pytest.mark.parametrize(("tick", "outage", "excused"), [(1.1, False, 0), (1.1, True, 1.1), (40, False, 40)])
def test_the_controllers_own_absence_is_nobodys_silence(tick, outage, excused):
    assert excused_seconds(tick, outage) == excused
