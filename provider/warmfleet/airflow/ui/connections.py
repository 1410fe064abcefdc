"""Reaches the controllers on behalf of a request. A request never waits long for a controller, and never starts one."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends

from warmfleet.airflow.deployment.database import known_conn_ids
from warmfleet.airflow.deployment.teams import without_needless_team
from warmfleet.airflow.hook import WarmfleetHook
from warmfleet.airflow.team_hooks import hook_for
from warmfleet.airflow.ui.access import Access, AccessDep, Right
from warmfleet.client import Client, NotRunningError, embedded
from warmfleet.home import Home
from warmfleet.model.errors import (
    ApiVersionError,
    AuthenticationError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    WarmfleetError,
)
from warmfleet.model.identity import Owner

T = TypeVar("T")

DEFAULT = WarmfleetHook.default_conn_name
_REQUEST_SECONDS = 5
_MOST_AT_ONCE = 16
_UNUSABLE = (UnavailableError, AuthenticationError, ApiVersionError)
_ABOUT_THE_CONNECTION = re.compile("the controller at |the embedded controller in |a PEM certificate")


class NoControllerError(UnavailableError):
    """No controller is set up or running for a connection. The page does not show this as a fault."""


@dataclass(frozen=True)
class UserConnection:
    """A Warmfleet connection, together with the rights of the user on whose behalf it is used."""

    conn_id: str  # `CONN_ID@TEAM` for a team's connection
    access: Access

    @property
    def hook(self) -> WarmfleetHook:
        return hook_for(self.conn_id, retry_seconds=0, request_timeout=_REQUEST_SECONDS, start_embedded=False)

    @contextlib.contextmanager
    def client(self) -> Iterator[Client]:
        """Yield a client, and strip its errors of the connection's details if the user may not read those."""
        try:
            hook = self.hook
            hook.options()
        except InvalidInputError as error:
            raise self._unavailable(error) from None
        try:
            client = hook.client
        except InvalidInputError as error:
            raise self._unavailable(error) if hook.options().get("url") else self._absent() from None
        try:
            with client:
                yield client
        except NotRunningError:
            raise self._stopped() if embedded.stored_fleets(Home.locate()) else self._absent() from None
        except NotFoundError as error:
            raise NotFoundError(str(error).partition(" Asked the ")[0]) from None
        except WarmfleetError as error:
            # Passed on as it is, the controller's 401 would tell the browser that its own login had expired.
            if isinstance(error, _UNUSABLE) or _ABOUT_THE_CONNECTION.search(str(error)):
                raise self._unavailable(error) from None
            raise

    @functools.cached_property
    def read_only(self) -> bool:
        """Whether the connection holds a token that can only read."""
        with contextlib.suppress(WarmfleetError), self.client() as client:
            return client.info().read_only
        return False

    def may_change(self, right: Right, owner: Owner | None) -> bool:
        """Tell whether the user has this right, and the connection's token can act on it."""
        return self.access.allows(right, self.conn_id, owner) and not self.read_only

    def describe_rights(self, right: Right, owner: Owner | None) -> dict[str, bool]:
        """Return whether the page offers actions, and whether it is only the token that keeps it from doing so."""
        allowed = self.access.allows(right, self.conn_id, owner)
        return {"may_edit": self.may_change(right, owner), "read_only": allowed and self.read_only}

    def _absent(self) -> NoControllerError:
        return NoControllerError(f"No controller is running for the connection {self.conn_id!r}.")

    def _stopped(self) -> UnavailableError:
        return UnavailableError(
            "The embedded controller is stopped. Its services and pools keep running, but cannot be shown, and nothing "
            "repairs or scales them. The next Warmfleet task starts it again, and so does `warmfleet controller start`."
        )

    def _unavailable(self, error: WarmfleetError) -> UnavailableError:
        """Return the error to show. The cause names the controller's address, so it needs the right to read that."""
        if self.access.on_connection("read", self.conn_id):
            return UnavailableError(str(error))
        return UnavailableError("The controller does not answer. Someone who may read its connection can see why.")


def connections(access: AccessDep, conn: str | None = None) -> list[UserConnection]:
    """Return all Warmfleet connections, or only the one that `?conn=` names.

    Any other connection is refused, since its password would be sent out as a token.
    """
    known = [conn_id or DEFAULT for conn_id in known_conn_ids()]
    # The link of a team's task always names the team, since a task cannot tell whose connection it has used.
    if conn and conn not in known and conn.partition("@")[0] in known:
        conn = without_needless_team(conn)
    if conn and conn not in known:
        raise NotFoundError(
            f"There is no Warmfleet connection {conn!r}. If a secrets backend holds it, "
            "name it in `[warmfleet] connections`."
        )
    return [UserConnection(conn_id, access) for conn_id in ([conn] if conn else known)]


def one_connection(access: AccessDep, conn: str | None = None) -> UserConnection:
    """Return the connection that `?conn=` names, or the default connection."""
    return connections(access, conn or DEFAULT)[0]


ConnectionsDep = Annotated[list[UserConnection], Depends(connections)]
ConnectionDep = Annotated[UserConnection, Depends(one_connection)]


@dataclass
class Answers(Generic[T]):
    """What each connection's controller answered, and why the other connections gave no answer."""

    found: list[tuple[UserConnection, T]]
    unreachable: list[dict[str, str]]


def ask_each(among: list[UserConnection], question: Callable[[UserConnection, Client], T]) -> Answers[T]:
    """Put a question to all controllers at once. A controller that fails is reported, and hides no other's answer."""

    def ask(connection: UserConnection) -> T:
        with connection.client() as client:
            return question(connection, client)

    with ThreadPoolExecutor(_MOST_AT_ONCE, "warmfleet-page") as threads:
        asked = [(connection, threads.submit(ask, connection)) for connection in among]
    answers: Answers[T] = Answers([], [])
    for connection, future in asked:
        try:
            answers.found.append((connection, future.result()))
        except NoControllerError:
            continue
        except WarmfleetError as error:
            answers.unreachable.append({"conn_id": connection.conn_id, "message": str(error)})
    return answers
