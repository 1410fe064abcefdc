from warmfleet.balancer.log import BalancerLog
from warmfleet.balancer.meter import TrafficMeter


def test_busy_seconds_is_the_integral_of_open_requests():
    meter = TrafficMeter()
    meter.begin(100)
    meter.begin(101)
    meter.end(103)
    assert meter.busy_seconds(110) == 3 + 9


def test_a_latency_on_a_bound_falls_in_that_bucket():
    meter = TrafficMeter()
    for seconds in (0.001, 0.0011, 61):
        meter.answer(200, seconds)
    assert (meter.latency[:2], meter.latency[-1]) == ([1, 1], 1)


def test_lines_keep_their_numbers_when_old_ones_are_dropped():
    log = BalancerLog()
    for number in range(1500):
        log.write(str(number))
    assert (log.start, log.lines[0].split()[1]) == (500, "500")
    log.acknowledge(200)
    log.acknowledge(1499)
    assert (log.start, len(log.lines)) == (1499, 1)


def test_a_line_stays_one_short_line():
    log = BalancerLog()
    log.write("a\nb\x1b\udce9" * 2000)
    assert log.lines[0].isprintable()
    assert len(log.lines[0]) < 4000


def test_a_flood_of_warnings_is_sampled():
    log = BalancerLog()
    for _ in range(1000):
        log.warn("refused")
    assert len(log.lines) < 100
    assert any("left out" in line for line in log.lines)
