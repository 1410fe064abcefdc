import sys

import pytest
import tenacity

from warmfleet.backoff import Backoff


@pytest.mark.parametrize(("failures", "seconds"), [(0, 0), (1, 2), (2, 4), (4, 16), (5, 30), (sys.maxsize, 30)])
def test_the_pause_doubles_up_to_the_longest(failures, seconds):
    assert Backoff(first=2, longest=30).pause(failures) == seconds


def test_tenacity_waits_between_half_of_each_pause_and_all_of_it():
    pauses = []
    retrying = tenacity.Retrying(wait=Backoff(2, 5), stop=tenacity.stop_after_attempt(5), sleep=pauses.append)
    with pytest.raises(tenacity.RetryError):
        retrying(lambda: 1 / 0)
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, [2, 4, 5, 5], strict=True))
