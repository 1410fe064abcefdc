"""The messages between a service's balancer and the controller, in `POST /v1/balancer/exchange`.

An exchange is a long poll, which the controller answers as soon as the configuration differs from the configuration
that the balancer has `applied`. To report early, the balancer starts a new exchange; the controller ignores an
exchange with an older `number`. HTTP 410 means that the balancer must exit.
"""

from typing import Annotated, Literal

from pydantic import Field

from warmfleet.model.base import Count, Report
from warmfleet.model.limits import MAX_WAIT_SECONDS

# Rises when the configuration gains a field that older balancers would ignore. Release 0.1.0 is edition 1.
EDITION = 2
# The upper bound of each bucket, in seconds. One more bucket holds all slower requests.
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
# Buckets for percentiles, bounded by every number of two significant digits from 10 microseconds to a day. The middle
# of such a bucket is within 5% of all that it holds. Reports name a bucket by its index, so these must never change.
FINE_LATENCY_BUCKETS = tuple(digits * 10.0**power for power in range(-6, 4) for digits in range(10, 100))


class Route(Report):
    """A replica to which the balancer may send requests."""

    replica_id: int
    host: str
    port: int
    weight: float = 1  # the replica's relative capacity, for `instance_aware_least_load`


class PortAccess(Report):
    """What one of a balancer's ports demands of its clients."""

    auth_token: str | None = None
    tls_key_pem: str | None = None
    tls_cert_pem: str | None = None

    @property
    def uses_tls(self) -> bool:
        return self.tls_cert_pem is not None or self.tls_key_pem is not None


class BalancerConfig(Report):
    """Where a balancer sends requests, and the rules that it applies to them."""

    revision: str  # a hash of the other fields
    routes: tuple[Route, ...] = ()
    preview_routes: tuple[Route, ...] | None = None  # None: no version is pending, so the preview port answers 404
    policy: Literal["least_load", "round_robin", "instance_aware_least_load"] = "least_load"
    stream_timeout_seconds: float = 120
    max_body_bytes: int | None = None
    auth_token: str | None = None
    tls_key_pem: str | None = None
    tls_cert_pem: str | None = None
    hold_seconds: float = 120  # how long a request may wait for a ready replica
    hold_requests: int = 1000  # how many requests may wait at once
    # Release 0.1.0 ignores the rest.
    preview_access: PortAccess | None = None  # None: the same as on the main port
    trusted_proxies: tuple[str, ...] = ()  # the networks whose `X-Forwarded-Proto` and `X-Forwarded-Host` are kept

    @property
    def accesses(self) -> tuple[PortAccess, PortAccess]:
        """What the main port and the preview port demand."""
        main = PortAccess(auth_token=self.auth_token, tls_key_pem=self.tls_key_pem, tls_cert_pem=self.tls_cert_pem)
        return main, self.preview_access or main


class BalancerReport(Report):
    """The balancer's half of an exchange: its configuration's revision and its traffic.

    Totals count from the start of the balancer's process, which `session` names. A report is sent at once when a
    configuration has been applied, when a request starts to wait for a replica, and when a replica that is no longer
    routed finishes its last request. Otherwise a report is sent every second while there is traffic.
    """

    number: Count
    name: Annotated[str, Field(max_length=100)] = ""  # of its pod, if it is one of several
    session: Annotated[str, Field(max_length=100)]
    edition: Count = 1
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0
    # The revision of the configuration in force: the balancer's ports are listening, with that revision's routes.
    applied: Annotated[str, Field(max_length=100)] | None = None
    problem: Annotated[str, Field(max_length=2000)] | None = None  # why it cannot serve as it is configured
    requests: Count = 0  # counted on arrival at the main port, after the token check
    preview_requests: Count = 0
    errors: Count = 0  # responses with a status of 500 or above
    busy_seconds: Annotated[float, Field(ge=0)] = 0  # the integral over time of requests in flight or held
    latency: Annotated[tuple[Count, ...], Field(max_length=64)] = ()  # a total for each bucket of time to first byte
    # The same for `FINE_LATENCY_BUCKETS`, by index and without empty buckets. Release 0.1.0 does not send it.
    fine_latency: dict[Annotated[int, Field(ge=0, le=len(FINE_LATENCY_BUCKETS))], Count] = Field(default_factory=dict)
    held: Count = 0  # the requests that are waiting for a replica now
    in_flight: dict[int, Count] = Field(default_factory=dict)  # by replica id, including those no longer routed
    # Lines for the balancer's log, numbered from `log_start`. An exchange that carries lines is answered at once.
    log: Annotated[tuple[Annotated[str, Field(max_length=4000)], ...], Field(max_length=1000)] = ()
    log_start: Count = 0


class BalancerOrders(Report):
    """The controller's half of an exchange."""

    number: int
    superseded: bool = False  # a newer exchange has begun, so this answer acknowledges nothing
    config: BalancerConfig | None = None  # None: unchanged
    lifetime: float | None = None  # seconds from now, after which the balancer exits
