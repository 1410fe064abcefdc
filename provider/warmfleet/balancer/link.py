"""The balancer's side of `model.balancer_protocol`. While the controller is away, the routes stay as they are."""

import asyncio
import time
import uuid

import aiohttp
from pydantic import ValidationError

from warmfleet.balancer.launch import BalancerLaunch
from warmfleet.balancer.listeners import Listeners
from warmfleet.balancer.log import BalancerLog
from warmfleet.balancer.proxy import Proxy
from warmfleet.model.balancer_protocol import EDITION, BalancerConfig, BalancerOrders, BalancerReport, Route
from warmfleet.model.base import API_VERSION, API_VERSION_HEADER
from warmfleet.tls import client_context

_BUSY_WAIT_SECONDS = 1
_IDLE_WAIT_SECONDS = 30
_ANSWER_SECONDS = 15
# Reports are at least this far apart, so that a burst of changes shares one report.
_REPORT_GAP_SECONDS = 0.02
# The address of a controller's pod that is gone does not refuse a connection, but ignores it.
_CONNECT_SECONDS = 3
# Fixed, not a back-off: new routes must arrive as soon as the controller is back.
_RETRY_SECONDS = 0.25


class ControllerLink:
    """Reports traffic and log lines to the controller, and applies the configuration that comes back."""

    def __init__(
        self, launch: BalancerLaunch, proxy: Proxy, listeners: Listeners, log: BalancerLog, stop: asyncio.Event
    ):
        self._launch = launch
        self._proxy = proxy
        self._listeners = listeners
        self._log = log
        self._stop = stop
        self._session = uuid.uuid4().hex
        self._number = 0
        self._last_applied_answer = 0
        self._applied_revision: str | None = None
        self._reported_requests = 0
        self._traffic_at = self._logged_at = 0.0
        self._in_long_poll = False
        self._lost = False
        self._expiry: asyncio.TimerHandle | None = None
        log.on_write = self._end_long_poll

    def _end_long_poll(self) -> None:
        if self._in_long_poll:
            self._proxy.report_due.set()

    async def run(self) -> None:
        headers = {
            "Authorization": f"Bearer {self._launch.token}",
            "Content-Type": "application/json",
            API_VERSION_HEADER: str(API_VERSION),
        }
        trust = client_context(ca_pem=self._launch.ca_pem)
        exchanges: set[asyncio.Task[None]] = set()
        async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(ssl=trust)) as http:
            try:
                while True:
                    await self._report(http, exchanges)
            finally:
                for exchange in exchanges:
                    exchange.cancel()

    async def _report(self, http: aiohttp.ClientSession, exchanges: set[asyncio.Task[None]]) -> None:
        """Start an exchange, and return when it is time for the next."""
        # Earlier exchanges keep running, since one may be about to bring a configuration, but they must not pile up.
        if len(exchanges) > 3:
            await asyncio.wait(exchanges, return_when=asyncio.FIRST_COMPLETED)
        for ended in [exchange for exchange in exchanges if exchange.done()]:
            exchanges.remove(ended)
            ended.result()
        self._proxy.report_due.clear()
        exchange = asyncio.create_task(self._exchange(http, self._build_report()))
        exchanges.add(exchange)
        await asyncio.sleep(_REPORT_GAP_SECONDS)
        report_due = asyncio.create_task(self._proxy.report_due.wait())
        try:
            await asyncio.wait([exchange, report_due], return_when=asyncio.FIRST_COMPLETED)
        finally:
            report_due.cancel()

    def _build_report(self) -> BalancerReport:
        main, preview = self._proxy.main, self._proxy.preview
        requests = main.meter.requests + preview.meter.requests
        now = time.monotonic()
        if requests != self._reported_requests or self._proxy.busy:
            self._traffic_at = now
        if self._log.lines:
            self._logged_at = now
        self._proxy.idle = now - self._traffic_at >= _BUSY_WAIT_SECONDS
        self._in_long_poll = self._proxy.idle and now - self._logged_at >= _BUSY_WAIT_SECONDS
        self._reported_requests = requests
        self._number += 1
        return BalancerReport(
            number=self._number,
            name=self._launch.name,
            session=self._session,
            edition=EDITION,
            wait=_IDLE_WAIT_SECONDS if self._in_long_poll else _BUSY_WAIT_SECONDS,
            applied=self._applied_revision,
            problem=self._listeners.problem,
            requests=main.meter.requests,
            preview_requests=preview.meter.requests,
            errors=main.meter.errors,
            busy_seconds=main.meter.busy_seconds(now),
            latency=tuple(main.meter.latency),
            fine_latency=main.meter.fine_latency,
            held=main.held + preview.held,
            in_flight=self._proxy.routing_table.in_flight(),
            log=tuple(self._log.lines),
            log_start=self._log.start,
        )

    async def _exchange(self, http: aiohttp.ClientSession, report: BalancerReport) -> None:
        url = f"{self._launch.controller_url.rstrip('/')}/v1/balancer/exchange"
        timeout = aiohttp.ClientTimeout(total=report.wait + _ANSWER_SECONDS, sock_connect=_CONNECT_SECONDS)
        try:
            async with http.post(url, data=report.model_dump_json(), timeout=timeout, allow_redirects=False) as answer:
                body = await answer.read()
            if answer.status == 410:
                self._stop.set()
                return
            if answer.status != 200:
                await self._pause_after_failure(f"it answers {answer.status}")
                return
            orders = BalancerOrders.model_validate_json(body)
        except (aiohttp.ClientError, OSError, asyncio.TimeoutError, ValidationError) as error:
            # Only the error's type is logged: a validation error quotes the configuration, which holds keys.
            await self._pause_after_failure(type(error).__name__)
            return
        if self._lost:
            self._lost = False
            self._log.write("The controller answers again.")
        if not orders.superseded and report.number > self._last_applied_answer:
            self._last_applied_answer = report.number
            self._log.acknowledge(report.log_start + len(report.log))
            self._apply_orders(orders)

    async def _pause_after_failure(self, trouble: str) -> None:
        if not self._lost:
            self._log.write(f"Lost the controller at {self._launch.controller_url} ({trouble}). Routes stay.")
        self._lost = True
        await asyncio.sleep(_RETRY_SECONDS)

    def _apply_orders(self, orders: BalancerOrders) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        if orders.lifetime is not None:
            self._expiry = asyncio.get_running_loop().call_later(max(orders.lifetime, 0), self._stop.set)
        config = orders.config
        if config is not None and config.revision != self._applied_revision:
            # The proxy comes first, so that it demands the token and TLS before any connection is accepted.
            self._proxy.apply(config)
            self._listeners.apply(config)
            self._applied_revision = config.revision
            self._log.write(_describe(config))
            if self._listeners.problem:
                self._log.write(self._listeners.problem)
            self._proxy.report_due.set()


def _describe(config: BalancerConfig) -> str:
    def names(routes: tuple[Route, ...]) -> str:
        return ", ".join(f"replica {route.replica_id} ({route.host}:{route.port})" for route in routes) or "no replica"

    preview = "" if config.preview_routes is None else f" The preview goes to {names(config.preview_routes)}."
    return f"Routing by {config.policy} to {names(config.routes)}.{preview}"
