"""The balancer's side of `model.balancer_protocol`. While the controller is away, nothing changes."""

import asyncio
import ssl
import time
import uuid

import aiohttp
from pydantic import ValidationError

from warmfleet.balancer.journal import Journal
from warmfleet.balancer.launch import Launch
from warmfleet.balancer.listeners import Listeners
from warmfleet.balancer.proxy import Proxy
from warmfleet.model.balancer_protocol import BalancerConfig, BalancerOrders, BalancerReport, Route
from warmfleet.model.base import API_VERSION, API_VERSION_HEADER

_BUSY_WAIT_SECONDS = 1
_IDLE_WAIT_SECONDS = 30
_ANSWER_SECONDS = 15
# News that comes sooner than this after a report shares the next one.
_REPORT_GAP_SECONDS = 0.02
_RETRY_SECONDS = 0.25


class Link:
    def __init__(self, launch: Launch, proxy: Proxy, listeners: Listeners, journal: Journal, stop: asyncio.Event):
        self._launch = launch
        self._proxy = proxy
        self._listeners = listeners
        self._journal = journal
        self._stop = stop
        self._session = uuid.uuid4().hex
        self._number = 0
        self._obeyed = 0
        self._obeying = asyncio.Lock()
        self._applied: str | None = None
        self._reported_requests = 0
        self._traffic_at = self._logged_at = 0.0
        self._resting = False  # in a long poll
        self._lost = False
        self._expiry: asyncio.TimerHandle | None = None
        journal.on_write = self._end_rest

    def _end_rest(self) -> None:
        if self._resting:
            self._proxy.news.set()

    async def run(self) -> None:
        headers = {
            "Authorization": f"Bearer {self._launch.token}",
            "Content-Type": "application/json",
            API_VERSION_HEADER: str(API_VERSION),
        }
        trust = ssl.create_default_context(cadata=self._launch.ca_pem)
        # From Python 3.13 on, this would refuse an authority made with a plain `openssl req -x509`.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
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
        # An overtaken exchange runs on, for it may be about to bring a configuration; but they must not pile up.
        if len(exchanges) > 3:
            await asyncio.wait(exchanges, return_when=asyncio.FIRST_COMPLETED)
        for ended in [exchange for exchange in exchanges if exchange.done()]:
            exchanges.remove(ended)
            ended.result()
        self._proxy.news.clear()
        exchange = asyncio.create_task(self._exchange(http, self._snapshot()))
        exchanges.add(exchange)
        await asyncio.sleep(_REPORT_GAP_SECONDS)
        news = asyncio.create_task(self._proxy.news.wait())
        try:
            await asyncio.wait([exchange, news], return_when=asyncio.FIRST_COMPLETED)
        finally:
            news.cancel()

    def _snapshot(self) -> BalancerReport:
        main, preview = self._proxy.main, self._proxy.preview
        requests = main.meter.requests + preview.meter.requests
        now = time.monotonic()
        if requests != self._reported_requests or main.meter.open or preview.meter.open:
            self._traffic_at = now
        if self._journal.lines:
            self._logged_at = now
        self._proxy.idle = now - self._traffic_at >= _BUSY_WAIT_SECONDS
        self._resting = self._proxy.idle and now - self._logged_at >= _BUSY_WAIT_SECONDS
        self._reported_requests = requests
        self._number += 1
        return BalancerReport(
            number=self._number,
            session=self._session,
            wait=_IDLE_WAIT_SECONDS if self._resting else _BUSY_WAIT_SECONDS,
            applied=self._applied,
            problem=self._listeners.problem,
            requests=main.meter.requests,
            preview_requests=preview.meter.requests,
            errors=main.meter.errors,
            busy_seconds=main.meter.busy_seconds(now),
            latency=tuple(main.meter.latency),
            held=main.held + preview.held,
            in_flight=self._proxy.roster.in_flight(),
            log=tuple(self._journal.lines),
            log_start=self._journal.start,
        )

    async def _exchange(self, http: aiohttp.ClientSession, report: BalancerReport) -> None:
        url = f"{self._launch.controller_url.rstrip('/')}/v1/balancer/exchange"
        timeout = aiohttp.ClientTimeout(total=report.wait + _ANSWER_SECONDS)
        try:
            async with http.post(url, data=report.model_dump_json(), timeout=timeout, allow_redirects=False) as answer:
                body = await answer.read()
            if answer.status == 410:
                self._stop.set()
                return
            if answer.status != 200:
                await self._back_off(f"it answers {answer.status}")
                return
            orders = BalancerOrders.model_validate_json(body)
        except (aiohttp.ClientError, OSError, asyncio.TimeoutError, ValidationError) as error:
            # Only the type: a validation error quotes the configuration, and so its keys.
            await self._back_off(type(error).__name__)
            return
        if self._lost:
            self._lost = False
            self._journal.write("The controller answers again.")
        async with self._obeying:
            if not orders.superseded and report.number > self._obeyed:
                self._obeyed = report.number
                self._journal.acknowledge(report.log_start + len(report.log))
                await self._obey(orders)

    async def _back_off(self, trouble: str) -> None:
        if not self._lost:
            self._journal.write(f"Lost the controller at {self._launch.controller_url} ({trouble}). Routes stay.")
        self._lost = True
        await asyncio.sleep(_RETRY_SECONDS)

    async def _obey(self, orders: BalancerOrders) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        if orders.lifetime is not None:
            self._expiry = asyncio.get_running_loop().call_later(max(orders.lifetime, 0), self._stop.set)
        config = orders.config
        if config is not None and config.revision != self._applied:
            # The token and the demand for TLS hold before a connection is accepted.
            self._proxy.apply(config)
            await self._listeners.apply(config)
            self._applied = config.revision
            self._journal.write(_describe(config))
            if self._listeners.problem:
                self._journal.write(self._listeners.problem)
            self._proxy.news.set()


def _describe(config: BalancerConfig) -> str:
    def names(routes: tuple[Route, ...]) -> str:
        return ", ".join(f"replica {route.replica_id} ({route.host}:{route.port})" for route in routes) or "no replica"

    preview = "" if config.preview_routes is None else f" The preview goes to {names(config.preview_routes)}."
    return f"Routing by {config.policy} to {names(config.routes)}.{preview}"
