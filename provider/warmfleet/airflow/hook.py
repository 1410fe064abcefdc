"""The hook, which turns an Airflow connection into a client of the controller."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict, cast

from airflow.sdk import BaseHook, Connection

from warmfleet.airflow import config
from warmfleet.airflow.deployment.lookups import afind_connection, find_connection
from warmfleet.airflow.in_process.client import in_process_client
from warmfleet.airflow.provider_info import CONN_TYPE, DEFAULT_CONN_ID
from warmfleet.airflow.xcoms.batch_results import ResultsReference
from warmfleet.airflow.xcoms.stored_values import ValueFetcher
from warmfleet.airflow.xcoms.values import StoredValue, from_result, note_origin
from warmfleet.client import Client, NotRunningError
from warmfleet.model.errors import InvalidInputError, WarmfleetError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import ItemResult, ResultPage

_TEST_SECONDS = 5


class ClientOptions(TypedDict, total=False):
    """The arguments of `Client` and `AsyncClient` that a connection or the configuration sets."""

    url: str | None
    token: str | None
    ca_file: str | None
    retry_seconds: float
    request_timeout: float
    allow_embedded: bool
    start_embedded: bool
    label: str | None


class WarmfleetHook(BaseHook):
    """Gives a `warmfleet.Client` for an Airflow connection, and reads stored values and the results of batches.

    :param conn_id: a connection that must exist. None takes `warmfleet_default` if there is one, else `WARMFLEET_URL`,
        else the embedded controller.
    :param client_options: arguments of `Client` that replace those from the connection and the configuration
    """

    conn_name_attr = "conn_id"
    default_conn_name = DEFAULT_CONN_ID
    conn_type = CONN_TYPE
    hook_name = "Warmfleet"

    def __init__(self, conn_id: str | None = None, **client_options: Any) -> None:
        super().__init__()
        self.conn_id = conn_id or None
        self._client_options = client_options
        self._found: ClientOptions | None = None
        self._client: Client | None = None
        self._others: dict[str | None, WarmfleetHook] = {}

    def get_conn(self) -> Client:
        """Return the client, which is made on the first call. With `[warmfleet] in_process` it is a stand-in."""
        if self._client is None:
            self._client = cast(Client, in_process_client()) if config.flag("in_process") else Client(**self.options())
        return self._client

    @property
    def client(self) -> Client:
        """The client that `get_conn` returns."""
        return self.get_conn()

    def load(self, value: Any) -> Any:
        """Return what a pool function returned, with each reference to a stored value replaced by the real object.

        A stored `Path` becomes a temporary copy, which lasts until the task ends.
        """
        with ValueFetcher(self._client_of) as fetcher:
            return fetcher.load(value)

    def download(self, value: object, path: str | os.PathLike[str]) -> Path:
        """Write one stored value to a file or folder without loading it, and return where it is.

        :param path: a file goes into it if it is a folder. Ending in `.parquet`, it has a frame converted to Parquet.
        """
        if not isinstance(value, StoredValue):
            raise InvalidInputError(
                f"This {type(value).__name__} is no reference to a stored value, so there is nothing to download. "
                "A small value arrives as it is. Of a dict or a list, download each part by itself."
            )
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with ValueFetcher(self._client_of, beside=target if target.is_dir() else target.parent) as fetcher:
            return fetcher.download(value, target)

    def results(self, reference: object) -> Iterator[ItemResult]:
        """Yield the result of every item of a batch, in order. They are fetched a page at a time.

        :param reference: the `.results` of a `PoolBatchOperator`, or its whole return value. With its
            `.failed_items`, only the items that have not succeeded are yielded.
        """
        batch = ResultsReference.of(reference)
        client = self._client_of(batch.controller_id, batch.conn_id)
        return self._decoded(client.results(batch.batch_id), batch)

    def result_page(self, reference: object, offset: int = 0, limit: int | None = None) -> ResultPage:
        """Return one page of a batch's results. Its `next` is the offset of the following page, or None at the end."""
        batch = ResultsReference.of(reference)
        page = self._client_of(batch.controller_id, batch.conn_id).result_page(batch.batch_id, offset, limit)
        return page.model_copy(update={"items": tuple(self._decoded(page.items, batch))})

    def impatient_client(self, seconds: float) -> Client:
        """Return a new client that gives up after `seconds`, and never starts an embedded controller."""
        return Client(
            **self.options() | {"retry_seconds": seconds, "request_timeout": seconds, "start_embedded": False}
        )

    def options(self) -> ClientOptions:
        """Return the arguments for `Client` or `AsyncClient`. The connection is looked up only once."""
        if self._found is None:
            self._found = self._options(self._find_connection())
        return self._found

    async def aoptions(self) -> ClientOptions:
        """Return the same as `options` without blocking the event loop. Each call looks the connection up again."""
        return self._options(await afind_connection(self.conn_id or self.default_conn_name))

    def test_connection(self) -> tuple[bool, str]:
        """Try to reach the controller, for the Test button of Airflow's connection form."""
        try:
            with self.impatient_client(_TEST_SECONDS) as client:
                info = client.info()
        except NotRunningError:
            return True, "This connection has no URL, so the first task that uses it starts an embedded controller."
        except WarmfleetError as error:
            return False, str(error)
        return True, f"Reached controller {info.id}, version {info.version}."

    def _find_connection(self) -> Connection | None:
        return find_connection(self.conn_id or self.default_conn_name)

    def _client_of(self, controller_id: str, conn_id: str | None) -> Client:
        """Return a client for a reference's controller, through the reference's connection unless this hook has one."""
        if conn_id and not self.conn_id and conn_id not in self._others:
            self._others[conn_id] = WarmfleetHook(conn_id, **self._client_options)
        return self._others.get(conn_id, self).client.pinned(controller_id)

    def _decoded(self, items: Iterable[ItemResult], batch: ResultsReference) -> Iterator[ItemResult]:
        """Yield the items that a reference stands for, with their values as an ordinary task would get them."""
        origin = (batch.controller_id, self.conn_id or batch.conn_id)
        for item in items:
            if batch.failed_items and item.status is JobStatus.SUCCEEDED:
                continue
            decoded: dict[str, Any] = {}
            if item.encoded:
                decoded.update(result=from_result(note_origin(item.result, *origin)), encoded=False)
            if item.item_encoded:
                decoded.update(item=from_result(note_origin(item.item, *origin)), item_encoded=False)
            yield item.model_copy(update=decoded) if decoded else item

    def _options(self, connection: Connection | None) -> ClientOptions:
        if connection is None and self.conn_id:
            raise InvalidInputError(
                f"There is no Airflow connection {self.conn_id!r}. Add it, or leave conn_id out to use the default."
            )
        options: Any = {"retry_seconds": config.number("outage_seconds"), "allow_embedded": config.allow_embedded()}
        if connection is not None:
            options |= _options_from(connection)
        options |= self._client_options
        return options  # type: ignore[no-any-return]


def _options_from(connection: Connection) -> ClientOptions:
    label, extra = f"connection {connection.conn_id!r}", connection.extra_dejson
    # A connection written as a plain URL has its scheme for a type.
    if connection.conn_type not in (None, "warmfleet", "generic", "http", "https"):
        raise InvalidInputError(
            f"The {label} has the type {connection.conn_type!r}, not 'warmfleet'. "
            "Give this task a conn_id of its own, if default_args sets one for other operators."
        )
    options = ClientOptions(url=_url(connection), token=connection.password, ca_file=extra.get("ca_file"), label=label)
    if extra.get("outage_seconds") not in (None, ""):
        options["retry_seconds"] = config.require_number(extra["outage_seconds"], f"outage_seconds of the {label}")
    return options


def _url(connection: Connection) -> str | None:
    """Return the controller's URL from a connection, whose host may be a name, an address or a whole URL."""
    host = (connection.host or "").strip()
    if not host:
        return None
    scheme, _, rest = host.rpartition("://")
    scheme = scheme or ("https" if "https" in (connection.schema, connection.conn_type) else "http")
    address, slash, path = rest.partition("/")
    if address.count(":") > 1 and not address.startswith("["):
        address = f"[{address}]"
    if connection.port and ":" not in address.rpartition("]")[2]:
        address += f":{connection.port}"
    return f"{scheme}://{address}{slash}{path}"
