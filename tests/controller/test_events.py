import pytest

from warmfleet.controller.state.events import EventBus


def test_an_event_that_a_handler_publishes_waits_for_the_handlers_before_it():
    bus, heard = EventBus(), []

    def first(number):
        bus.publish("consequence")
        heard.append(number)

    bus.subscribe(int, first, lambda number: heard.append(-number))
    bus.subscribe(str, heard.append)
    bus.publish(1)
    assert heard == [1, -1, "consequence"]


def test_a_handler_that_raises_keeps_no_other_from_hearing():
    bus, heard = EventBus(), []
    bus.subscribe(int, lambda number: 1 / number, heard.append)
    with pytest.raises(ZeroDivisionError):
        bus.publish(0)
    bus.publish(1)
    assert heard == [0, 1]
