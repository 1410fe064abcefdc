"""A service's load, worked out from the running totals that its balancers report."""

from collections import Counter, deque
from itertools import accumulate
from typing import NamedTuple

from warmfleet.model.balancer_protocol import FINE_LATENCY_BUCKETS, LATENCY_BUCKETS, BalancerReport
from warmfleet.model.views import Sample
from warmfleet.policy.autoscaling import Load

_LONGEST_WINDOW_SECONDS = 300


class _Step(NamedTuple):
    at: float
    seconds: float  # that it covers, up to `at`
    requests: int
    busy_seconds: float


class Traffic:
    def __init__(self, now: float) -> None:
        # Totals since the controller started, over all balancers and their restarts.
        self.requests = 0
        self.errors = 0
        self.latency = [0] * (len(LATENCY_BUCKETS) + 1)
        self._waiting: set[str] = set()  # the balancers that have open requests
        self._last: dict[str, tuple[BalancerReport, float]] = {}  # each balancer's latest report, and its time
        self._steps: deque[_Step] = deque()
        self._sampled = (now, 0, 0)
        self._unsampled: Counter[float] = Counter()  # the requests since the last sample, by latency

    def take(self, report: BalancerReport, now: float) -> bool:
        """Add a report to the totals, and return whether there was traffic since the last one."""
        last, last_at = self._last.get(report.name, (report, now))
        last = last if last.session == report.session else report
        # While there is traffic the balancer reports every second, so a longer gap was a quiet one.
        seconds = min(now - last_at, 1.5)
        self._last[report.name] = report, now
        waiting = bool(report.held or any(report.in_flight.values()))
        (self._waiting.add if waiting else self._waiting.discard)(report.name)
        requests = max(0, report.requests - last.requests)
        busy_seconds = max(0.0, report.busy_seconds - last.busy_seconds)
        self.requests += requests
        self.errors += max(0, report.errors - last.errors)
        self._take_latencies(report, last)
        if requests or busy_seconds:
            self._steps.append(_Step(now, max(seconds, 1e-3), requests, busy_seconds))
        while self._steps and self._steps[0].at < now - _LONGEST_WINDOW_SECONDS:
            self._steps.popleft()
        return waiting or requests > 0 or report.preview_requests > last.preview_requests

    def interrupt(self, name: str) -> None:
        """Note that a balancer has exited or is lost, and its open requests with it."""
        self._waiting.discard(name)
        self._last.pop(name, None)

    def load(self, now: float, window: float) -> Load:
        """Return the average load over the last `window` seconds."""
        requests = busy_seconds = 0.0
        for step in reversed(self._steps):
            inside = min(1.0, (step.at - (now - window)) / step.seconds)
            if inside <= 0:
                break
            requests += step.requests * inside
            busy_seconds += step.busy_seconds * inside
        return Load(requests / window, busy_seconds / window, bool(self._waiting))

    def sample(self, now: float, target: int, ready: int) -> Sample:
        """Return the rates and latencies since the last sample."""
        (at, requests, errors), counts = self._sampled, self._unsampled
        self._sampled, self._unsampled = (now, self.requests, self.errors), Counter()
        seconds = max(now - at, 1e-3)
        return Sample(
            at=now,
            target=target,
            ready=ready,
            requests_per_second=(self.requests - requests) / seconds,
            errors_per_second=(self.errors - errors) / seconds,
            latency_p50=_quantile(counts, 0.5),
            latency_p95=_quantile(counts, 0.95),
            latency_is_rough=any(any(last.latency) and not last.fine_latency for last, _ in self._last.values()),
        )

    def _take_latencies(self, report: BalancerReport, last: BalancerReport) -> None:
        coarse = Counter(dict(enumerate(report.latency[: len(self.latency)]))) - Counter(dict(enumerate(last.latency)))
        for index, count in coarse.items():
            self.latency[index] += count
        fine = Counter(report.fine_latency) - Counter(last.fine_latency)
        bounds, counts = (FINE_LATENCY_BUCKETS, fine) if report.fine_latency else (LATENCY_BUCKETS, coarse)
        self._unsampled.update({_middle(bounds, index): count for index, count in counts.items()})


def _quantile(counts: Counter[float], share: float) -> float | None:
    """Return the least of the counted latencies that this share of the requests did not exceed."""
    rank, latencies = counts.total() * share, sorted(counts)
    reached = accumulate(counts[latency] for latency in latencies)
    return next((latency for latency, count in zip(latencies, reached, strict=True) if count >= rank), None)


def _middle(bounds: tuple[float, ...], index: int) -> float:
    """Return the latency that stands for a bucket. The last bucket has no upper bound, so its lower one is used."""
    return ((bounds[index - 1] if index else 0) + bounds[min(index, len(bounds) - 1)]) / 2
