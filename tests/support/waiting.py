import time


def wait_until(condition, timeout=60, what=None):
    """Return the first true value of `condition()`, or fail."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
