"""The part of `Client` that its fleet methods and its job methods share: sending calls, finding fleets and waiting."""

import contextlib
import copy
import os
from collections.abc import Iterable
from typing import TypeVar

from warmfleet.client.deadline import Deadline, Interval
from warmfleet.client.handles import FleetHandle, FleetRef, JobRef, job_id, missing_fleet, require_kind
from warmfleet.client.http import calls
from warmfleet.client.http.retries import DEFAULT_REQUEST_TIMEOUT, DEFAULT_RETRY_SECONDS
from warmfleet.client.http.target import Locator
from warmfleet.client.http.transport import Transport
from warmfleet.client.http.wire import Call, T
from warmfleet.client.uploads.uploader import Uploader
from warmfleet.client.waiting.waiters import View, Waiter, WaitState
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import NotFoundError, WaitTimeoutError, WarmfleetError
from warmfleet.model.views import Fleet

Self = TypeVar("Self", bound="BaseClient")


class BaseClient:
    """The base of `Client`, which holds its settings and its transport."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        retry_seconds: float = DEFAULT_RETRY_SECONDS,
        request_timeout: float = DEFAULT_REQUEST_TIMEOUT,
        allow_embedded: bool = True,
        start_embedded: bool = True,
        label: str | None = None,
        controller_id: str | None = None,
        use_proxy: bool = False,
    ) -> None:
        """Make a client. Nothing is contacted or started until the first call.

        :param url: by default `WARMFLEET_URL`, else the embedded controller.
        :param token: by default `WARMFLEET_TOKEN`, else the token in the state folder.
        :param ca_file: the authority that signed the controller's certificate; by default `WARMFLEET_CA_FILE`.
        :param retry_seconds: how long to retry connection errors, 429 and 5xx.
        :param request_timeout: how long the controller may be silent before a try counts as failed.
        :param allow_embedded: if False, having no URL is an error.
        :param start_embedded: if False, an embedded controller is used only if it runs; else `NotRunningError`.
        :param label: where the settings came from, such as "connection 'prod'", for error messages.
        :param controller_id: if given, any other controller answers `WrongControllerError`.
        :param use_proxy: if True, HTTP_PROXY, HTTPS_PROXY and NO_PROXY apply to `url`; else they are ignored.
        """
        locator = Locator(url, token, ca_file, allow_embedded, start_embedded, label, use_proxy)
        self._transport = Transport(locator, retry_seconds, request_timeout)
        self._controller_id = controller_id
        self._applied_versions: dict[str, int] = {}

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._transport.locator.who}>"

    def close(self) -> None:
        """Close the idle connections of all threads. Fleets and jobs keep running, and a later call connects again."""
        self._transport.close()

    def pinned(self: Self, controller_id: str | None) -> Self:
        """Return a client on the same connections that gets `WrongControllerError` from any other controller."""
        pinned = copy.copy(self)
        pinned._controller_id = controller_id
        return pinned

    def fleets(self, *, pattern: str | None = None, kind: FleetKind | None = None) -> list[Fleet]:
        """Return all fleets, or those whose name matches a glob."""
        return self._send(calls.fleets(None, pattern, kind))

    def find(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet | None:
        """Return the fleet as `status` does, or None if there is no such fleet."""
        found = None
        if isinstance(fleet, str):
            found = next((each for each in self._send(calls.fleets(fleet, None, None)) if each.name == fleet), None)
        else:
            with contextlib.suppress(NotFoundError):
                found = self._send(calls.fleet(FleetHandle.of(fleet)))
        if found:
            require_kind(found, kind)
        return found

    def status(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet:
        """Return the fleet as it is now. A fleet of another `kind` is a `ConflictError`."""
        if found := self.find(fleet, kind=kind):
            return found
        raise self._transport.locator.explain(missing_fleet(fleet, kind))

    def keepalive(self, *, fleets: Iterable[FleetRef] = (), jobs: Iterable[JobRef] = ()) -> None:
        """Restart the default lifetime of these fleets, and of the pools of these jobs."""
        self._send(calls.keepalive([self._handle(fleet).id for fleet in fleets], [job_id(job) for job in jobs]))

    def wait_for(
        self, waiter: Waiter[View], *, current: View | None = None, keepalive_seconds: float | None = None
    ) -> View | None:
        """Drive a waiter with long polls, and return what reached its goal, or None for a fleet that is gone.

        :param current: the job or fleet as the caller has just read it, which saves the first read.
        :param keepalive_seconds: how often to push the default lifetime of the fleet or the job's pool back meanwhile.
        """
        keepalive, view = Interval(keepalive_seconds), current
        while view is None or (state := waiter.observe(view)) is WaitState.WAITING:
            if keepalive.due():
                self._send(calls.keepalive(*waiter.topics))
            try:
                view = self._send(waiter.read(waiter.deadline.poll(keepalive_seconds)), waiter.deadline)
            except NotFoundError as error:
                waiter.observe_missing(error)
                return None
        if state is WaitState.OVERDUE:
            raise self._timeout_error(waiter, view)
        return view

    def _reach(self, waiter: Waiter[View], current: View | None = None, keepalive_seconds: float | None = None) -> View:
        """Call `wait_for` with any goal but "gone", so that there is always something to return."""
        view = self.wait_for(waiter, current=current, keepalive_seconds=keepalive_seconds)
        assert view is not None
        return view

    def _handle(self, fleet: FleetRef, kind: FleetKind | None = None) -> FleetHandle:
        handle = FleetHandle.of(self.status(fleet, kind=kind) if isinstance(fleet, str) else fleet)
        require_kind(handle, kind)
        return handle

    def _send(self, call: Call[T], deadline: Deadline | None = None) -> T:
        return self._transport.send(call, self._controller_id, deadline)

    def _timeout_error(self, waiter: Waiter[View], view: View) -> WaitTimeoutError:
        tail = waiter.log_tail(view)
        try:
            text = tail if isinstance(tail, str) else self._send(tail, Deadline(0)).text
        except WarmfleetError:
            text = ""  # a failure to fetch the log must not hide the timeout
        return waiter.timeout_error(view, text)

    def _uploader(self) -> Uploader:
        return Uploader(self._send)
