"""The Prometheus metrics that describe the present, and the samples behind the charts.

Labels stay bounded: only shared fleets are named, and those of DAG runs and one-off jobs add up under one value.
"""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.events import JobEnded
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.metrics import Metrics
from warmfleet.model.balancer_protocol import LATENCY_BUCKETS
from warmfleet.model.usage import Load, combined
from warmfleet.model.views import Sample

SAMPLE_SECONDS = 5
KEPT_SAMPLES = 720
_TRANSIENT = "(owned)"
_GAUGES = {
    "fleets": ("Services and pools.", ["kind", "status"]),
    "replicas": ("Replicas and workers that exist.", ["fleet", "kind", "status"]),
    "target_replicas": ("How many there should be.", ["fleet", "kind"]),
    "queue_length": ("Jobs that wait, and batch items that could run.", ["fleet"]),
    "busy_workers": ("Workers with a job or a reservation.", ["fleet"]),
    "running_jobs": ("Jobs that hold a worker.", ["fleet"]),
    "used_cpus": ("CPUs that running jobs keep busy.", ["fleet"]),
    "used_memory_bytes": ("Memory that running jobs hold.", ["fleet"]),
    "used_gpus": ("GPUs that running jobs keep busy.", ["fleet"]),
    "used_gpu_memory_bytes": ("GPU memory that running jobs hold.", ["fleet"]),
}


@dataclass(eq=False)
class Monitoring(Collector):
    _state: State
    _clock: Clock
    _metrics: Metrics
    _queues: Queues
    _jobs_ended: Counter[str] = field(default_factory=Counter, init=False)
    # As tuples: an hour of models for each of hundreds of fleets would be most of the controller's memory.
    _samples: dict[str, deque[tuple[float | None, ...]]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._metrics.registry.register(self)

    def on_job_ended(self, event: JobEnded) -> None:
        self._jobs_ended[event.job.status.value] += 1

    def render(self) -> bytes:
        return generate_latest(self._metrics.registry)

    def samples(self, fleet: Fleet) -> list[Sample]:
        rows = self._samples.get(fleet.id, ())
        return [Sample.model_validate(dict(zip(Sample.model_fields, row, strict=True))) for row in rows]

    async def keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            self._samples = {key: self._samples.get(key) or deque(maxlen=KEPT_SAMPLES) for key in self._state.fleets}
            for fleet in self._state.fleets.values():
                self._samples[fleet.id].append(tuple(vars(self._sample(fleet)).values()))

    def collect(self) -> Iterator[Metric]:
        gauges: dict[str, dict[tuple[str, ...], float]] = {name: defaultdict(float) for name in _GAUGES}
        requests = CounterMetricFamily("warmfleet_requests", "Requests to a shared service.", labels=["fleet"])
        errors = CounterMetricFamily("warmfleet_request_errors", "Its answers of 500 and above.", labels=["fleet"])
        latency = HistogramMetricFamily("warmfleet_request_seconds", "Its time to the first byte.", labels=["fleet"])
        for fleet in self._state.fleets.values():
            shared = fleet.owner is None and fleet.one_off_job is None
            name = fleet.name if shared else _TRANSIENT
            gauges["fleets"][fleet.kind, fleet.status.value] += 1
            gauges["target_replicas"][name, fleet.kind] += fleet.target
            for replica in fleet.replicas.values():
                gauges["replicas"][name, fleet.kind, replica.status.value] += 1
            if fleet.kind == "pool":
                sample = self._sample(fleet)
                pool = self._queues.pool(fleet)
                gauges["queue_length"][(name,)] += pool.queued + sum(each.size for each in pool.backlogs.values())
                gauges["busy_workers"][(name,)] += sample.busy
                gauges["running_jobs"][(name,)] += pool.running
                gauges["used_cpus"][(name,)] += sample.cpus or 0
                gauges["used_memory_bytes"][(name,)] += (sample.memory_mib or 0) * 1024**2
                gauges["used_gpus"][(name,)] += sample.gpus or 0
                gauges["used_gpu_memory_bytes"][(name,)] += (sample.gpu_memory_mib or 0) * 1024**2
            elif shared:
                traffic = fleet.balancer.traffic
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

    def _sample(self, fleet: Fleet) -> Sample:
        now, replicas = self._clock.now(), fleet.replicas.values()
        ready = sum(replica.ready for replica in replicas)
        if fleet.link is not None:
            return fleet.link.traffic.sample(now, fleet.target, sum(each.ready and each.exposed for each in replicas))
        busy = sum(bool(replica.allocations) for replica in replicas)
        queued = self._queues.pool(fleet).waiting
        load = combined(replica.load for replica in replicas) or Load()
        return Sample(at=now, target=fleet.target, ready=ready, busy=busy, queued=queued, **vars(load))
