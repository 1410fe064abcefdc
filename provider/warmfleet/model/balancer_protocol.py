"""The exchange between a service's balancer and the controller: `POST /v1/balancer/exchange`.

A long poll, answered as soon as the configuration differs from the one that the balancer has `applied`. To report
early, the balancer starts a new exchange; one with an older `number` is ignored. HTTP 410 means: exit.
"""

from typing import Annotated, Literal

from pydantic import Field

from warmfleet.model.base import Count, Report
from warmfleet.model.limits import MAX_WAIT_SECONDS

# Upper bounds in seconds; one more bucket holds the rest.
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)


class Route(Report):
    replica_id: int
    host: str
    port: int
    weight: float = 1  # what it can take, for `instance_aware_least_load`


class BalancerConfig(Report):
    revision: str  # a hash of the rest
    routes: tuple[Route, ...] = ()
    preview_routes: tuple[Route, ...] | None = None  # None: no candidate, so the preview port answers 404
    policy: Literal["least_load", "round_robin", "instance_aware_least_load"] = "least_load"
    stream_timeout_seconds: float = 120
    max_body_bytes: int | None = None
    auth_token: str | None = None
    tls_key_pem: str | None = None
    tls_cert_pem: str | None = None
    hold_seconds: float = 120  # how long a request may wait for a ready replica
    hold_requests: int = 1000  # how many may


class BalancerReport(Report):
    """Totals count from the start of this process, which `session` names.

    It is sent at once when a configuration has been applied, when a request starts to wait for a replica, and when a
    replica that is no longer routed finishes its last request; otherwise every second while there is traffic.
    """

    number: Count
    session: Annotated[str, Field(max_length=100)]
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0
    applied: Annotated[str, Field(max_length=100)] | None = None  # so its ports listen, with these routes
    problem: Annotated[str, Field(max_length=2000)] | None = None  # why the last configuration was not applied whole
    requests: Count = 0  # on arrival at the main port, after the token check
    preview_requests: Count = 0
    errors: Count = 0  # answers of 500 and above
    busy_seconds: Annotated[float, Field(ge=0)] = 0  # the integral over time of requests in flight or held
    latency: Annotated[tuple[Count, ...], Field(max_length=64)] = ()  # totals for each bucket, to the first byte
    held: Count = 0  # waiting for a replica now
    in_flight: dict[int, Count] = Field(default_factory=dict)  # by replica id, including those no longer routed
    # Lines for the balancer's log, and the number of the first. An exchange that carries any is answered at once.
    log: Annotated[tuple[Annotated[str, Field(max_length=4000)], ...], Field(max_length=1000)] = ()
    log_start: Count = 0


class BalancerOrders(Report):
    number: int
    superseded: bool = False  # then it acknowledges nothing
    config: BalancerConfig | None = None  # None: unchanged
    lifetime: float | None = None  # seconds from now, after which the balancer exits
