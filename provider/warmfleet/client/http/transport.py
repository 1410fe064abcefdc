"""Send the synchronous client's calls, on one session for each thread and process, and retry them."""

import contextlib
import os
import ssl
import threading
import weakref
from typing import TYPE_CHECKING

from tenacity import Retrying

from warmfleet.client.deadline import Deadline
from warmfleet.client.http.retries import RetryPolicy, TryFailedError
from warmfleet.client.http.target import CONNECT_SECONDS, Locator
from warmfleet.client.http.wire import Call, T, parse_answer, parse_error
from warmfleet.model.errors import AuthenticationError, UnavailableError

if TYPE_CHECKING:
    from warmfleet.client.http.session import ControllerSession


class _SessionSlot:
    """Holds one thread's session between calls, and closes it when the thread ends.

    A call takes the session out. So `close` in another thread never disturbs a call, and a signal handler that
    interrupts a call, as Airflow's `on_kill` does, gets a session of its own.
    """

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._idle: list[ControllerSession] = []

    def take(self) -> "ControllerSession | None":
        """Return the session if its connection is still open.

        A session is never left to reconnect by itself, since an embedded controller may have a new address by then.
        """
        with contextlib.suppress(IndexError):
            while not (session := self._idle.pop()).connected:
                session.close()
            return session
        return None

    def put(self, session: "ControllerSession") -> None:
        # A signal handler may have left a session here. One is enough, as a call gets one retry for a stale session.
        self.close()
        self._idle.append(session)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __del__(self) -> None:
        self.close()


class Transport:
    """Sends calls to one controller. Threads share no lock here, so neither a thread nor a fork can leave it stuck."""

    def __init__(self, locator: Locator, retry_seconds: float, request_timeout: float) -> None:
        # Not at the top, so that parsing a DAG does not load `requests`. Not at the first call either, where a fork or
        # a signal handler could meet the import half done.
        from warmfleet.client.http.session import ControllerSession

        self._session_class = ControllerSession
        self.locator = locator
        self._retry_seconds = retry_seconds
        self._request_timeout = request_timeout
        self._thread = threading.local()
        self._slots: weakref.WeakValueDictionary[int, _SessionSlot] = weakref.WeakValueDictionary()

    def send(self, call: Call[T], controller_id: str | None = None, deadline: Deadline | None = None) -> T:
        """Send a call until it is answered, and return the parsed answer or raise the controller's error."""
        tries = call.tries()
        retrying = Retrying(**RetryPolicy(self._retry_seconds, deadline).for_tenacity())
        try:
            return retrying(lambda: self._try_once(next(tries), controller_id))
        except TryFailedError as failure:
            raise self.locator.explain(failure.error) from None

    def close(self) -> None:
        """Close the sessions of all threads, except those that are in the middle of a call."""
        # `valuerefs` is a copy, so other threads may start and end meanwhile.
        for reference in self._slots.valuerefs():
            if slot := reference():
                slot.close()

    def _try_once(self, call: Call[T], controller_id: str | None) -> T:
        expected = call.expected_controller(controller_id)
        slot = self._slot()
        kept = slot.take()
        try:
            with contextlib.ExitStack() as unless_reusable:
                session = unless_reusable.enter_context(kept or self._open_session())
                status, body = session.exchange(call, expected, self._request_timeout + call.wait)
                # After a 401, the next session reads the token again, which may have been rotated.
                if status != 401:
                    unless_reusable.pop_all()
                    slot.put(session)
        except ssl.SSLCertVerificationError as cause:
            raise self.locator.untrusted(cause) from None
        except OSError as cause:
            stale = kept is not None and not isinstance(cause, TimeoutError)
            raise TryFailedError(UnavailableError(cause.strerror or str(cause)), stale) from None
        if status < 300:
            return parse_answer(call, body, self.locator.who)
        error = parse_error(call, status, body)
        raise TryFailedError(error, stale=kept is not None and isinstance(error, AuthenticationError))

    def _slot(self) -> _SessionSlot:
        slot: _SessionSlot | None = getattr(self._thread, "slot", None)
        # A forked child drops its parent's slot. Closing the copy of a descriptor leaves the parent's connection open.
        if slot is None or slot.pid != os.getpid():
            slot = self._thread.slot = _SessionSlot()
            self._slots[id(slot)] = slot
        return slot

    def _open_session(self) -> "ControllerSession":
        return self._session_class(self.locator.resolve(), min(self._request_timeout, CONNECT_SECONDS))
