"""The Prometheus metrics that count what happens. Those that describe the present are worked out at each scrape."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

_JOB_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600, 6 * 3600, 24 * 3600)
_STEP_BUCKETS = (0.0001, 0.001, 0.01, 0.1, 1)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.wait_seconds = Histogram(
            "warmfleet_job_wait_seconds", "From submission to the first start.", buckets=_JOB_BUCKETS, registry=registry
        )
        self.run_seconds = Histogram(
            "warmfleet_job_run_seconds", "The length of an attempt.", buckets=_JOB_BUCKETS, registry=registry
        )
        self.reconcile_seconds = Histogram(
            "warmfleet_reconcile_seconds", "One step for one fleet.", buckets=_STEP_BUCKETS, registry=registry
        )
        self.launches = Counter("warmfleet_launches", "Replicas launched.", ["backend"], registry=registry)
        self.replica_failures = Counter(
            "warmfleet_replica_failures", "Replicas that failed or were lost.", ["backend", "status"], registry=registry
        )
        ProcessCollector(registry=registry)
