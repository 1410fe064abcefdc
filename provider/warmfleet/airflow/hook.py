"""From an Airflow connection to a client."""

from collections.abc import Iterator
from typing import Any, TypedDict

from airflow.sdk import BaseHook, Connection

from warmfleet.airflow import config
from warmfleet.airflow.batch_results import ResultsReference
from warmfleet.airflow.lookups import afind_connection, find_connection
from warmfleet.client import Client, NotRunningError
from warmfleet.model.errors import InvalidInputError, WarmfleetError
from warmfleet.model.views import ItemResult, ResultPage

_TEST_SECONDS = 5


class ClientOptions(TypedDict, total=False):
    url: str | None
    token: str | None
    ca_file: str | None
    retry_seconds: float
    request_timeout: float
    allow_embedded: bool
    start_embedded: bool
    label: str | None


class WarmfleetHook(BaseHook):
    """Gives a `warmfleet.Client` for a connection.

    :param conn_id: a connection that must exist. None takes `warmfleet_default` if there is one, else `WARMFLEET_URL`,
        else the embedded controller.
    :param client_options: arguments of `Client` that replace those from the connection and the configuration
    """

    conn_name_attr = "conn_id"
    default_conn_name = "warmfleet_default"
    conn_type = "warmfleet"
    hook_name = "Warmfleet"

    def __init__(self, conn_id: str | None = None, **client_options: Any) -> None:
        super().__init__()
        self.conn_id = conn_id or None
        self._client_options = client_options
        self._found: ClientOptions | None = None
        self._client: Client | None = None

    def get_conn(self) -> Client:
        if self._client is None:
            self._client = Client(**self.options())
        return self._client

    @property
    def client(self) -> Client:
        return self.get_conn()

    def results(self, reference: object) -> Iterator[ItemResult]:
        """Every item of a batch, in order, fetched a page at a time. `reference` is the batch's `results`."""
        batch = ResultsReference.of(reference)
        return self._client_of(batch).results(batch.batch_id)

    def result_page(self, reference: object, offset: int = 0, limit: int | None = None) -> ResultPage:
        """One page of them, whose `next` is the offset of the page after it, or None."""
        batch = ResultsReference.of(reference)
        return self._client_of(batch).result_page(batch.batch_id, offset, limit)

    def impatient_client(self, seconds: float) -> Client:
        """A new client that soon gives up, and never starts an embedded controller."""
        return Client(
            **self.options() | {"retry_seconds": seconds, "request_timeout": seconds, "start_embedded": False}
        )

    def options(self) -> ClientOptions:
        """The arguments for `Client` or `AsyncClient`. The connection is looked up once."""
        if self._found is None:
            self._found = self._options(find_connection(self.conn_id or self.default_conn_name))
        return self._found

    async def aoptions(self) -> ClientOptions:
        return self._options(await afind_connection(self.conn_id or self.default_conn_name))

    def test_connection(self) -> tuple[bool, str]:
        try:
            with self.impatient_client(_TEST_SECONDS) as client:
                info = client.info()
        except NotRunningError:
            return True, "This connection has no URL, so the first task that uses it starts an embedded controller."
        except WarmfleetError as error:
            return False, str(error)
        return True, f"Reached controller {info.id}, version {info.version}."

    def _client_of(self, batch: ResultsReference) -> Client:
        hook = WarmfleetHook(batch.conn_id, **self._client_options) if batch.conn_id and not self.conn_id else self
        return hook.client.pinned(batch.controller_id)

    def _options(self, connection: Connection | None) -> ClientOptions:
        if connection is None and self.conn_id:
            raise InvalidInputError(
                f"There is no Airflow connection {self.conn_id!r}. Add it, or leave conn_id out to use the default."
            )
        options: Any = {"retry_seconds": config.number("outage_seconds"), "allow_embedded": config.allow_embedded()}
        if connection is not None:
            options |= _read(connection)
        options |= self._client_options
        return options  # type: ignore[no-any-return]


def _read(connection: Connection) -> ClientOptions:
    label, extra = f"connection {connection.conn_id!r}", connection.extra_dejson
    # A connection written as a plain URL has its scheme for a type.
    if connection.conn_type not in (None, "warmfleet", "generic", "http", "https"):
        raise InvalidInputError(
            f"The {label} has the type {connection.conn_type!r}, not 'warmfleet'. "
            "Give this task a conn_id of its own, if default_args sets one for other operators."
        )
    options = ClientOptions(url=_url(connection), token=connection.password, ca_file=extra.get("ca_file"), label=label)
    if extra.get("outage_seconds") not in (None, ""):
        options["retry_seconds"] = config.parse_number(extra["outage_seconds"], f"outage_seconds of the {label}")
    return options


def _url(connection: Connection) -> str | None:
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
