"""Prometheus metrics, and the samples behind the charts.

Labels stay bounded: only shared fleets are named, and those of DAG runs and one-off jobs add up under one value.
"""

from __future__ import annotations

import asyncio
from collections import Counter as Tally
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from warmfleet.controller.entities import Fleet
from warmfleet.controller.fleets.pool_role import PoolRole
from warmfleet.controller.fleets.role import is_ready
from warmfleet.controller.fleets.service_role import ServiceRole
from warmfleet.model.balancer_protocol import LATENCY_BUCKETS
from warmfleet.model.records import JobRecord
from warmfleet.model.views import Sample

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

SAMPLE_SECONDS = 5
KEPT_SAMPLES = 720
_JOB_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600, 6 * 3600, 24 * 3600)
_STEP_BUCKETS = (0.0001, 0.001, 0.01, 0.1, 1)
_TRANSIENT = "(owned)"


class Metrics(Collector):
    def __init__(self, core: Core) -> None:
        self._core = core
        self._registry = registry = CollectorRegistry()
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
        self._jobs_ended: Tally[str] = Tally()
        # As tuples: an hour of models for each of hundreds of fleets would be most of the controller's memory.
        self._samples: dict[str, deque[tuple[float | None, ...]]] = {}
        ProcessCollector(registry=registry)
        registry.register(self)

    def job_ended(self, job: JobRecord) -> None:
        self._jobs_ended[job.status.value] += 1

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def samples(self, fleet: Fleet) -> list[Sample]:
        rows = self._samples.get(fleet.id, ())
        return [Sample.model_validate(dict(zip(Sample.model_fields, row, strict=True))) for row in rows]

    async def keep_sampling(self) -> None:
        core = self._core
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            self._samples = {key: self._samples.get(key) or deque(maxlen=KEPT_SAMPLES) for key in core.state.fleets}
            for fleet in core.state.fleets.values():
                sample = fleet.role.sample(core.clock.now(), sum(map(is_ready, fleet.replicas.values())))
                self._samples[fleet.id].append(tuple(vars(sample).values()))

    def collect(self) -> Iterator[Metric]:
        gauges: dict[str, Tally[tuple[str, ...]]] = {name: Tally() for name in _GAUGES}
        requests = CounterMetricFamily("warmfleet_requests", "Requests to a shared service.", labels=["fleet"])
        errors = CounterMetricFamily("warmfleet_request_errors", "Its answers of 500 and above.", labels=["fleet"])
        latency = HistogramMetricFamily("warmfleet_request_seconds", "Its time to the first byte.", labels=["fleet"])
        for fleet in self._core.state.fleets.values():
            shared = fleet.owner is None and fleet.one_off_job is None
            name, role = fleet.name if shared else _TRANSIENT, fleet.role
            gauges["fleets"][fleet.kind, fleet.status.value] += 1
            gauges["target_replicas"][name, fleet.kind] += fleet.target
            for replica in fleet.replicas.values():
                gauges["replicas"][name, fleet.kind, replica.status.value] += 1
            if isinstance(role, PoolRole):
                sample = role.sample(0, 0)
                gauges["queue_length"][(name,)] += sample.queued
                gauges["busy_workers"][(name,)] += sample.busy
                gauges["running_jobs"][(name,)] += role.running
            elif isinstance(role, ServiceRole) and shared:
                traffic = role.link.traffic
                requests.add_metric([name], traffic.requests)
                errors.add_metric([name], traffic.errors)
                bounds = (*map(str, LATENCY_BUCKETS), "+Inf")
                latency.add_metric([name], list(zip(bounds, accumulate(traffic.latency), strict=True)), None)
        for name, (description, labels) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"warmfleet_{name}", description, labels=labels)
            for values, count in gauges[name].items():
                gauge.add_metric(values, count)
            yield gauge
        ended = CounterMetricFamily("warmfleet_jobs_ended", "Jobs that have ended.", labels=["status"])
        for status, count in self._jobs_ended.items():
            ended.add_metric([status], count)
        yield from (ended, requests, errors, latency)


_GAUGES = {
    "fleets": ("Services and pools.", ["kind", "status"]),
    "replicas": ("Replicas and workers that exist.", ["fleet", "kind", "status"]),
    "target_replicas": ("How many there should be.", ["fleet", "kind"]),
    "queue_length": ("Jobs that wait, and batch items that could run.", ["fleet"]),
    "busy_workers": ("Workers with a job or a reservation.", ["fleet"]),
    "running_jobs": ("Jobs that hold a worker.", ["fleet"]),
}
