from warmfleet.balancer.journal import Journal
from warmfleet.balancer.meter import Meter


def test_busy_seconds_is_the_integral_of_open_requests():
    meter = Meter()
    meter.begin(100)
    meter.begin(101)
    meter.end(103)
    assert meter.busy_seconds(110) == 3 + 9


def test_a_latency_on_a_bound_falls_in_that_bucket():
    meter = Meter()
    for seconds in (0.001, 0.0011, 61):
        meter.answer(200, seconds)
    assert (meter.latency[:2], meter.latency[-1]) == ([1, 1], 1)


def test_lines_keep_their_numbers_when_old_ones_are_dropped():
    journal = Journal()
    for number in range(1500):
        journal.write(str(number))
    assert (journal.start, journal.lines[0].split()[1]) == (500, "500")
    journal.acknowledge(200)
    journal.acknowledge(1499)
    assert (journal.start, len(journal.lines)) == (1499, 1)


def test_a_line_stays_one_short_line():
    journal = Journal()
    journal.write("a\nb\x1b\udce9" * 2000)
    assert journal.lines[0].isprintable()
    assert len(journal.lines[0]) < 4000


def test_a_flood_of_warnings_is_sampled():
    journal = Journal()
    for _ in range(1000):
        journal.warn("refused")
    assert len(journal.lines) < 100
    assert any("left out" in line for line in journal.lines)
