"""Reaches the controller that runs the executor's jobs."""

import time

from warmfleet.airflow import config
from warmfleet.airflow.hook import ClientOptions, WarmfleetHook
from warmfleet.client import Client

_REQUEST_SECONDS = 10
_LOOKUP_SECONDS = 5


def executor_hook(*, start_embedded: bool = True) -> WarmfleetHook:
    """Return a hook whose client tries each call once. Its callers have their own ways to ride out an outage."""
    conn_id = config.text("executor_conn_id")
    return WarmfleetHook(conn_id, retry_seconds=0, request_timeout=_REQUEST_SECONDS, start_embedded=start_embedded)


class ControllerLink:
    """Holds the client that the executor's threads share, and follows changes to its Airflow connection."""

    def __init__(self) -> None:
        self.problem: str | None = None  # why the controller cannot be used just now
        self._client: Client | None = None
        self._options: ClientOptions | None = None
        self._looked_up_at = 0.0

    def client(self, *, refresh: bool = False) -> Client:
        """Return the client. With `refresh`, or during a problem, it is a new client if the connection has changed."""
        due = (refresh or self.problem) and time.monotonic() > self._looked_up_at + _LOOKUP_SECONDS
        if self._client is None or due:
            options = executor_hook().options()
            self._looked_up_at = time.monotonic()
            if self._client is None or options != self._options:
                self._client, self._options = Client(**options), options
        return self._client
