"""What the fleet and job halves of `Client` share."""

import contextlib
import copy
import os
from collections.abc import Iterable
from typing import TypeVar

from warmfleet.client import calls
from warmfleet.client.handles import FleetHandle, FleetRef, JobRef, job_id, missing_fleet, require_kind
from warmfleet.client.pacing import DEFAULT_REQUEST_TIMEOUT, DEFAULT_RETRY_SECONDS, Deadline
from warmfleet.client.target import Locator
from warmfleet.client.transport import Transport
from warmfleet.client.uploads import Uploader
from warmfleet.client.wire import Call, T
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import NotFoundError, WarmfleetError
from warmfleet.model.views import Fleet, LogPage

Self = TypeVar("Self", bound="BaseClient")


class BaseClient:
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
    ) -> None:
        """Nothing is contacted or started until the first call.

        :param url: else `WARMFLEET_URL`, else the embedded controller.
        :param token: else `WARMFLEET_TOKEN`, else the one in the state folder.
        :param ca_file: the authority that signed the controller's certificate; else `WARMFLEET_CA_FILE`.
        :param retry_seconds: how long to retry connection errors, 429 and 5xx.
        :param request_timeout: how long the controller may be silent before a try counts as failed.
        :param allow_embedded: if False, having no URL is an error.
        :param start_embedded: if False, an embedded controller is used only if it runs; else `NotRunningError`.
        :param label: where the settings came from, such as "connection 'prod'", for error messages.
        :param controller_id: if given, any other controller answers `WrongControllerError`.
        """
        locator = Locator(url, token, ca_file, allow_embedded, start_embedded, label)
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
        """Close the idle connections. Fleets and jobs run on, and a later call connects again."""
        self._transport.close()

    def pinned(self: Self, controller_id: str | None) -> Self:
        """A client on the same connections that gets `WrongControllerError` from any other controller."""
        pinned = copy.copy(self)
        pinned._controller_id = controller_id
        return pinned

    def fleets(self, *, pattern: str | None = None, kind: FleetKind | None = None) -> list[Fleet]:
        """All fleets, or those whose name matches a glob."""
        return self._send(calls.fleets(None, pattern, kind))

    def find(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet | None:
        """Like `status`, but None if there is no such fleet."""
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
        """The fleet as it is now. One of another `kind` is a `ConflictError`."""
        if found := self.find(fleet, kind=kind):
            return found
        raise self._transport.locator.explain(missing_fleet(fleet, kind))

    def keepalive(self, *, fleets: Iterable[FleetRef] = (), jobs: Iterable[JobRef] = ()) -> None:
        """Start the default lifetime of these fleets, and of these jobs' pools, again."""
        self._send(calls.keepalive([self._handle(fleet).id for fleet in fleets], [job_id(job) for job in jobs]))

    def _handle(self, fleet: FleetRef, kind: FleetKind | None = None) -> FleetHandle:
        handle = FleetHandle.of(self.status(fleet, kind=kind) if isinstance(fleet, str) else fleet)
        require_kind(handle, kind)
        return handle

    def _send(self, call: Call[T], deadline: Deadline | None = None) -> T:
        return self._transport.send(call, self._controller_id, deadline)

    def _tail(self, call: Call[LogPage]) -> str:
        """For the message of a timeout, which a failure here must not hide."""
        with contextlib.suppress(WarmfleetError):
            return self._send(call, Deadline(0)).text
        return ""

    def _uploader(self) -> Uploader:
        return Uploader(self._send)
