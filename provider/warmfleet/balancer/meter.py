"""Running totals of the traffic, for autoscaling and charts."""

from bisect import bisect_left
from collections import defaultdict

from warmfleet.model.balancer_protocol import FINE_LATENCY_BUCKETS, LATENCY_BUCKETS


class TrafficMeter:
    """Counts the requests of one port. Times come from a monotonic clock."""

    def __init__(self) -> None:
        self.requests = 0
        self.errors = 0
        self.open = 0
        self.latency = [0] * (len(LATENCY_BUCKETS) + 1)
        self.fine_latency: defaultdict[int, int] = defaultdict(int)
        self._busy_seconds = 0.0
        self._changed_at = 0.0

    def busy_seconds(self, now: float) -> float:
        """Return the time for which requests have been open, summed over all requests."""
        return self._busy_seconds + self.open * (now - self._changed_at)

    def begin(self, now: float) -> None:
        self._busy_seconds, self._changed_at = self.busy_seconds(now), now
        self.requests += 1
        self.open += 1

    def answer(self, status: int, seconds: float) -> None:
        self.latency[bisect_left(LATENCY_BUCKETS, seconds)] += 1
        self.fine_latency[bisect_left(FINE_LATENCY_BUCKETS, seconds)] += 1
        if status >= 500:
            self.errors += 1

    def end(self, now: float) -> None:
        self._busy_seconds, self._changed_at = self.busy_seconds(now), now
        self.open -= 1
