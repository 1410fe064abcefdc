"""The percentiles of the latency chart, from the balancer's count to the controller's sample."""

import math

from hypothesis import given
from hypothesis import strategies as st

from warmfleet.balancer.meter import TrafficMeter
from warmfleet.controller.state.traffic import Traffic
from warmfleet.model.balancer_protocol import BalancerReport

LATENCIES = st.lists(st.floats(-5, 4.9).map(lambda power: 10**power), min_size=1, max_size=50)


def samples_of(*periods, unsent=None):
    """Answer each period's requests, and return the sample that follows each period."""
    meter, traffic, samples = TrafficMeter(), Traffic(0), []
    for now, latencies in enumerate(([], *periods)):
        for seconds in latencies:
            meter.answer(200, seconds)
        report = BalancerReport(number=now, session="s", latency=meter.latency, fine_latency=meter.fine_latency)
        traffic.take(BalancerReport.model_validate_json(report.model_dump_json(exclude=unsent)), now)
        samples.append(traffic.sample(now, 1, 1))
    return samples[1:]


@given(st.lists(LATENCIES, min_size=1, max_size=3))
def test_each_samples_percentiles_are_within_five_percent_at_any_latency(periods):
    for latencies, sample in zip(periods, samples_of(*periods), strict=True):
        for share, shown in ((0.5, sample.latency_p50), (0.95, sample.latency_p95)):
            exact = sorted(latencies)[math.ceil(len(latencies) * share) - 1]
            assert abs(shown / exact - 1) <= 0.0501


def test_a_period_without_requests_has_no_latency():
    _, quiet = samples_of([1.06], [])
    assert (quiet.latency_p50, quiet.latency_p95, quiet.latency_is_rough) == (None, None, False)


def test_a_balancer_of_the_first_release_gives_the_middle_of_its_wide_buckets():
    (sample,) = samples_of([1.06, 1.06, 70], unsent={"fine_latency"})
    assert (sample.latency_p50, sample.latency_p95, sample.latency_is_rough) == (1.75, 60, True)
